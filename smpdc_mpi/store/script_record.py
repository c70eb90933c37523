"""Reads what earlier jobs have recorded for a script, while a job goes on changing the packs."""

from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache, partial
from itertools import chain, takewhile

from smpdc_mpi.core.records import Commit, LogBlock, RunIdentity, Stamp
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.store.disk import Disk
from smpdc_mpi.store.head_reader import HeadReader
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


class ScriptRecord(HeadReader):
    """The frames that were logged before a refence. They are read from the newest commit."""

    def __init__(self, disk: Disk, refence: Commit) -> None:
        self._disk, self._refence = disk, refence
        self._frames_in = lru_cache(_CACHED_BLOCKS)(_frames_by_stamp)

    def frames(self, log: str) -> Iterator[Frame]:
        frames = () if self._refence.starts_afresh else self._frames(log)
        return takewhile(lambda frame: frame[0][0] < self._refence.incarnation, frames)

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

    def _open_head(self) -> Snapshot:
        """A newer job's commits would hold what that job's `main` has done."""
        ledger = Ledger(self._disk)
        snapshot = ledger.at_head(partial(Snapshot, self._disk))
        ledger.check_fence(self._refence.job)
        assert snapshot is not None
        return snapshot


def _frames_by_stamp(pack_reader: PackReader, logged: LogBlock) -> dict[Stamp, bytes]:
    return dict(read_frames(pack_reader, logged))
