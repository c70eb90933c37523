"""Reads the lifecycle state of a flow off the parts of a rank, and changes nothing in them.

Only the simulator does so. A real rank neither keeps nor works out the states of its flows.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from smpdc_mpi.core.barrier import Barrier
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.keys import Address, address_of, slot_of
from smpdc_mpi.flows.lifecycle import State, state_of
from smpdc_mpi.flows.rows import CELLS, Row, each, message_of
from smpdc_mpi.flows.spec import label
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.runtime.actors.handlers import caller
from smpdc_mpi.runtime.actors.table import FlowTable
from smpdc_mpi.runtime.engine.parts import Parts

if TYPE_CHECKING:
    from smpdc_mpi.columns.batch import Batch
    from smpdc_mpi.columns.casting import Keys
    from smpdc_mpi.runtime.columns.queue import ColumnQueue

_KEYS_IN_A_ROWS_TIME = 256

type FlowName = tuple[int, Address]
"""A flow's class and address."""


class Arrivals(NamedTuple):
    """The flows for which a message is on the rank, and has been given to no handler or guard.

    A message to all counts once it has been copied for each flow.
    """

    flows: dict[FlowName, None]
    columns: dict[int, "Keys"]
    is_complete: bool
    """False if some rows lie only on disk, which an observer cannot read without delaying it."""


class FlowStates:
    """The states of one rank's flows."""

    def __init__(self, parts: Parts, barrier: Barrier) -> None:
        self.rank, self._parts, self._barrier = parts.rank, parts, barrier
        self._tables = {each.table.cls: each.table for each in parts.handlers.values()}
        self._columns = {each.table.cls: each for each in parts.columns}
        self._replaced: list[tuple[object, str, object]] = []

    def state(
        self, flow: FlowName, has_arrivals: bool, runs: bool = False, row: int | None = None
    ) -> tuple[State, int | None]:
        """A flow's state, and its generation if it exists. `row` saves a look-up in columns."""
        cls, address = flow
        parts, barrier = self._parts, self._barrier
        leases, slot = parts.leases, self._slot_of(flow)
        is_moving = not leases.held(cls, self.rank) >> slot & 1 or (
            barrier.has_new_leases and leases.lease(cls, slot)[1] == leases.newest
        )
        if (table := self._tables.get(cls)) is not None:
            found, box = table.get(address), table.mailbox(address)
            generation = None if found is None else found._generation
            mailbox = box.state if box else None
        else:
            assert isinstance(address, int)
            is_open, is_parked = self._columns[cls].status_of(address, row)
            generation = 0 if is_open else None
            mailbox = State.FAILED if is_open and is_parked else None
        hold = barrier.hold or (State.PAUSED if cls in parts.cpu_hold.unsuited else None)
        state = state_of(
            exists=generation is not None or is_moving,  # Its fields may be on neither rank.
            has_arrivals=has_arrivals,
            mailbox=mailbox,
            hold=State.MIGRATING if is_moving else hold,
            runs=runs,
        )
        return state, generation

    def _slot_of(self, flow: FlowName) -> int:
        cls, address = flow
        if (table := self._tables.get(cls)) is not None:
            return table.slot_of(address)
        return slot_of(address, self._parts.leases.slot_count)

    def holder(self, flow: FlowName) -> int:
        return self._parts.leases.holder(flow[0], self._slot_of(flow))

    def label(self, flow: FlowName) -> str:
        return label(self._parts.codes.specs[flow[0]].name, flow[1])

    def is_placed(self, flow: FlowName) -> bool:
        return bool(self._parts.codes.specs[flow[0]].place)

    def is_column(self, flow: FlowName) -> bool:
        return flow[0] in self._columns

    @property
    def size(self) -> int:
        """About how many rows' worth of time `arrivals` and the look-up of a key take."""
        parts = self._parts
        keys = sum(it.messages + it.table.index.size for it in parts.columns)
        parked = sum(it.parked.count for it in parts.columns)
        return parts.queue.count + parts.cpu_hold.kept.count + parked + keys // _KEYS_IN_A_ROWS_TIME

    def arrivals(self) -> Arrivals:
        """Right only between two slices: the queue keeps a slice's rows until it is over."""
        parts, handlers, is_complete = self._parts, self._parts.handlers, True
        open_queues = (
            parts.cpu_hold.kept,
            *(q for it in parts.columns for q in (it.waiting, it.parked)),
        )
        lists: list[Iterable[Row]] = [each(queue.tail) for queue in open_queues if queue.tail]
        lists += [columns.unfinished() for columns in parts.columns]
        for buffer in (it for queue in (parts.queue, *open_queues) for it in queue.buffers):
            if some := buffer.rows or (buffer.data and unpack_rows(buffer.data)):
                lists.append(each(some[buffer.skip * CELLS :]))
            else:
                is_complete = False
        flows: dict[FlowName, None] = {}
        keys: dict[int, list[bytes]] = {}
        for row in (row for some in lists for row in some):
            code, key, argument = message_of(row)
            if handler := handlers.get(code):
                if not handler.is_stale(key, argument):
                    flows[handler.table.cls, key] = None
            elif code == rows.COLUMNS and key % rows.FORMS != rows.COPY:
                keys.setdefault(parts.codes.handler_of(key)[0], []).append(argument[2])
        return Arrivals(flows, dict(_joined(keys)) if keys else {}, is_complete)

    def on_calls(
        self,
        of_a_flow: Callable[[FlowName], None],
        of_a_batch: "Callable[[int, Keys, Keys, int], None]",
    ) -> None:
        """Have a function called just before each handler and guard, on whichever path.

        `of_a_batch` gets the class, the keys, their rows, and the position of one that has failed,
        or else 0.
        """

        def observed(table: FlowTable, function: Callable[..., Any]) -> Callable[..., Any]:
            def call(flow: Any, /, *args: Any, **kwargs: Any) -> Any:
                of_a_flow((table.cls, address_of(flow._key)))
                return function(flow, *args, **kwargs)

            return call

        def observed_batch(columns: "ColumnQueue", function: Callable[..., Any]) -> Any:
            def call(batch: "Batch", messages: Any) -> Any:
                if len(batch.rows):
                    table = columns.table
                    failed = columns.first_failed(batch.rows)
                    of_a_batch(table.cls, table.index.keys_of(batch.rows), batch.rows, failed)
                return function(batch, messages)

            return call

        for handler in self._parts.handlers.values():
            self._replace(handler, "function", observed(handler.table, handler.function))
            self._replace(handler, "call", caller(handler.function, handler.form))
            if handler.guard:
                self._replace(handler, "call_guard", observed(handler.table, handler.call_guard))
        for columns in self._parts.columns:
            for it in dict.fromkeys(columns.handlers.values()):
                self._replace(it, "call", observed_batch(columns, it.call))
        self._parts.dispatcher.rewire()

    def _replace(self, handler: object, name: str, function: object) -> None:
        self._replaced.append((handler, name, getattr(handler, name)))
        setattr(handler, name, function)

    def off_calls(self) -> None:
        """Undo `on_calls`, between two slices."""
        while self._replaced:
            setattr(*self._replaced.pop())
        self._parts.dispatcher.rewire()


def _joined(keys: dict[int, list[bytes]]) -> "Iterator[tuple[int, Keys]]":
    import numpy as np  # Not at the top: a rank without columns does without NumPy.

    return ((cls, np.frombuffer(b"".join(some), np.int64)) for cls, some in keys.items())
