"""The flows of one class by slot and address, with a mark on those that have changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from smpdc_mpi.flows.rows import Address, Rows
from smpdc_mpi.hotpath.python.flow_maker import FlowMaker

_MOST_HOT = 1 << 18


class FlowMap:
    """Finds and creates flows. Within a slot, flows and marks keep the order they were made in."""

    def __init__(
        self,
        maker: FlowMaker,
        slot_of: Callable[[Address, int], int],
        key_of: Callable[[Address], Any],
        reopen: Callable[[int, Address, Any], None],
        slot_count: int,
    ) -> None:
        """While there are `tombstones`, `reopen` gets the slot and address of each new flow."""
        self._slot_of, self.slot_count = slot_of, slot_count
        self.generations = [0] * slot_count
        """For each slot, the generation that its next new flow gets."""
        self.tombstones: dict[int, Any] = {}
        self.mailboxes: dict[Address, Any] = {}
        """The dispatch loop passes their messages on. Call `check_mailbox` for a new one."""
        self.births = 0
        self._maker, self._key_of, self._reopen = maker, key_of, reopen
        self._flows = defaultdict[int, dict[Address, Any]](dict)
        self._dirty = defaultdict[int, dict[Address, Any]](dict)
        self._hot: dict[Address, Any] = {}
        """Flows that are dirty already and have no mailbox, so that a handler can run at once."""

    def slot_of(self, address: Address) -> int:
        return self._slot_of(address, self.slot_count)

    def _admit(self, address: Address) -> Any:
        """For the dispatch loop, after a miss in `_hot`: the flow, or None if it has a mailbox."""
        if self.mailboxes and address in self.mailboxes:
            return None
        number = self._slot_of(address, self.slot_count)
        flow = self._flows[number].get(address)
        if flow is None:
            flow = self._create(number, address)
        else:
            self._dirty[number][address] = flow
        if len(self._hot) < _MOST_HOT:
            self._hot[address] = flow
        return flow

    def _create(self, number: int, address: Address) -> Any:
        key = self._key_of(address) if type(address) is bytes else address
        flow = self._maker.create(key, self.generations[number])
        if self.tombstones:
            self._reopen(number, address, flow)
        self._flows[number][address] = self._dirty[number][address] = flow
        self.births += 1
        return flow

    def get(self, address: Address) -> Any:
        """The flow, or None if it is not open."""
        return self._flows[self._slot_of(address, self.slot_count)].get(address)

    def find(self, address: Address, to_change: bool = False) -> Any:
        """The flow, which is created if it is not open."""
        number = self._slot_of(address, self.slot_count)
        flow = self._flows[number].get(address)
        if flow is None:
            return self._create(number, address)
        if to_change:
            self._dirty[number][address] = flow
        return flow

    def check_mailbox(self, address: Address) -> None:
        """Have the dispatch loop look at `mailboxes` before it next runs this flow."""
        self._hot.pop(address, None)

    def remove(self, number: int, address: Address) -> Any:
        """Take an open flow out, and mark its address."""
        flow = self._flows[number].pop(address)
        self._hot.pop(address, None)
        self._dirty[number][address] = None
        return flow

    def put_rows(
        self,
        number: int,
        rows: dict[Address, Any],
        width: int,
        cells_of: Callable[[Address, Any], Sequence[Any] | None],
    ) -> None:
        """Build flows from stored rows. `cells_of` gets each that is no list of `width` cells."""
        flows, dirty, build = self._flows[number], self._dirty.get(number, {}), self._maker.build
        for address, row in rows.items():
            if (type(row) is list and len(row) == width) or (row := cells_of(address, row)):
                key = self._key_of(address) if type(address) is bytes else address
                flows[address] = flow = build(key, row)
                if address in dirty:
                    dirty[address] = flow
                    self._hot.pop(address, None)

    def drop(self, slots: int) -> None:
        """Forget the flows and marks of the slots that are bits of `slots`."""
        self._hot.clear()
        for by_slot in (self._flows, self._dirty):
            for number in [each for each in by_slot if slots >> each & 1]:
                del by_slot[number]

    def __len__(self) -> int:
        return sum(map(len, self._flows.values()))

    def count_in(self, number: int) -> int:
        return len(self._flows.get(number, ()))

    def occupied_slots(self) -> list[int]:
        return sorted(number for number, flows in self._flows.items() if flows)

    def flows_in(self, number: int) -> Iterator[tuple[Address, Any]]:
        return iter(self._flows[number].items())

    def add_copies(self, copies: Rows, mask: bytes, code: int, encoded: bytes, most: int) -> int:
        """Add a row for each flow of the slots in `mask`, a slot at a time, until there are `most`
        cells. Returns the first slot that is left, or `slot_count`."""
        for number in range(min(self.slot_count, 8 * len(mask))):
            if mask[number >> 3] >> (number & 7) & 1 and (flows := self._flows.get(number)):
                if len(copies) >= most:
                    return number
                for address, flow in flows.items():
                    copies += (code, address, (flow._generation, encoded))
        return self.slot_count

    def dirty_counts(self) -> dict[int, int]:
        """How many addresses are marked, for each slot that has any, in the order of the slots."""
        return {number: len(dirty) for number, dirty in sorted(self._dirty.items()) if dirty}

    def mark_dirty(self, number: int, addresses: list[Address]) -> None:
        marks = zip(addresses, map(self._flows[number].get, addresses), strict=True)
        self._dirty[number].update(marks)

    def sum_sizes(self, number: int, sizes: dict[Address, int]) -> tuple[int, int]:
        """The sum of `sizes` over a slot's open flows, and over those of them that are dirty."""
        still_open = sizes.keys() & self._flows[number].keys()
        dirty = still_open & self._dirty[number].keys()
        return sum(sizes[each] for each in still_open), sum(sizes[each] for each in dirty)

    def take_dirty(self, number: int, whole: bool) -> tuple[list[Address], list[Any]]:
        """Clear a slot's marks. Returns the marked addresses and their flows, None where there is
        none; or with `whole`, all that are open."""
        dirty = self._dirty.pop(number, {})
        self._hot.clear()
        flows = self._flows[number] if whole else dirty
        return list(flows), list(flows.values())
