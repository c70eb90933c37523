"""Reads what earlier jobs have recorded for a script, while a job goes on changing the packs."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import lru_cache, partial
from itertools import chain

from smpdc_mpi.core.records import Commit, LogBlock, RunIdentity, Stamp
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.store.disk import Disk
from smpdc_mpi.store.errors import Missing
from smpdc_mpi.store.input_table import InputTable, read_inputs
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.logs import Frame, read_frames
from smpdc_mpi.store.pack_reader import PackReader
from smpdc_mpi.store.snapshot import Snapshot

JOURNAL = "journal"
"""What `main` has sent and been told, up to its latest call of `smp.restore`."""
JOURNAL_TAIL = "journal tail"
"""The same, from there on. A checkpoint replaces all of it."""
CALLS = "calls"
"""The results of a pool's calls."""
LOGS = (JOURNAL, JOURNAL_TAIL, CALLS)

_CACHED_BLOCKS = 16


class Entry(IntEnum):
    """The first cell of an entry of the journal, as it is stored. Beside each: the other cells."""

    SENDS = 0  # the summary of some rows
    ANSWER = 1  # an encoded value
    CHOICE = 2  # a value
    RESTORE = 3  # none
    CHECKPOINT = 4  # a pickle


def holds_state(snapshot: Snapshot) -> bool:
    """Whether `main` has left anything but a pool's results, which know what they depend on."""
    frames = chain(snapshot.frames(JOURNAL), snapshot.frames(JOURNAL_TAIL))
    return any(unpack_rows(data)[0] in (Entry.SENDS, Entry.CHECKPOINT) for _, data in frames)


class ScriptRecord:
    """The frames that were logged before a refence. They are read from the newest commit."""

    def __init__(self, disk: Disk, refence: Commit) -> None:
        self._disk, self._refence = disk, refence
        self._snapshot: Snapshot | None = None
        self._frames_in = lru_cache(_CACHED_BLOCKS)(_frames_by_stamp)

    def frames(self, log: str) -> Iterator[Frame]:
        last: Stamp = (0, 0, 0, 0)
        while not self._refence.starts_afresh:
            snapshot = self._current()
            try:
                for stamp, data in snapshot.frames(log):
                    if stamp[0] >= self._refence.incarnation:
                        return
                    if stamp > last:
                        last = stamp
                        yield stamp, data
                return
            except Missing as missing:
                self._catch_up(missing, snapshot)

    def frame(self, log: str, stamp: Stamp) -> bytes:
        def find(snapshot: Snapshot) -> bytes:
            blocks = (each for each in snapshot.log_blocks(log) if each.first <= stamp)
            for logged in sorted(blocks, key=lambda each: each.first, reverse=True):
                if stamp in (frames := self._frames_in(snapshot.pack_reader, logged)):
                    return frames[stamp]
            raise KeyError(stamp)

        return self._retrying(find)

    def inputs(self, origin: RunIdentity) -> InputTable:
        if self._refence.starts_afresh:
            return read_inputs(origin, None)
        return self._retrying(partial(read_inputs, origin))

    def _retrying[T](self, read: Callable[[Snapshot], T]) -> T:
        while True:
            snapshot = self._current()
            try:
                return read(snapshot)
            except Missing as missing:
                self._catch_up(missing, snapshot)

    def _current(self) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = self._at_head(lambda head: Snapshot(self._disk, head))
        return self._snapshot

    def _at_head(self, read: Callable[[Commit], Snapshot]) -> Snapshot:
        """A newer job's commits would hold what that job's `main` has done."""
        ledger = Ledger(self._disk)
        snapshot = ledger.at_head(read)
        ledger.check_fence(self._refence.job)
        assert snapshot is not None
        return snapshot

    def _catch_up(self, missing: Missing, stale: Snapshot) -> None:
        """A pack of `stale` is gone. That is damage only if its commit is still the newest.

        Several logs are read in turns, so the reader of another may have caught up already.
        """
        self._snapshot = None
        if self._current().commit.number == stale.commit.number:
            raise missing


def _frames_by_stamp(pack_reader: PackReader, logged: LogBlock) -> dict[Stamp, bytes]:
    return dict(read_frames(pack_reader, logged))
