"""Column layers are the stored side of a column table: its segments in packs, oldest first.

A layer is dropped by writing the rows that it lists again, from memory. Once the layers are twice
the size of the table, it is written whole. So no more is rewritten than has changed.
"""

from collections.abc import Iterator

import numpy as np

from smpdc_mpi.columns import changes
from smpdc_mpi.columns.changes import Segment
from smpdc_mpi.columns.declaration import ColumnSpec
from smpdc_mpi.columns.schema import fields_of
from smpdc_mpi.columns.table import ColumnTable
from smpdc_mpi.core.records import ClassSchema, Layer
from smpdc_mpi.core.slot_sets import to_mask
from smpdc_mpi.runtime.buffers.pool import BufferPool
from smpdc_mpi.store.column_layers import ColumnLayer, read_layers, write_layer
from smpdc_mpi.store.compaction import Live
from smpdc_mpi.store.pack_reader import PackReader
from smpdc_mpi.store.pack_writer import PackWriter

_BIRTH_S = 3e-8
_IGNORED_BYTES = 64 << 10


class RankTable(ColumnTable):
    """A rank's column table, with what the engine asks of any table of flows."""

    def __init__(self, cls: int, spec: ColumnSpec, slots: int, slot_count: int) -> None:
        super().__init__(spec.defaults, slots, slot_count)
        self.cls, self.spec = cls, spec
        self.cut_deliveries = self.folded_layers = 0
        """Counts by which the simulator shows that it reaches these paths."""

    def take_births_s(self) -> float:
        births, self.births = self.births, 0
        return births * _BIRTH_S

    def occupied_slots(self) -> list[int]:
        slots: list[int] = np.flatnonzero(self.in_slot).tolist()
        return slots

    def address_in(self, number: int) -> int:
        return number

    def drop(self, slots: int) -> None:
        if slots & self.slots == self.slots:
            self.clear()
        self.hold(self.slots & ~slots)


class ColumnLayers:
    """Loads one column table's slots from layers, and adds its changes to each seal."""

    def __init__(self, table: RankTable, schema: ClassSchema, pool: BufferPool) -> None:
        self.table = table
        self._stored_fields = fields_of(schema)
        self._pack_set = pool.pack_set
        self._most_bytes = pool.budget_bytes // 16
        self._layers: list[ColumnLayer] = []
        self._overhead_bytes = 0
        """How much larger than its flows the table was when it was last written whole."""

    def load(self, pack_reader: PackReader, layers: list[Layer], slots: int) -> None:
        """Take over the slots that are bits of `slots`. The table must be clean."""
        table = self.table
        table.hold(table.slots | slots)
        found = read_layers(pack_reader, layers, table.cls, slots)
        for layer in found:
            for segment in layer.read(pack_reader, self._stored_fields):
                changes.apply(table, segment, self._stored_fields)
        changes.mark_clean(table, slice(table.index.size))
        table.births, table.may_be_dirty = 0, False
        self._layers += found

    def extent(self, number: int) -> tuple[int, int]:
        """How many flows a slot has, and about how many bytes."""
        flows = int(self.table.in_slot[number])
        return flows, changes.whole_bytes(self.table) * flows // max(len(self.table), 1)

    def give_up(self, slots: int) -> None:
        self.table.drop(slots)
        for layer in self._layers:
            layer.keep(~slots)

    def _stored_bytes(self) -> int:
        return sum(layer.size_bytes for layer in self._layers)

    def begin_seal(self, held: int) -> None:
        """Drop all layers if the table is best written whole."""
        table = self.table
        needed_bytes = changes.whole_bytes(table) + self._overhead_bytes
        if self._stored_bytes() > 2 * needed_bytes + _IGNORED_BYTES:
            self._layers = []
            changes.mark_all(table)
            table.may_be_dirty = True

    def count_live(self, live: dict[str, Live]) -> None:
        for layer in self._layers:
            if layer.slots:
                live[layer.index.pack].size_bytes += layer.size_bytes

    def seal(self, writer: PackWriter, victims: set[str]) -> list[Layer]:
        table = self.table
        for layer in self._layers:
            if layer.index.pack in victims:
                for keys, names in layer.keys(self._pack_set):
                    changes.mark_again(table, keys, names)
                table.folded_layers += bool(layer.slots)
                layer.keep(0)
                table.may_be_dirty = True
        self._layers = [layer for layer in self._layers if layer.slots]
        if table.may_be_dirty:
            is_whole, table.may_be_dirty = not self._layers, False
            self._write(changes.take_changes(table), writer)
            if is_whole:
                self._overhead_bytes = max(self._stored_bytes() - changes.whole_bytes(table), 0)
        return [Layer(table.cls, each.index, to_mask(each.slots)) for each in self._layers]

    def _write(self, segments: Iterator[Segment], writer: PackWriter) -> None:
        """What is too large to wait in memory for the seal's own pack is written at once."""
        name, waiting, size_bytes = self.table.spec.name, list[Segment](), 0
        for segment in segments:
            waiting.append(segment)
            size_bytes += sum(array.nbytes for array in segment.values())
            if size_bytes > self._most_bytes:
                with self._pack_set.spill() as early:
                    self._layers.append(write_layer(early, name, waiting, self.table.slot_count))
                waiting, size_bytes = [], 0
        if waiting:
            self._layers.append(write_layer(writer, name, waiting, self.table.slot_count))
