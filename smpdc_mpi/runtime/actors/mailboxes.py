"""A rank's mailboxes hold the messages of flows that are blocked by a guard, or have failed.

Mailboxes are not stored as such. A seal holds their rows, and recovery delivers them again: guards
are tested anew, and a message that failed gets its next try.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator

from smpdc_mpi.core.counts import ErrorGroup, Gauges, with_counts
from smpdc_mpi.flows.keys import Address
from smpdc_mpi.flows.lifecycle import State, is_legal
from smpdc_mpi.flows.rows import ASK, NOTE, Row, Rows, message_of
from smpdc_mpi.flows.stand_in import Unordered
from smpdc_mpi.program.user_errors import printable
from smpdc_mpi.runtime.actors.guard_index import GuardIndex
from smpdc_mpi.runtime.actors.handlers import Handler
from smpdc_mpi.runtime.actors.table import FlowTable
from smpdc_mpi.runtime.buffers.holder import Departure, Held, RowHolder
from smpdc_mpi.runtime.buffers.mailbox import Mailbox
from smpdc_mpi.runtime.buffers.pool import BufferPool, RowBuffer
from smpdc_mpi.runtime.buffers.queue import EncodedCache
from smpdc_mpi.runtime.buffers.trace import Trace

LONG_SCAN = 16
"""Up to this many tests, a scan is no slower than an index."""
_SCANS_PER_INDEX = 2


class _SlotMail:
    """The mailboxes of one slot, and their sealed form for as long as none of them changes."""

    def __init__(self, pool: BufferPool) -> None:
        self.boxes: dict[Address, Mailbox] = {}
        self.tails = EncodedCache(pool)
        self.sealed: Held | None = None
        self.asked: dict[str, int] = {}
        """How many of the waiting messages want an answer, by their handler's name."""


class Mailboxes(RowHolder):
    """Keeps all of a rank's mailboxes, counts their rows, and queues the flows that are ready."""

    def __init__(self, handlers: dict[int, Handler], pool: BufferPool, trace: Trace) -> None:
        self._handlers = handlers
        self._pool = pool
        self._trace = trace
        self.ready: deque[tuple[FlowTable, Address]] = deque()
        self.rows = dict.fromkeys(State, 0)
        """How many rows wait in the mailboxes of each state."""
        self._failed_flows = 0
        self._indexes: dict[Mailbox, GuardIndex] = {}
        self._scanned = Counter[Mailbox]()
        """For mailboxes without an index, the tests of long scans that one would have saved."""
        self._slots = defaultdict[tuple[FlowTable, int], _SlotMail](lambda: _SlotMail(pool))

    def hold(self, table: FlowTable, row: Row) -> Mailbox:
        box = self._box(table, row[1])
        box.append(row, self._pool)
        self._count_asked(table, row, 1)
        if not box.code:
            box.code = message_of(row)[0]
        self.rows[box.state] += 1
        return box

    def fail(self, table: FlowTable, row: Row, error_group: ErrorGroup) -> None:
        box = self._box(table, row[1])
        self._drop_index(box)
        box.put_first(row, self._pool)
        self._count_asked(table, row, 1)
        self.rows[box.state] += 1
        self.mark_failed(box, error_group)

    def mark_failed(self, box: Mailbox, error_group: ErrorGroup) -> None:
        self._set_state(box, State.FAILED)
        box.failure = error_group
        self._failed_flows += 1

    def wake(self, table: FlowTable, address: Address) -> None:
        """The flow has run, so the guards of its waiting messages, if any, may be true now."""
        if table.mailbox(address):
            box = self._box(table, address)
            if not is_legal(box.state, State.READY):
                flow = printable(table.spec.label(address))
                self._trace.note("illegal", flow=flow, source=box.state, target=State.READY)
                return
            self._set_state(box, State.READY)
            # A turn lasts for a buffer. Otherwise many flows would each read one for one row.
            (self.ready.appendleft if box.is_partway else self.ready.append)((table, address))

    def take(
        self, table: FlowTable, address: Address, wanted: Callable[[Row], bool], shut: set[int]
    ) -> Row | None:
        """Remove a ready flow's oldest wanted row. Either way the flow is blocked until `wake`."""
        box = self._box(table, address)
        self._set_state(box, State.BLOCKED)
        row = self._search(box, wanted, shut)
        if row:
            self.rows[State.BLOCKED] -= 1
            self._count_asked(table, row, -1)
        if box.count < LONG_SCAN // 2 and (self._indexes or self._scanned):
            self._drop_index(box)
        if not box.count:
            table.remove_mailbox(address)
            del self._slots[table, table.slot_of(address)].boxes[address]
        return row

    def on_long_scan(self, box: Mailbox, address: Address, tests: int) -> None:
        """Index the mailbox once such scans have cost more than it does to build an index."""
        if box in self._indexes or box.count < LONG_SCAN:
            return
        self._scanned[box] += tests
        if self._scanned[box] >= _SCANS_PER_INDEX * box.count:
            del self._scanned[box]
            self._indexes[box] = GuardIndex(box, address, self._handlers, self._pool)

    def _search(self, box: Mailbox, wanted: Callable[[Row], bool], shut: set[int]) -> Row | None:
        if index := self._indexes.get(box):
            try:
                return index.take(wanted, shut)
            except Unordered:
                self._drop_index(box)
        return box.take(wanted, shut, self._pool)

    def _count_asked(self, table: FlowTable, row: Row, change: int) -> None:
        if row[0] == ASK:
            asked = self._slots[table, table.slot_of(row[1])].asked
            name = self._handlers[row[2][0]].name
            asked[name] = asked.get(name, 0) + change

    def _drop_index(self, box: Mailbox) -> None:
        self._indexes.pop(box, None)
        self._scanned.pop(box, None)
        box.forget_numbers()

    def _box(self, table: FlowTable, address: Address) -> Mailbox:
        """The flow's mailbox, which is about to change. It is made if there is none."""
        mail = self._slots[table, table.slot_of(address)]
        mail.tails.changed()
        mail.sealed = None
        if address not in mail.boxes:
            mail.boxes[address] = table.add_mailbox(address)
        return mail.boxes[address]

    def _set_state(self, box: Mailbox, state: State) -> None:
        self.rows[box.state] -= box.count
        self.rows[state] += box.count
        box.state = state

    @property
    def busy(self) -> bool:
        return bool(self.ready)

    def count_into(self, gauges: Gauges) -> None:
        gauges.messages += self.rows[State.READY]
        gauges.blocked += self.rows[State.BLOCKED]
        gauges.parked += self.rows[State.FAILED]
        gauges.failed += self._failed_flows

    def hand_over(self, departure: Departure) -> Iterator[Rows]:
        if not departure.slots:
            return
        for table, number in list(self._slots):
            if departure.slots.get(table.cls, 0) >> number & 1:
                mail = self._slots.pop((table, number))
                mail.tails.changed()
                for address, box in mail.boxes.items():
                    table.remove_mailbox(address)
                    self._drop_index(box)
                    self.rows[box.state] -= box.count
                    self._failed_flows -= box.state is State.FAILED
                    yield from box.drain(self._pool)
        staying = [each for each in self.ready if each[0].mailbox(each[1])]
        self.ready.clear()  # In place, as others hold it.
        self.ready.extend(staying)

    def seal(self) -> Held:
        buffers: list[RowBuffer] = []
        error_groups: list[ErrorGroup] = []
        for (table, number), mail in list(self._slots.items()):
            if mail.boxes:
                mail.sealed = mail.sealed or self._seal_slot(table.cls, mail)
                buffers += mail.sealed.buffers
                error_groups += mail.sealed.error_groups
            else:
                del self._slots[table, number]
        return Held(buffers, error_groups)

    def _seal_slot(self, cls: int, mail: _SlotMail) -> Held:
        """The tails of a slot's mailboxes share one buffer, each with a note for readers."""
        buffers: list[RowBuffer] = []
        tails: Rows = []
        error_groups = Counter[ErrorGroup]()
        examples: dict[int, ErrorGroup] = {}
        for address, box in mail.boxes.items():
            buffers += box.buffers
            if box.failure:
                error_groups[box.failure] += 1
            elif box.state is State.BLOCKED:
                if box.code not in examples:
                    examples[box.code] = self._handlers[box.code].blocked(address)
                error_groups[examples[box.code]] += 1
            error_group = box.failure or examples.get(box.code)
            note = (cls, box.state.value, error_group.cause if error_group else "")
            tails += (*box.tail, NOTE, address, note)
        for name, count in mail.asked.items():
            if count:
                cause = f"smp.ask waits for {name}"
                error_groups[ErrorGroup("missing", cause, "a question that stays open")] = count
        return Held(buffers + mail.tails.buffers(iter(tails)), with_counts(error_groups))
