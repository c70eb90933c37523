"""The CPU hold keeps the messages of classes whose `cpus=` does not suit this rank's CPUs."""

from collections import Counter
from collections.abc import Iterator

from smpdc_mpi.core.counts import ErrorGroup, Gauges
from smpdc_mpi.core.messages import Stranded
from smpdc_mpi.core.placement import suits
from smpdc_mpi.core.topology import CpuBinding
from smpdc_mpi.flows.rows import Row, Rows, each
from smpdc_mpi.runtime.actors.mailboxes import Mailboxes
from smpdc_mpi.runtime.actors.table import FlowTable
from smpdc_mpi.runtime.buffers.holder import Departure, Held, RowHolder
from smpdc_mpi.runtime.buffers.pool import BufferPool
from smpdc_mpi.runtime.buffers.queue import OpenQueue, RowQueue
from smpdc_mpi.runtime.buffers.trace import Trace


class CpuHold(RowHolder):
    """Keeps the messages of Paused classes, in order, until their slots move or the CPUs return."""

    def __init__(
        self,
        tables: dict[int, FlowTable],
        pool: BufferPool,
        queue: RowQueue,
        mailboxes: Mailboxes,
        trace: Trace,
    ) -> None:
        self.unsuited: set[int] = set()
        self._stranded: set[int] = set()
        """The classes that no rank suits, as the coordinator says. The others will be moved."""
        self._tables = tables
        self._queue = queue
        self._mailboxes = mailboxes
        self._trace = trace
        self.kept = OpenQueue(pool)
        self._counts = Counter[int]()

    def rebind(self, binding: CpuBinding) -> bool:
        """Follow a new CPU binding. Returns whether that changes which classes may run."""
        tables = self._tables
        unsuited = {cls for cls in tables if not suits(binding, tables[cls].spec.limits.cpus)}
        if unsuited == self.unsuited:
            return False
        self._give_back()
        for cls in sorted(unsuited - self.unsuited):
            self._trace.note("paused", cls=tables[cls].spec.name)
            for some in self._mailboxes.hand_over(Departure({cls: ~0})):
                for row in each(some):
                    self.keep(cls, row)
        self.unsuited = unsuited
        return True

    def keep(self, cls: int, row: Row) -> None:
        self.kept.add(row)
        self._counts[cls] += 1

    def _give_back(self) -> None:
        """All goes back to the front of the queue. What is still Paused comes here again."""
        self.kept.cut()
        self._queue.prepend(self.kept)
        self._counts.clear()

    def on_stranded(self, _: int, message: Stranded) -> None:
        self._stranded = set(message.classes)

    @property
    def busy(self) -> bool:
        """Messages that some other rank can run are about to move there."""
        return not self._stranded.issuperset(self._counts)

    def count_into(self, gauges: Gauges) -> None:
        paused = sum(self._counts[cls] for cls in self._stranded)
        gauges.paused += paused
        gauges.messages += self._counts.total() - paused

    def hand_over(self, departure: Departure) -> Iterator[Rows]:
        if departure.slots:
            self._give_back()
        return iter(())

    def seal(self) -> Held:
        self.kept.cut()
        return Held(list(self.kept.buffers), list(self._error_groups()))

    def _error_groups(self) -> Iterator[ErrorGroup]:
        for cls in sorted(self._stranded & self._counts.keys()):
            spec = self._tables[cls].spec
            yield ErrorGroup(
                "blocked",
                f"{spec.name} is Paused: no rank runs on its cpus={spec.limits.cpus}",
                f"the messages for {spec.name}",
                "Run again with ranks on those CPUs, or change `cpus=`.",
            )
