"""The two indexes from a key to its row in a column table: by offset, and by hash."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from smpdc_mpi.columns.casting import Array, Keys
from smpdc_mpi.columns.memory import drained, grown, zeros
from smpdc_mpi.flows.errors import Halt
from smpdc_mpi.flows.rows import RUN_ROWS
from smpdc_mpi.hotpath import (
    add_entries,
    dense_keys,
    find_dense,
    find_hashed,
    open_rows,
    split_by_slot,
)

type Positions = Keys
"""Rows of a column table."""
type RowsOfSlots = Callable[[Sequence[int]], Positions]
"""Gives the rows with an odd status in some slots. Those of a single slot are sorted by key."""

MOST_HASHED = 1 << 31
_DENSE_PAGES = 1 << 20
_FULLEST = 0.75


@cache
def each_slot(slot_count: int) -> Keys:
    return np.arange(slot_count)


def slot_marks(slots: int, slot_count: int) -> NDArray[np.bool]:
    """True for each slot that is a bit of `slots`."""
    mask = (slots & (1 << slot_count) - 1).to_bytes(slot_count // 8 + 1, "little")
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=slot_count, bitorder="little")
    return bits.view(bool)


def marked_slots(marks: NDArray[np.bool]) -> int:
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


class DenseIndex:
    """For keys that lie close together. It takes no memory for each key.

    A *page* of consecutive keys, 64 for each slot, gets its rows when the first of them comes. In
    it, each of the rank's slots has a run of rows, so that reading one slot wastes no cache line.
    """

    def __init__(self, slots: int, slot_count: int) -> None:
        self.size = 0
        """How many rows are in use."""
        self._slots = np.flatnonzero(slot_marks(slots, slot_count))
        self._page_bits = (slot_count * RUN_ROWS - 1).bit_length()
        self._page_rows = len(self._slots) * RUN_ROWS
        self._runs = np.full(slot_count, -(1 << 60))
        self._runs[self._slots] = np.arange(0, self._page_rows, RUN_ROWS)
        self._first_rows = np.empty(0, np.int64)
        self._first_keys = np.empty(0, np.int64)

    def find(self, keys: Keys) -> Positions | None:
        """None until `make_room` has had the keys. They may repeat."""
        rows = np.empty_like(keys)
        return rows if find_dense(keys, self._first_rows, self._runs, rows) else None

    def row_of(self, key: int) -> int | None:
        rows = self.find(np.array([key], np.int64))
        return None if rows is None or rows[0] < 0 else int(rows[0])

    def size_with(self, keys: Keys) -> float:
        """How many rows it would take, infinite for keys that it cannot hold."""
        if len(keys) and not 0 <= keys.min() <= keys.max() < _DENSE_PAGES << self._page_bits:
            return np.inf
        return self.size + len(self._new_pages(keys)) * self._page_rows

    def _new_pages(self, keys: Keys) -> Keys:
        last = int(keys.max(initial=0)) >> self._page_bits
        wanted = np.zeros(max(len(self._first_rows), last + 1), bool)
        for start in range(0, len(keys), 1 << 20):
            wanted[keys[start : start + (1 << 20)] >> self._page_bits] = True
        wanted[self._first_keys >> self._page_bits] = False
        return np.flatnonzero(wanted)

    def make_room(self, keys: Keys) -> None:
        pages = self._new_pages(keys)
        self._first_keys = np.concatenate([self._first_keys, pages << self._page_bits])
        self.size = len(self._first_keys) * self._page_rows
        self._first_rows = np.full((self._first_keys.max(initial=0) >> self._page_bits) + 1, -1)
        self._first_rows[self._first_keys >> self._page_bits] = (
            np.arange(len(self._first_keys)) * self._page_rows
        )

    def keys_of(self, rows: Positions) -> Keys:
        keys = np.empty(len(rows), np.int64)
        dense_keys(np.ascontiguousarray(rows), self._first_keys, self._slots, len(self._runs), keys)
        return keys

    def by_slot(self, status: Array) -> RowsOfSlots:
        pages = self._first_rows[self._first_rows >= 0, None]

        def rows_of(slots: Sequence[int]) -> Positions:
            firsts = (pages + self._runs[slots]).ravel()
            rows = np.empty(len(firsts) * RUN_ROWS, np.int64)
            return rows[: open_rows(firsts, status, rows)]

        return rows_of

    def by_key(self) -> Positions:
        pages = self._first_rows[self._first_rows >= 0, None]
        page = np.arange(RUN_ROWS)[:, None] + self._runs[self._slots]
        rows: Positions = (pages + page.ravel()).ravel()
        return rows


def _entries_for(keys: int) -> Array:
    """An empty hash table with room for so many."""
    return zeros(int(min(keys, MOST_HASHED) / _FULLEST) + 1, np.uint64)


class HashIndex:
    """For any keys. Rows are given out in the order in which their keys first come."""

    def __init__(self, room: int, slot_count: int) -> None:
        self._slot_count = slot_count
        self.size = 0
        """How many rows are in use."""
        self._keys = zeros(1, np.int64)
        self._entries = _entries_for(room + room // 4)

    @property
    def keys(self) -> Keys:
        return self._keys[: self.size]

    def find(self, keys: Keys) -> Positions | None:
        """None until `make_room` has had the keys. They must be distinct."""
        if self.size + len(keys) > len(self._entries) * _FULLEST:
            return None
        rows = np.empty_like(keys)
        self._keys = grown(self._keys, self.size, self.size + len(keys))
        self.size = find_hashed(keys, self._entries, self._keys, self.size, rows)
        return rows

    def row_of(self, key: int) -> int | None:
        """It compares all keys, since `find` would give a new one a row."""
        rows = (self.keys == key).nonzero()[0]
        return int(rows[0]) if len(rows) else None

    def make_room(self, keys: Keys) -> None:
        if self.size + len(keys) > MOST_HASHED:
            raise Halt(
                f"A rank would hold more than {MOST_HASHED:,} flows of one class of columns. "
                "The last commit stands: run again with more ranks."
            )
        old, self._entries = self._entries, _entries_for(self.size + max(len(keys), self.size))
        for _, piece in drained(old):
            add_entries(piece, self._entries)

    def keys_of(self, rows: Positions) -> Keys:
        return self._keys[rows]

    def by_slot(self, status: Array) -> RowsOfSlots:
        every_row = np.arange(self.size, dtype=np.uint32)
        parts = split_by_slot(self.keys, each_slot(self._slot_count), [every_row])

        def rows_of(slots: Sequence[int]) -> Positions:
            joined = b"".join(parts[slot][0] for slot in slots if slot in parts)
            rows: Positions = np.frombuffer(joined, np.uint32).astype(np.int64)
            rows = rows[np.flatnonzero(status[rows] & 1)]
            if len(slots) == 1:
                rows = rows[self._keys[rows].argsort()]
            return rows

        return rows_of

    def by_key(self) -> Positions:
        return self.keys.argsort()
