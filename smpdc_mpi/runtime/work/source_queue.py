"""Keeps the source parts of a rank in order, and lets a source pass one that has been stopped."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from smpdc_mpi.core.counts import Gauges
from smpdc_mpi.flows import part_rows
from smpdc_mpi.flows.rows import Row, Rows
from smpdc_mpi.runtime.buffers.holder import Departure, Held, RowHolder
from smpdc_mpi.runtime.work.part_feeder import PartFeeder

# Each can have a part open. Any further sources wait with the last, and are stopped with it.
_MOST_SOURCES = 8


class QueuedSource(NamedTuple):
    """The parts of one `feed` that have reached a rank in a row."""

    plan: int
    """A checksum of the source and its target, which is the same on all ranks."""
    feeder: PartFeeder
    fed: set[int]
    """The ranks that it has sent to while they lacked room."""


class SourceQueue(RowHolder):
    """All source parts that wait on this rank, or are open."""

    def __init__(self, new_feeder: Callable[[], PartFeeder]) -> None:
        self.parts = 0
        self.ended_early: set[int] = set()
        """The plans of the sources that have ended here while an older one was stopped."""
        self._new_feeder = new_feeder
        self._sources: list[QueuedSource] = []

    def add(self, row: Row) -> None:
        sources, plan = self._sources, xxh3_64_intdigest(row[2][0])
        if not sources or (sources[-1].plan != plan and len(sources) < _MOST_SOURCES):
            sources.append(QueuedSource(plan, self._new_feeder(), set()))
        self.parts += sources[-1].feeder.add(row)

    def first(self, allows: Callable[[set[int]], bool]) -> QueuedSource | None:
        """The oldest source that may run. One that is done counts for as long as it is stopped, or
        many short sources would each run once before they are found to feed a full rank."""
        for source in self._sources.copy():
            if allows(source.fed):
                if source.feeder.parts:
                    return source
                self._sources.remove(source)
        return None

    def run(self, source: QueuedSource, most: int) -> None:
        parts = source.feeder.parts
        source.feeder.run(most)
        self.parts += source.feeder.parts - parts
        if not source.feeder.parts:
            older = self._sources[: self._sources.index(source)]
            if any(each.feeder.parts for each in older):
                self.ended_early.add(source.plan)

    def _feeders(self) -> list[PartFeeder]:
        return [source.feeder for source in self._sources if source.feeder.parts]

    @property
    def items_left(self) -> int | None:
        counts = [feeder.items_left for feeder in self._feeders()]
        return None if None in counts else sum(filter(None, counts))

    @property
    def spare(self) -> int:
        """How many parts another rank could have without leaving this one with none."""
        return min(sum(feeder.waiting for feeder in self._feeders()), self.parts - 1)

    def give(self) -> Row:
        """Remove one part for another rank: a waiting one, or else the rest of an open one."""
        self.parts -= 1
        return min(self._feeders(), key=lambda feeder: not feeder.waiting).give()

    def give_half_of(self, plan: int) -> Iterator[Row]:
        """Remove half of one source's waiting parts, and the last one too."""
        for feeder in [source.feeder for source in self._sources if source.plan == plan]:
            for _ in range(-(-feeder.waiting // 2)):
                self.parts -= 1
                yield feeder.give()

    @property
    def busy(self) -> bool:
        return bool(self.parts)

    def count_into(self, gauges: Gauges) -> None:
        gauges.parts += self.parts

    def hand_over(self, departure: Departure) -> Iterator[Rows]:
        if departure.is_drain:
            yield from map(list, part_rows.joined(self.give() for _ in range(self.parts)))

    def seal(self) -> Held:
        return Held([buffer for feeder in self._feeders() for buffer in feeder.buffers()])
