"""Reads the flows of a class of columns from a commit, as arrays."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from smpdc_mpi.columns import changes
from smpdc_mpi.columns.ragged import RaggedArray
from smpdc_mpi.columns.schema import fields_of
from smpdc_mpi.columns.table import DRAWS, ColumnTable, Field
from smpdc_mpi.core.records import Block, RunIdentity
from smpdc_mpi.core.slot_sets import members
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.store.column_layers import read_layers
from smpdc_mpi.store.snapshot import Snapshot

type Arrays = dict[str, Any]
"""`key` and each field of some flows, sorted by key."""

_PART_BYTES = 2 << 20


def is_key(value: Any) -> bool:
    return type(value) is int and -(1 << 63) <= value < 1 << 63


def times_in(keys: bytes, key: int) -> int:
    """How often a key is among those of a row."""
    return int(np.count_nonzero(np.frombuffer(keys, np.int64) == key))


def arrays_of(table: ColumnTable) -> Arrays:
    rows = table.index.by_key()
    rows = rows[table.are_open(rows)]
    arrays: Arrays = {changes.KEY: table.index.keys_of(rows)}
    for name, column in table.columns.items():
        if isinstance(field := column.get(rows), RaggedArray):
            field = RaggedArray.of(field.values, field.counts)  # Without the rest of the heap.
        if name != DRAWS:
            arrays[name] = field
    return arrays


class StoredColumns:
    """One class of columns in one commit."""

    def __init__(
        self, snapshot: Snapshot, origin: RunIdentity, cls: int, newer: Mapping[str, Field] = {}
    ) -> None:
        """`newer` are fields that the run does not have, for which all flows get the default."""
        self._pack_reader = snapshot.pack_reader
        self._fields = {**newer, **fields_of(origin.schema.classes[cls])}
        self._slot_count = origin.slots
        self._layers = read_layers(snapshot.pack_reader, snapshot.layers(), cls)
        self.slots: int = reduce(or_, (layer.slots for layer in self._layers), 0)

    def table(self, slots: int) -> ColumnTable:
        table = ColumnTable(self._fields, slots, self._slot_count)
        for layer in self._layers:
            for segment in layer.read(self._pack_reader, self._fields, slots):
                changes.apply(table, segment, self._fields)
        return table

    def whole(self) -> Arrays:
        return arrays_of(self.table(self.slots or 1))

    def by_slot(self) -> Iterator[Arrays]:
        tables = (self.table(1 << slot) for slot in members(self.slots))
        return (arrays_of(table) for table in tables if len(table))

    def in_parts(self) -> Iterator[Arrays]:
        """As `by_slot`, but with small slots together."""
        return (arrays_of(table) for table in map(self.table, self._groups()) if len(table))

    def count(self) -> int:
        return sum(len(self.table(slots)) for slots in self._groups())

    def _groups(self) -> Iterator[int]:
        slot_bytes = np.zeros(self._slot_count, np.int64)
        for layer in self._layers:
            slot_bytes[layer.numbers] += layer.slot_bytes
        slots = size_bytes = 0
        for slot in members(self.slots):
            slots |= 1 << slot
            size_bytes += int(slot_bytes[slot])
            if size_bytes >= _PART_BYTES:
                yield slots
                slots = size_bytes = 0
        if slots:
            yield slots

    def content_of(self, key: int) -> bytes | None:
        """The bytes of a flow's fields, or None if it is not open."""
        table = self.table(1 << key % self._slot_count)
        row = table.index.row_of(key)
        if row is None or not table.are_open(rows := np.array([row]))[0]:
            return None
        return pack_rows([table.columns[name].get(rows)[0].tobytes() for name in self._fields])

    def newest_layer_of(self, key: int) -> Block | None:
        """The index of the newest layer that has a row for a flow."""
        for layer in reversed(self._layers):
            for segment in layer.read(self._pack_reader, self._fields, 1 << key % self._slot_count):
                if key in segment[changes.KEY].astype(np.int64):
                    return layer.index
        return None
