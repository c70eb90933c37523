"""This rank's share of one append-only log, such as the results."""

from smpdc_mpi.core.records import Logged
from smpdc_mpi.runtime.depot import Depot
from smpdc_mpi.store.compaction import Live
from smpdc_mpi.store.logs import Frame, read_frames, write_frames
from smpdc_mpi.store.packs import PackWriter


class Journal:
    def __init__(self, depot: Depot, incarnation: int, rank: int) -> None:
        self.blocks: list[Logged] = []
        self._depot = depot
        self._writer = incarnation, rank
        self._serial = 0
        self._frames: list[Frame] = []
        self._size_bytes = 0

    def add(self, data: bytes) -> None:
        incarnation, rank = self._writer
        self._serial += 1
        self._frames.append(((incarnation, self._depot.epoch, rank, self._serial), data))
        self._size_bytes += len(data) + 200
        if self._size_bytes > self._depot.budget_bytes // 8:
            with self._depot.spill() as writer:
                written = list(write_frames(writer, self._frames))
            self.blocks += written
            self._frames, self._size_bytes = [], 0

    def count_live(self, live: dict[str, Live]) -> None:
        for logged in self.blocks:
            live[logged.block.pack].size_bytes += logged.block.size_bytes

    def seal(self, writer: PackWriter, victims: set[str]) -> list[Logged]:
        frames, kept = self._frames, []
        for logged in self.blocks:
            if logged.block.pack in victims:
                frames += read_frames(self._depot.shelf, logged)
            else:
                kept.append(logged)
        self.blocks = [*kept, *write_frames(writer, frames)]
        self._frames, self._size_bytes = [], 0
        return self.blocks.copy()
