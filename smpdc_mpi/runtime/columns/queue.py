"""A column queue holds the messages that have reached a rank for one class of columns."""

from collections.abc import Iterator

from smpdc_mpi.columns.changes import whole_bytes
from smpdc_mpi.columns.index import Positions
from smpdc_mpi.columns.locality import nearby_parts
from smpdc_mpi.columns.table import FAILED, OPEN
from smpdc_mpi.core.counts import Gauges, with_counts
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.rows import FORMS, KEY_BYTES, Row, Rows, each, weight_bytes
from smpdc_mpi.runtime.actors.answers import Answers
from smpdc_mpi.runtime.buffers.holder import Departure, Held, RowHolder
from smpdc_mpi.runtime.buffers.pool import BufferPool
from smpdc_mpi.runtime.buffers.queue import OpenQueue, RowQueue
from smpdc_mpi.runtime.columns.deliveries import Delivery, Question, ToAll, ToKeys
from smpdc_mpi.runtime.columns.handlers import ColumnHandler
from smpdc_mpi.runtime.columns.layers import RankTable
from smpdc_mpi.runtime.columns.runner import BatchRunner

# As multiples of the rows in a slice: the messages in a batch, and the flows in one for `all()`.
_TO_KEYS, _TO_ALL = 16, 32
_TO_ALL_BYTES = 16 << 20
_LONGEST_WAIT_S = 0.25
_SAMPLED_KEYS = 32
_OPEN, _FAILED = int(OPEN), int(FAILED)


def _messages_in(row: Row) -> int:
    return len(row[2][2]) // KEY_BYTES if row[0] == rows.COLUMNS else 1


class ColumnQueue(RowHolder):
    """Joins the rows that follow each other for one handler, and delivers them in order."""

    def __init__(
        self,
        table: RankTable,
        codes: dict[str, int],
        runner: BatchRunner,
        pool: BufferPool,
        arrivals: RowQueue,
        answers: Answers,
    ) -> None:
        self.table, self._runner, self.parked = table, runner, runner.parked
        self.handlers: dict[int, ColumnHandler] = {}
        for name, code in codes.items():
            self.handlers |= dict.fromkeys(
                range(code, code + FORMS), ColumnHandler(table, name, code)
            )
        self._arrivals, self._answers = arrivals, answers
        self._joined_bytes = pool.budget_bytes // 16
        self._waits_until_s: float | None = None
        self.waiting = OpenQueue(pool)
        self.messages = 0
        self._delivery: Delivery | None = None

    def add(self, row: Row) -> None:
        self.waiting.add(row)
        self.messages += _messages_in(row)
        if row[0] == rows.ALL:
            self._waits_until_s = 0.0

    @property
    def busy(self) -> bool:
        return bool(self.messages or self._delivery)

    def gains_by_waiting(self, now_s: float) -> bool:
        """While more is coming, whether to let it: few messages share no part of a large table."""
        is_full = self.waiting.size_bytes >= self._joined_bytes
        if is_full or self._delivery or not self.table.is_dense:
            return False
        if self._waits_until_s is None:
            self._waits_until_s = now_s + _LONGEST_WAIT_S
        return self.messages < len(self.table) and now_s < self._waits_until_s

    def run(self, most: int) -> None:
        """Run up to `most` batches, and fewer if something interrupts."""
        for _ in range(most):
            self._runner.recent = None
            self._delivery = self._delivery or self._next_delivery(most)
            if not self._delivery.step():
                self._delivery = None
            if not (self.messages or self._delivery) or self._waits_until_s:
                self._waits_until_s = None
            if current.interrupt or not self.busy:
                return

    def _take(self) -> Row:
        [row] = each(self.waiting.take(1))
        self.messages -= _messages_in(row)
        return row

    def _next_delivery(self, most: int) -> Delivery:
        self.waiting.cut()
        code, key, argument = row = self._take()
        if code == rows.ALL:
            handler = self.handlers[argument[0]]
            if len(argument) > 2 and argument[2]:
                return Question(handler, row, self._runner, self._answers)
            flow_bytes = whole_bytes(self.table) // max(len(self.table), 1) + 1
            return ToAll(
                handler, row, self._runner, min(most * _TO_ALL, _TO_ALL_BYTES // flow_bytes + 1)
            )
        some, size_bytes = [argument], weight_bytes(argument)
        while self.messages and size_bytes < self._joined_bytes:
            following = self.waiting.peek(1)
            if (following[0], following[1], following[2][1]) != (code, key, argument[1]):
                break
            some.append(self._take()[2])
            size_bytes += weight_bytes(some[-1])
        handler = self.handlers[key]
        parts = nearby_parts(some, handler.parameters, self.table, most * _TO_KEYS)
        return ToKeys(handler, key % FORMS, parts, self._runner)

    def unfinished(self) -> Iterator[Row]:
        """The messages to keys that have left `waiting`, and have not run. Nothing changes."""
        return self._delivery.rest() if isinstance(self._delivery, ToKeys) else iter(())

    def status_of(self, key: int, row: int | None = None) -> tuple[bool, bool]:
        """Whether a flow is open, and whether its messages are parked. Give its row if known."""
        row = self.table.index.row_of(key) if row is None else row
        status = 0 if row is None else int(self.table.status[row])
        is_held = self._runner.held_slots[key % self.table.slot_count]
        return bool(status & _OPEN), bool(status & _FAILED or is_held)

    def first_failed(self, rows: Positions) -> int:
        """The position among `rows` of a flow that has failed, or else 0."""
        return int((self.table.status[rows] & FAILED).argmax())

    def recent_slots(self) -> list[int]:
        """Those of a few keys of the last batch, right after `run`."""
        if (recent := self._runner.recent) is None:
            return []
        keys = self.table.index.keys_of(recent[:: len(recent) // _SAMPLED_KEYS + 1])
        slots: list[int] = self.table.slots_of(keys).tolist()
        return slots

    def pause(self) -> None:
        """Before a seal: what a delivery has not run waits again, and its answers are sent."""
        if delivery := self._delivery:
            self._delivery = None
            self.table.cut_deliveries += 1
            left = list(delivery.rest())
            self.waiting.put_back([cell for row in left for cell in row])
            self.messages += sum(map(_messages_in, left))
        self.waiting.cut()
        self._runner.parked.cut()
        self._runner.notes.cut()

    def count_into(self, gauges: Gauges) -> None:
        gauges.messages += self.messages + bool(self._delivery)
        gauges.parked += self._runner.parked_messages
        gauges.failed += self._runner.errors.total()

    def hand_over(self, departure: Departure) -> Iterator[Rows]:
        """All go back in front of the rows that have arrived since, and leave with those."""
        if departure.slots:
            self.pause()
            self._arrivals.prepend(self.waiting)
            self._arrivals.prepend(self._runner.parked)
            self._runner.forget_failures()
            self.messages = 0
        return iter(())

    def seal(self) -> Held:
        buffers = [*self._runner.notes.buffers, *self._runner.parked.buffers, *self.waiting.buffers]
        return Held(buffers, with_counts(self._runner.errors))
