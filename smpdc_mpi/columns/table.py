"""A column table holds the flows of one class in some slots, as a row in each field's array."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from smpdc_mpi.columns.casting import Keys
from smpdc_mpi.columns.index import DenseIndex, HashIndex, Positions, slot_marks
from smpdc_mpi.columns.memory import zeros
from smpdc_mpi.columns.storage import FixedColumn, RaggedColumn, RowArrays, taken

# The bits of a row's status. BORN and CLOSED say what has happened since the last seal.
OPEN, FAILED, BORN, CLOSED = (np.uint8(1 << bit) for bit in range(4))

DRAWS = "smp.draws"
"""A column that is added at the first draw: how many random numbers and identities a flow has
used. It outlasts the flow, so that the next one with that key gets others."""

# Offsets are used while they take no more than this much, or than a hash index would.
_FREE_BYTES = 32 << 20
_HASH_INDEX_BYTES = 32


class Field(NamedTuple):
    """The type of a field. A ragged one has no default."""

    dtype: np.dtype[Any]
    default: bytes | None


class ColumnTable(RowArrays):
    """Finds, opens and closes flows by the array. Only `rows_of` and `hold` move any row."""

    per_row = ("status",)

    def __init__(self, fields: Mapping[str, Field], slots: int, slot_count: int) -> None:
        """`slots` are those that it may hold, as bits, among the run's `slot_count`."""
        self.slots, self.slot_count = slots, slot_count
        self._fields = fields
        self.births = 0
        self.may_be_dirty = False
        """False spares a seal the search for changes."""
        self.clear()

    def clear(self) -> None:
        self.columns: dict[str, FixedColumn | RaggedColumn] = {
            name: RaggedColumn(dtype) if default is None else FixedColumn(dtype, default)
            for name, (dtype, default) in self._fields.items()
        }
        self.status = zeros(1, np.uint8)
        self.index: DenseIndex | HashIndex = DenseIndex(self.slots, self.slot_count)
        self.in_slot = np.zeros(self.slot_count, np.int64)
        self._open = self._closed_but_kept = 0

    def __len__(self) -> int:
        return self._open

    @property
    def is_dense(self) -> bool:
        return isinstance(self.index, DenseIndex)

    @property
    def draws(self) -> FixedColumn:
        if DRAWS not in self.columns:
            self.columns[DRAWS] = FixedColumn(np.dtype(np.int64), b"")
            self.columns[DRAWS].grow(0, self.index.size)
        column = self.columns[DRAWS]
        assert isinstance(column, FixedColumn)
        return column

    def rows_of(self, keys: Keys) -> Positions:
        """The rows of distinct keys. One that is new is not open yet."""
        used = self.index.size
        while (rows := self.index.find(keys)) is None:
            if self._suits(keys):
                self.index.make_room(keys)
            else:
                self._index_anew(keys)
                used = self.index.size
        if self.index.size > used:
            for arrays in (self, *self.columns.values()):
                arrays.grow(used, self.index.size)
        return rows

    def are_open(self, rows: Positions) -> np.ndarray[Any, np.dtype[np.bool]]:
        return (taken(self.status, rows) & OPEN).view(bool)

    def open(self, rows: Positions, keys: Keys) -> Positions:
        """Create those of the flows that are not open, and return their rows."""
        is_open = self.are_open(rows)
        if is_open.all():
            return rows[:0]
        if is_open.any():
            new = np.flatnonzero(~is_open)
            rows, keys = rows[new], keys[new]
        self.status[rows] |= OPEN | BORN
        for column in self.columns.values():
            column.fill(rows)
        self.in_slot += self._count_by_slot(keys)
        self._open += len(rows)
        self.births += len(rows)
        self.may_be_dirty = True
        return rows

    def close(self, rows: Positions) -> None:
        """Drop open flows. One that no seal has seen, and that never drew, leaves no mark."""
        is_unseen = self.status[rows] & (BORN | CLOSED) == BORN
        self.status[rows] = np.where(is_unseen & ~self._has_drawn(rows), 0, CLOSED)
        for name, column in self.columns.items():
            if name != DRAWS:
                column.reset(rows)
        self.in_slot -= self._count_by_slot(self.index.keys_of(rows))
        self._open -= len(rows)
        self.may_be_dirty = True

    def slots_of(self, keys: Keys) -> Keys:
        return keys & self.slot_count - 1

    def _count_by_slot(self, keys: Keys) -> Keys:
        return np.bincount(self.slots_of(keys), minlength=self.slot_count)

    def _has_drawn(self, rows: Positions | slice) -> Any:
        return self.draws.values[rows] != 0 if DRAWS in self.columns else np.False_

    def kept_rows(self) -> Positions:
        """Those of open flows, and of closed ones of which something must still be known."""
        used = slice(self.index.size)
        return np.flatnonzero((self.status[used] != 0) | self._has_drawn(used))

    def hold(self, slots: int) -> None:
        """Hold these slots from now on, and forget the flows of any others."""
        if slots != self.slots:
            self.slots = slots
            self.in_slot[~slot_marks(slots, self.slot_count)] = 0
            self._open = int(self.in_slot.sum())
            self._index_anew(np.empty(0, np.int64))

    def _most_dense_rows(self, flows: int) -> int:
        row_bytes = sum(each.row_bytes for each in (self, *self.columns.values()))
        return max(_FREE_BYTES, flows * (row_bytes + _HASH_INDEX_BYTES)) // row_bytes

    def _suits(self, keys: Keys) -> bool:
        """Whether the index is still the right one once it has grown for these keys."""
        flows = self._open + self._closed_but_kept + len(keys)
        if isinstance(self.index, DenseIndex):
            return self.index.size_with(keys) <= self._most_dense_rows(flows)
        is_mostly_closed = self.index.size > 2 * flows
        return not (is_mostly_closed or self._dense_for(self.index.keys, keys))

    def _dense_for(self, known: Keys, new: Keys) -> DenseIndex | None:
        """An index by offset, if one would fit with room to spare."""
        index = DenseIndex(self.slots, self.slot_count)
        most_rows = self._most_dense_rows(len(known) + len(new)) * 3 // 4
        for keys in new, known:
            if index.size_with(keys) > most_rows:
                return None
            index.make_room(keys)
        return index

    def _index_anew(self, new: Keys) -> None:
        """Choose an index that has room for `new`, and drop the rows that are not needed."""
        old_rows = self.kept_rows()
        keys = self.index.keys_of(old_rows)
        is_held = slot_marks(self.slots, self.slot_count)[self.slots_of(keys)]
        if not is_held.all():
            old_rows, keys = old_rows[is_held], keys[is_held]
        self.index = self._dense_for(keys, new) or HashIndex(len(keys) + len(new), self.slot_count)
        new_rows = self.index.find(keys)
        assert new_rows is not None
        for arrays in (self, *self.columns.values()):
            arrays.rearrange(old_rows, new_rows, self.index.size)
        self._closed_but_kept = len(keys) - self._open
