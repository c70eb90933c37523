"""The messages that wait for one flow. Most flows have no mailbox."""

from collections.abc import Callable
from enum import Enum, auto

from smpdc_mpi.core.counts import Trouble
from smpdc_mpi.flows.rows import CELLS, Row, Rows, weight_bytes
from smpdc_mpi.runtime.depot import Depot, Parcel

_ROW_BYTES = 32
_FIRST_PARCEL_BYTES = 2 << 10
_LARGEST_PARCEL_BYTES = 64 << 10


class Standing(Enum):
    BLOCKED = auto()
    """Every guard is false."""
    READY = auto()
    """The state has changed since the guards were tested."""
    FAILED = auto()


class Mailbox:
    """Its older rows are in parcels, which can be spilled, and its newest in `tail`."""

    __slots__ = ("_codes", "_tail_bytes", "code", "count", "failure", "parcels", "standing", "tail")

    def __init__(self) -> None:
        self.parcels: list[Parcel] = []
        self.tail: Rows = []
        self.count = 0
        self.standing = Standing.BLOCKED
        self.code = 0
        """A handler that the flow is blocked on."""
        self.failure: Trouble | None = None
        self._codes: list[frozenset[int]] = []
        self._tail_bytes = 0

    def append(self, row: Row, depot: Depot) -> None:
        self.tail += row
        self.count += 1
        self._tail_bytes += _ROW_BYTES + weight_bytes(row[2])
        full_bytes = min(_FIRST_PARCEL_BYTES * (len(self.parcels) + 1), _LARGEST_PARCEL_BYTES)
        if self._tail_bytes >= full_bytes:
            self.parcels.append(depot.packed(self.tail))
            self._codes.append(frozenset(self.tail[::CELLS]))
            self.tail, self._tail_bytes = [], 0

    def put_first(self, row: Row, depot: Depot) -> None:
        self.count += 1
        if self.parcels or weight_bytes(row[2]) >= _FIRST_PARCEL_BYTES:
            self.parcels.insert(0, depot.packed(list(row)))
            self._codes.insert(0, frozenset(row[:1]))
        else:
            self.tail[:0] = row

    def take(self, wanted: Callable[[Row], bool], shut: set[int], depot: Depot) -> Row | None:
        """Remove the oldest row that is wanted. `wanted` adds to `shut` codes that never are."""
        for number, parcel in enumerate(self.parcels):
            if not self._codes[number] <= shut:
                rows = depot.rows(parcel)
                position = _first(rows, parcel.skip, wanted)
                if position is not None:
                    self._remove(number, rows, position, depot)
                    return _row(rows, position)
                depot.make_room()
        position = _first(self.tail, 0, wanted)
        if position is None:
            return None
        row = _row(self.tail, position)
        del self.tail[position * CELLS : (position + 1) * CELLS]
        self._tail_bytes -= _ROW_BYTES + weight_bytes(row[2])
        self.count -= 1
        return row

    def _remove(self, number: int, rows: Rows, position: int, depot: Depot) -> None:
        parcel = self.parcels[number]
        self.count -= 1
        if position == parcel.skip:
            parcel.skip += 1
            if parcel.skip == parcel.count:
                depot.release(parcel)
                del self.parcels[number], self._codes[number]
        else:
            rest = rows[parcel.skip * CELLS : position * CELLS] + rows[(position + 1) * CELLS :]
            depot.release(parcel)
            self.parcels[number] = depot.of_rows(rest, sum(map(weight_bytes, rest[2::CELLS])))


def _row(rows: Rows, position: int) -> Row:
    start = position * CELLS
    return rows[start], rows[start + 1], rows[start + 2]


def _first(rows: Rows, skip: int, wanted: Callable[[Row], bool]) -> int | None:
    return next((at for at in range(skip, len(rows) // CELLS) if wanted(_row(rows, at))), None)
