"""The flow table holds one class's flows on this rank, by slot, and knows which have changed."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, count
from typing import Any, Protocol

from smpdc_mpi.core.records import ClassSchema, Generation, Schema
from smpdc_mpi.flows.errors import Halt
from smpdc_mpi.flows.identity import ORDINAL, new_identity_state
from smpdc_mpi.flows.keys import Address, key_of
from smpdc_mpi.flows.spec import Spec
from smpdc_mpi.flows.state import HEAD, Layout, cells_of
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.hotpath import FlowMap
from smpdc_mpi.program.handler_codes import HandlerCodes
from smpdc_mpi.runtime.buffers.mailbox import Mailbox
from smpdc_mpi.store.states import States, is_live

_BIRTH_S = 1e-7


class Table(Protocol):
    """What the engine asks of a table, whether of flows or of columns."""

    cls: int

    @property
    def spec(self) -> Spec: ...
    def __len__(self) -> int: ...
    def occupied_slots(self) -> list[int]: ...
    def address_in(self, number: int) -> Address: ...
    def take_births_s(self) -> float: ...
    def drop(self, slots: int) -> None: ...


class FlowTable(FlowMap):
    """Adds to the hot path's map what is rarer: closing, mailboxes, encoding and loading."""

    tombstones: dict[int, dict[Address, int]]
    """By slot, for each closed flow that used its identity: the ordinal of the next flow with its
    key, which must draw other random numbers and task identities."""

    def __init__(self, cls: int, spec: Spec, schema: ClassSchema, slot_count: int) -> None:
        self.cls = cls
        self.spec = spec
        self.schema = schema
        self.layout = Layout(spec, schema.fields)
        super().__init__(
            self.layout.maker, spec.senders.slot_of, key_of, self._take_tombstone, slot_count
        )
        self.mailbox: Callable[[Address], Mailbox | None] = self.mailboxes.get

    def close(self, address: Address) -> None:
        number = self.slot_of(address)
        flow = self.remove(number, address)
        self.generations[number] += 1
        if flow._identity_state is not None:
            self.tombstones.setdefault(number, {})[address] = flow._identity_state[ORDINAL] + 1

    def _take_tombstone(self, number: int, address: Address, flow: Any) -> None:
        if ordinal := self._tombstones_in(number).pop(address, None):
            flow._identity_state = new_identity_state(ordinal)

    def _tombstones_in(self, number: int) -> dict[Address, int]:
        return self.tombstones.get(number, {})

    def add_mailbox(self, address: Address) -> Mailbox:
        """The flow's messages leave the fast path until its mailbox is removed."""
        self.check_mailbox(address)
        mailbox: Mailbox = self.mailboxes.setdefault(address, Mailbox())
        return mailbox

    def remove_mailbox(self, address: Address) -> None:
        del self.mailboxes[address]

    def drop(self, slots: int) -> None:
        super().drop(slots)
        for number in compress(count(), self.generations):  # Only there has any flow closed.
            if slots >> number & 1:
                self.generations[number] = 0
                self.tombstones.pop(number, None)

    def take_births_s(self) -> float:
        """For the start of a seal: what the first write of the flows made since the last will cost.

        No wait saves that time, so it delays no commit.
        """
        births, self.births = self.births, 0
        return births * _BIRTH_S

    def address_in(self, number: int) -> Address:
        """An address that falls in a slot with flows."""
        return next(self.flows_in(number))[0]

    def stored_count(self, number: int) -> int:
        """How many rows the whole slot takes: one for each flow and each tombstone."""
        return self.count_in(number) + len(self.tombstones.get(number, ()))

    def encode(self, number: int, whole: bool) -> tuple[States, bool]:
        """The states of a slot's dirty flows, or of all, and whether any may be no row of scalars.

        Afterwards the slot is clean. Large arrays are lent, so store the rows at once.
        """
        addresses, flows = self.take_dirty(number, whole)
        generation, tombstones = Generation(self.generations[number]), self._tombstones_in(number)
        if whole and tombstones:
            addresses += tombstones
            flows += [None] * len(tombstones)
        if (rows := self.layout.scalar_rows(flows)) is not None:
            return States(generation, addresses, rows), False
        rows = [
            tombstones.get(address) if flow is None else self.layout.row(flow, True)
            for address, flow in zip(addresses, flows, strict=True)
        ]
        return States(generation, addresses, rows), True

    def load(self, number: int, generation: int, rows: dict[Address, Any]) -> None:
        """Make these stored rows the flows and tombstones of a slot."""
        self.generations[number] = generation
        width = len(HEAD) + len(self.schema.defaults)
        self.put_rows(number, rows, width, partial(self._cells_of, number))

    def _cells_of(self, number: int, address: Address, row: Any) -> Sequence[Any] | None:
        if type(row) is int:
            self.tombstones.setdefault(number, {})[address] = row
        return cells_of(row, self.schema.defaults, DecodeMode.JOB) if is_live(row) else None

    def revert(self, address: Address, row: Any) -> None:
        """Replace a flow by one that is built from an earlier row of its state."""
        number = self.slot_of(address)
        self.load(number, self.generations[number], {address: row})
        self.mark_dirty(number, [address])

    def check_held(self, held: int) -> None:
        """Halt if `place` has put a changed flow in a slot that is no bit of `held`."""
        for number in self.dirty_counts() if self.spec.place else ():
            if not held >> number & 1:
                addresses, _ = self.take_dirty(number, False)
                raise self.misplaced(addresses[0])

    def misplaced(self, address: Address) -> Halt:
        return Halt(
            f"The `place` of {self.spec.name} has given {self.spec.label(address)} different "
            "numbers. It must depend on the key alone: `hash()` of text differs between "
            "processes, so use zlib.crc32. Correct it, and run with --fresh."
        )


def tables_of(codes: HandlerCodes, schema: Schema) -> dict[int, FlowTable]:
    return {
        cls: FlowTable(cls, spec, schema.classes[cls], codes.slot_count)
        for cls, spec in codes.specs.items()
        if not spec.is_columns
    }
