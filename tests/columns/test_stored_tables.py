"""A column table and its layers against a dict, on seeded sequences of changes, seals and moves."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from smpdc_mpi.columns import changes, memory, storage, table
from smpdc_mpi.columns.index import DenseIndex
from smpdc_mpi.columns.ragged import starts_of
from smpdc_mpi.columns.schema import type_of
from smpdc_mpi.columns.table import DRAWS, Field
from smpdc_mpi.core.slot_sets import from_mask
from smpdc_mpi.flows.rows import DEFAULT_SLOTS as SLOTS
from smpdc_mpi.runtime.buffers.pack_set import PackSet
from smpdc_mpi.runtime.buffers.pool import BufferPool
from smpdc_mpi.runtime.columns import layers
from smpdc_mpi.runtime.columns.layers import ColumnLayers, RankTable
from smpdc_mpi.sim.volume import Volume
from smpdc_mpi.store.reader.columns import arrays_of

FIELDS = {
    "number": Field(np.dtype("i8"), np.int64(7).tobytes()),
    "pair": Field(np.dtype(("i2", 2)), bytes(4)),
    "items": Field(np.dtype("i4"), None),
    "points": Field(np.dtype(("u1", 3)), None),
}
SHAPES = [list(FIELDS), ["number", "pair"], ["items"], ["number", "points"], []]
USED_SLOTS = (0, 1, 5, 1023)


class Holder:
    """One rank's table and layers, beside the dict that they must equal."""

    def __init__(self, seed):
        self.chance, self.seen = np.random.default_rng(seed), Counter()
        self.fields = {name: FIELDS[name] for name in SHAPES[seed % len(SHAPES)]}
        self.flows, self.draws = {}, Counter()
        self.packs = PackSet(Volume(), 1, 0)
        self.stored = self._new_layers(USED_SLOTS)
        self.held, self.named, self.away = set(USED_SLOTS), [], {}

    def _new_layers(self, slots):
        fields = self.fields.values()
        spec = SimpleNamespace(name="X", defaults=self.fields)
        schema = SimpleNamespace(
            fields=list(self.fields),
            columns=[type_of(each) for each in fields],
            defaults=[each.default for each in fields],
        )
        pool = BufferPool(self.packs, int(self.chance.choice([1 << 11, 1 << 30])))
        return ColumnLayers(RankTable(0, spec, bits(slots), SLOTS), schema, pool)

    def _some(self, sparse=False):
        """The rows and keys of some flows, which are now open."""
        firsts = [0, 1, 2, 3, 64, 65, 200, *[-1, -(1 << 53), (1 << 53) - 1, 5000] * sparse]
        pool = [first * SLOTS + slot for first in firsts for slot in sorted(self.held)]
        keys = self.chance.permutation(pool)[: self.chance.integers(len(pool) + 1)]
        rows = self.stored.table.rows_of(keys)
        self.stored.table.open(rows, keys)
        self.stored.table.may_be_dirty = True
        for key in keys.tolist():
            defaults = {"number": 7, "pair": [0, 0], "items": [], "points": []}
            self.flows.setdefault(key, {name: defaults[name] for name in self.fields})
        return rows, keys.tolist()

    def _columns(self, ragged):
        for name, field in self.fields.items():
            if (field.default is None) == ragged and self.chance.random() < 0.7:
                yield name, self.stored.table.columns[name]

    def _values(self, column, count):
        return self.chance.integers(0, 3, (count, *column.dtype.shape)).astype(column.dtype.base)

    def write(self):
        rows, keys = self._some(sparse=self.chance.random() < 0.15)
        for name, column in self._columns(ragged=False):
            column.put(rows, column.get(rows), values := self._values(column, len(rows)))
            for key, value in zip(keys, values.tolist(), strict=True):
                self.flows[key][name] = value

    def extend(self):
        rows, keys = self._some()
        for name, column in self._columns(ragged=True):
            counts = self.chance.choice([0, 1, 2, 9], len(rows))
            column.extend(
                rows,
                (values := self._values(column, counts.sum()), at := starts_of(counts), counts),
            )
            for key, start, count in zip(keys, at, counts, strict=True):
                self.flows[key][name] += values[start : start + count].tolist()

    def clear(self):
        rows, keys = self._some()
        for name, column in self._columns(ragged=True):
            column.truncate(rows, 0)
            for key in keys:
                self.flows[key][name] = []

    def draw(self):
        if self.chance.random() < 0.3:
            rows, keys = self._some()
            self.stored.table.draws.put(
                rows, self.stored.table.draws.get(rows), self.stored.table.draws.get(rows) + 1
            )
            self.draws.update(keys)

    def close(self):
        keys = [key for key in self.flows if key % SLOTS in self.held]
        keys = [key for key in keys if not 0 <= key < 1 << 20 or self.chance.random() < 0.5]
        self.stored.table.close(self.stored.table.rows_of(np.array(keys, np.int64)))
        for key in keys:
            del self.flows[key]

    def seal(self):
        stored, writer = self.stored, self.packs.writer()
        stored.table.take_births_s()
        stored.begin_seal(bits(self.held))
        self.seen["whole"] += bool(self.named and not stored._layers)
        victims = {each.index.pack for each in self.named if self.chance.random() < 0.2}
        before, folded = len(self.packs.packs), stored.table.folded_layers
        self.named = stored.seal(writer, victims)
        self.seen["folded"] += stored.table.folded_layers > folded
        self.seen["spilled"] += len(self.packs.packs) > before
        if writer.size_bytes:
            self.packs.add({writer.id: writer.write(self.packs.disk)})
        assert not victims & {each.index.pack for each in self.named}
        assert not any(from_mask(each.slots) & ~bits(self.held) for each in self.named)
        self.check(self._loaded(slots := self._some_of(self.held)), slots)

    def _some_of(self, slots):
        slots = self.chance.permutation(sorted(slots)).tolist()
        return set(slots[: self.chance.integers(len(slots)) + 1])

    def _loaded(self, slots):
        stored = self._new_layers(slots)
        stored.load(self.packs, self.named, bits(slots))
        return stored

    def restart(self):
        self.seal()
        self.stored = self._loaded(self.held)

    def move(self):
        self.seal()
        leaving = self._some_of(self.held) - {min(self.held)}
        coming, self.away = self.away, dict.fromkeys(leaving, self.named)
        self.stored.give_up(bits(leaving))
        for slot, named in coming.items():
            self.stored.load(self.packs, named, 1 << slot)
        self.held = self.held - leaving | coming.keys()

    def check(self, stored, slots):
        arrays, held = arrays_of(stored.table), stored.table
        found = {
            key: {name: arrays[name][row].tolist() for name in self.fields}
            for row, key in enumerate(arrays["key"].tolist())
        }
        expected = {key: flow for key, flow in self.flows.items() if key % SLOTS in slots}
        assert list(found.items()) == sorted(expected.items())
        assert len(held) == len(expected)
        in_slot = {slot: held.in_slot[slot] for slot in held.occupied_slots()}
        assert in_slot == Counter(key % SLOTS for key in expected)
        drawn = {}
        if DRAWS in held.columns:
            rows = np.flatnonzero(held.draws.values)
            drawn = dict(zip(held.index.keys_of(rows), held.draws.values[rows], strict=True))
        assert drawn == {key: count for key, count in self.draws.items() if key % SLOTS in slots}

    def run(self, steps):
        actions = [self.write, self.extend, self.seal] * 2
        actions += [self.clear, self.draw, self.close, self.close, self.restart, self.move]
        for _ in range(steps):
            was_dense = isinstance(self.stored.table.index, DenseIndex)
            (action := self.chance.choice(actions))()
            is_dense = isinstance(self.stored.table.index, DenseIndex)
            if is_dense != was_dense and action != self.restart:
                self.seen["to dense" if is_dense else "to hashed"] += 1
            self.check(self.stored, self.held)
        return self.seen


def bits(slots):
    return sum(1 << slot for slot in slots)


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 200), marks=pytest.mark.slow)])
def test_a_table_and_what_is_loaded_from_its_layers_equal_a_dict(monkeypatch, seeds):
    monkeypatch.setattr(table, "_FREE_BYTES", 1 << 17)
    monkeypatch.setattr(layers, "_IGNORED_BYTES", 0)
    monkeypatch.setattr(storage, "_PIECE_ROWS", 5)
    monkeypatch.setattr(memory, "_LARGE_BYTES", 1 << 12)
    seen = Counter()
    for seed in seeds:
        monkeypatch.setattr(changes, "SEGMENT_BYTES", [1 << 20, 1 << 20, 400][seed % 3])
        seen += Holder(seed).run(45)
    assert set(seen) == {"whole", "folded", "spilled", "to dense", "to hashed"}


def test_a_large_array_keeps_its_rows_as_it_grows():
    array = memory.zeros(3 << 20, np.dtype(("u1", 3)))
    array[:] = expected = np.arange(array.size, dtype=np.uint32).reshape(-1, 3).astype(np.uint8)
    larger = memory.grown(array, used := len(array) - 5, len(array) + 1)
    assert (larger[:used] == expected[:used]).all()
    assert not larger[used:].any()
