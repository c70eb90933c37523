"""The calls that `smp.when_idle` has registered."""

from smpdc_mpi.core.counts import Gauges
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.rows import Row, each
from smpdc_mpi.runtime.buffers.holder import Held, RowHolder
from smpdc_mpi.runtime.buffers.mailbox import Mailbox
from smpdc_mpi.runtime.buffers.pool import BufferPool
from smpdc_mpi.runtime.buffers.queue import EncodedCache
from smpdc_mpi.runtime.transport.outbox import Outbox


class IdleCalls(RowHolder):
    """The calls that wait for the run to be idle. All are on the first rank, which detects it."""

    def __init__(self, pool: BufferPool, outbox: Outbox) -> None:
        self._pool, self._outbox = pool, outbox
        self._box = Mailbox()
        self._tail = EncodedCache(pool)

    def add(self, row: Row) -> None:
        self._box.append(row, self._pool)
        self._tail.changed()
        self._pool.make_room()

    def fire(self) -> None:
        """All in one step, so that no commit parts them. The outbox spills what is too much."""
        box, self._box = self._box, Mailbox()
        self._tail.changed()
        for some in box.drain(self._pool):
            for _, identity, encoded in each(some):
                self._outbox.post(rows.CALL, identity, encoded, len(encoded))

    @property
    def count(self) -> int:
        return self._box.count

    def count_into(self, gauges: Gauges) -> None:
        gauges.registrations += self.count

    def seal(self) -> Held:
        return Held(self._box.buffers + self._tail.buffers(iter(self._box.tail)))
