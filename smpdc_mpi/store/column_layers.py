"""The stored layout of columns: a typed HDF5 dataset for each array of a segment.

`columns/changes.py` says what a segment holds. Its rows are in the order of their slots, and the
layer's index has the size and checksum of each slot's part, so a rank reads only its own.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from smpdc_mpi.columns import dtype_text
from smpdc_mpi.columns.casting import Array
from smpdc_mpi.columns.changes import COUNTS, IS_CLOSED, KEPT, KEY, Segment
from smpdc_mpi.columns.index import slot_marks
from smpdc_mpi.columns.table import DRAWS, Field
from smpdc_mpi.core.records import Block, Dataset, Layer
from smpdc_mpi.core.slot_sets import from_mask
from smpdc_mpi.flows.key_sets import bitmap_of
from smpdc_mpi.store.pack_reader import PackReader
from smpdc_mpi.store.pack_writer import PackWriter

_INDEX_BYTES = 20
"""What each slot's part of a dataset takes in the index."""


class StoredArray(Struct, frozen=True, array_like=True):
    """One dataset of a pack, by its number there, and the parts that each slot has of it."""

    dataset: int
    item_bytes: int
    bounds: bytes
    """64-bit offsets, one more than there are slots."""
    checksums: bytes


class StoredSegment(Struct, frozen=True, array_like=True):
    """The slots that have rows in a segment, as 16-bit numbers, and its arrays by name."""

    slots: bytes
    arrays: dict[str, StoredArray]


def write_layer(
    writer: PackWriter, name: str, segments: Iterable[Segment], slot_count: int
) -> "ColumnLayer":
    group = f"columns/{name}/{writer.id}"
    stored = [
        _write(writer, f"{group}.{number}", each, slot_count)
        for number, each in enumerate(segments)
    ]
    return ColumnLayer(writer.add(msgspec.msgpack.encode(stored)), stored)


def _write(writer: PackWriter, group: str, segment: Segment, slot_count: int) -> StoredSegment:
    keys = segment[KEY]
    slots = keys.astype(np.uint16) & np.uint16(slot_count - 1)
    starts = np.append(0, np.flatnonzero(slots[1:] != slots[:-1]) + 1)
    slots, bounds = slots[starts], np.append(starts, len(keys))
    arrays = {}
    for name, array in segment.items():
        array = _narrowed(array) if name == KEY or name.endswith((COUNTS, KEPT, DRAWS)) else array
        counts = segment.get(name + COUNTS)
        item_bytes = array.itemsize * int(np.prod(array.shape[1:]))
        ends = (bounds if counts is None else np.append(0, counts.cumsum())[bounds]) * item_bytes
        data = array.reshape(-1).view(np.uint8).data
        checksums = [xxh3_64_intdigest(data[start:end]) for start, end in pairwise(ends.tolist())]
        dataset = Dataset(f"{group}/{name}", dtype_text.to_text(array.dtype), array.shape)
        number = writer.add_dataset(dataset, data)
        arrays[name] = StoredArray(
            number, item_bytes, ends.tobytes(), np.array(checksums, np.uint64).tobytes()
        )
    return StoredSegment(slots.tobytes(), arrays)


def _narrowed(integers: Array) -> Array:
    most = max(-int(integers.min()), int(integers.max()))
    return integers.astype(np.min_scalar_type(-min(most + 1, 1 << 63)), copy=False)


class ColumnLayer:
    """The segments that one pack has of a class, and the slots for which they count, as bits."""

    def __init__(self, index: Block, segments: list[StoredSegment], slots: int = -1) -> None:
        self.index, self._segments = index, segments
        self.numbers = np.unique(np.frombuffer(b"".join(it.slots for it in segments), np.uint16))
        """The slots that it has rows of."""
        self.slot_bytes = np.zeros(len(self.numbers), np.int64)
        """The size of each of those that still counts."""
        for segment in segments:
            places = self.numbers.searchsorted(np.frombuffer(segment.slots, np.uint16))
            for array in segment.arrays.values():
                sizes = np.diff(np.frombuffer(array.bounds, np.int64))
                self.slot_bytes[places] += sizes + _INDEX_BYTES
        self.slots = from_mask(bitmap_of(self.numbers.tolist()))
        self.keep(slots)

    def keep(self, slots: int) -> None:
        """Let it count for no slots but these."""
        self.slot_bytes[~self._marks(slots)[self.numbers]] = 0
        self.slots &= slots
        self.size_bytes = int(self.slot_bytes.sum())

    def _marks(self, slots: int) -> Array:
        return slot_marks(slots, int(self.numbers[-1]) + 1)

    def read(
        self, pack_reader: PackReader, fields: Mapping[str, Field], slots: int = -1
    ) -> Iterator[Segment]:
        """The rows that some slots have in each segment."""
        for segment, parts in self._parts(slots):
            yield {
                name: self._read(pack_reader, array, parts, _dtype(name, array, fields))
                for name, array in segment.arrays.items()
            }

    def keys(self, pack_reader: PackReader) -> Iterator[tuple[Array, Iterable[str]]]:
        """Each segment's keys, and the names of its arrays."""
        for segment, parts in self._parts(-1):
            array = segment.arrays[KEY]
            keys = self._read(pack_reader, array, parts, _dtype(KEY, array, {}))
            yield keys.astype(np.int64), segment.arrays

    def _parts(self, slots: int) -> Iterator[tuple[StoredSegment, Array]]:
        wanted = self._marks(slots & self.slots)
        for segment in self._segments:
            if len(parts := np.flatnonzero(wanted[np.frombuffer(segment.slots, np.uint16)])):
                yield segment, parts

    def _read(self, pack_reader: PackReader, array: StoredArray, parts: Array, dtype: Any) -> Array:
        pack = self.index.pack
        bounds = (
            np.frombuffer(array.bounds, np.int64) + pack_reader.packs[pack].datasets[array.dataset]
        )
        checksums = np.frombuffer(array.checksums, np.uint64)[parts].tolist()
        blocks = zip(bounds[parts].tolist(), bounds[parts + 1].tolist(), checksums, strict=True)
        pieces = [pack_reader.read(Block(pack, at, end - at, it)) for at, end, it in blocks]
        return np.frombuffer(b"".join(pieces), dtype)


def _dtype(name: str, array: StoredArray, fields: Mapping[str, Field]) -> Any:
    if name in fields:
        return fields[name].dtype
    return bool if name == IS_CLOSED else f"i{array.item_bytes}"


def read_layers(
    pack_reader: PackReader, layers: Iterable[Layer], cls: int, slots: int = -1
) -> list[ColumnLayer]:
    """The layers of a class that count for any of these slots, oldest first for each slot."""
    return [
        ColumnLayer(layer.index, pack_reader.decode(layer.index, list[StoredSegment]), own)
        for layer in layers
        if layer.cls == cls and (own := slots & from_mask(layer.slots))
    ]
