"""Reads the newest commit of a run, while a live job deletes the packs of older ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

from smpdc_mpi.core.records import Stamp
from smpdc_mpi.store.errors import Missing
from smpdc_mpi.store.logs import Frame
from smpdc_mpi.store.snapshot import Snapshot


class HeadReader(ABC):
    """Keeps to one commit until a pack of it is gone, and then goes on to the newest."""

    @abstractmethod
    def _open_head(self) -> Snapshot:
        """Open the newest commit, or raise if this reader must not go on with it."""

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self._open_head()

    def _catch_up(self, loss: Missing, stale: Snapshot) -> None:
        """A pack of `stale` is gone. That is damage only if its commit is still the newest."""
        if stale is not self._snapshot:  # Another of the caller's iterators has caught up.
            return
        self._snapshot = self._open_head()
        if self._snapshot.commit.number == stale.commit.number:
            raise loss

    def _retrying[T](self, read: Callable[[Snapshot], T]) -> T:
        while True:
            snapshot = self._snapshot
            try:
                return read(snapshot)
            except Missing as loss:
                self._catch_up(loss, snapshot)

    def _frames(self, log: str) -> Iterator[Frame]:
        """Each frame of a log once, in order, from however many commits it takes."""
        last: Stamp = (0, 0, 0, 0)
        while True:
            snapshot = self._snapshot
            try:
                for stamp, data in snapshot.frames(log):
                    if stamp > last:
                        last = stamp
                        yield stamp, data
                return
            except Missing as loss:
                self._catch_up(loss, snapshot)
