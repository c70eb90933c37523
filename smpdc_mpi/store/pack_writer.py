"""Packs: HDF5 files that are written once, named by their SHA-256, and never reopened to write.

A pack has three contiguous datasets: `header` (format, incarnation, epoch, rank, serial), `index`
(offset and size of each block) and `blocks`; the last two are padded with zeros. Columns add typed
ones. HDF5 lays out the file; the contents are streamed into their places, so that they are hashed
as they are written and the library never holds the GIL, or a file lock, over them.
"""

from __future__ import annotations

import hashlib
import io
import struct
from collections.abc import Buffer, Iterable, Iterator
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64

from smpdc_mpi.core.records import FORMAT, Block, Dataset, Enclosure, Pack, SmallPack
from smpdc_mpi.store.disk import Disk, discard

HEADER = ("format", "incarnation", "epoch", "rank", "serial")
DRAFT = ".draft"
_JOINED_BYTES = 1 << 20
_PIECE_BYTES = 32 << 20
_MOST_PADDING_BYTES = 128 << 10


def parse_id(pack_id: str) -> tuple[int, int, int]:
    """The incarnation, rank and serial of the writer that had this id."""
    incarnation, rank, serial = map(int, pack_id.split("."))
    return incarnation, rank, serial


class PackWriter:
    """Collects blocks in memory, and then writes them as one pack."""

    def __init__(self, incarnation: int, epoch: int, rank: int, serial: int) -> None:
        self.id = f"{incarnation}.{rank}.{serial}"
        self.size_bytes = 0
        self._incarnation = incarnation
        self._header = struct.pack("<5q", FORMAT, incarnation, epoch, rank, serial)
        self._pieces: list[Buffer] = []
        self._index: list[int] = []
        self._blocks_bytes = 0
        self._datasets: dict[Dataset, Buffer] = {}

    def add(self, *pieces: Buffer) -> Block:
        """The pieces become one block. They are not copied."""
        checksum = xxh3_64()
        for piece in pieces:
            checksum.update(piece)
        offset = self.add_unchecked(*pieces)
        return Block(self.id, offset, self._blocks_bytes - offset, checksum.intdigest())

    def add_unchecked(self, *pieces: Buffer) -> int:
        """The same, for a caller that has its own checksums. Returns the offset."""
        offset, size_bytes = self._blocks_bytes, sum(map(len, pieces))  # type: ignore[arg-type]
        self._pieces += pieces
        self._index += (offset, size_bytes)
        self._blocks_bytes += size_bytes
        self.size_bytes += size_bytes
        return offset

    def add_dataset(self, dataset: Dataset, data: bytes | memoryview) -> int:
        """The bytes become a typed dataset, without a copy. Returns its number in the pack."""
        self._datasets[dataset] = data
        self.size_bytes += len(data)
        return len(self._datasets) - 1

    def contents(self) -> SmallPack:
        """All that was added, for another writer to `enclose`."""
        datasets = [(dataset, bytes(data)) for dataset, data in self._datasets.items()]
        return SmallPack(self.id, b"".join(self._pieces), datasets)

    def enclose(self, pack: SmallPack) -> Enclosure:
        size_bytes, offset = self.size_bytes, self.add(pack.blocks).offset
        numbers = tuple(self.add_dataset(*each) for each in pack.datasets)
        return Enclosure(offset, self.size_bytes - size_bytes, numbers, pack.blobs)

    def write(self, disk: Disk) -> Pack:
        """Returns once the pack and its name are durable."""
        sizes = _rounded(len(self._index) // 2, 16), _rounded(self._blocks_bytes, 2048)
        skeleton = _Skeleton(*sizes, self._datasets) if self._datasets else _skeleton(*sizes)
        contents: dict[str, list[Buffer]] = {
            "header": [self._header],
            "index": [struct.pack(f"<{len(self._index)}q", *self._index)],
            "blocks": self._pieces,
            **{dataset.name: [data] for dataset, data in self._datasets.items()},
        }
        digest = hashlib.sha256()

        def hashed() -> Iterator[Buffer]:
            for piece in _joined(skeleton.filled(contents)):
                digest.update(piece)
                yield piece

        folder = f"objects/{self._incarnation}"
        draft = f"{folder}/{self.id}{DRAFT}"
        try:
            disk.write(draft, hashed())
        except OSError:
            discard(disk, draft)
            raise
        start = skeleton.offsets["blocks"]
        typed = tuple(skeleton.offsets.get(each.name, start) - start for each in self._datasets)
        pack = Pack(
            FORMAT, self._incarnation, digest.hexdigest(), skeleton.size_bytes, start, typed
        )
        disk.rename(draft, pack.name)
        disk.sync(folder)
        self._pieces, self._datasets = [], {}
        return pack


def hdf5_dtype(dtype: Any) -> Any:
    """The same bytes as a type that h5py reads back. HDF5 has none for times and NumPy's text."""
    import h5py
    import numpy as np

    dtype = np.dtype(dtype)
    if dtype.subdtype:
        return np.dtype((hdf5_dtype(dtype.base), dtype.shape))
    if dtype.fields:
        fields = {name: (hdf5_dtype(part), at) for name, (part, at, *_) in dtype.fields.items()}
        formats, offsets = zip(*fields.values(), strict=True)
        layout: Any = {"names": list(fields), "formats": formats, "offsets": offsets}
        return np.dtype(layout | {"itemsize": dtype.itemsize})
    return h5py.opaque_dtype(dtype) if dtype.kind in "MmU" else dtype


def _rounded(size: int, least: int) -> int:
    """Round up to one of few sizes, by 3% at most, so that most packs reuse a skeleton."""
    step = max(least, min(1 << max(size.bit_length() - 6, 0), _MOST_PADDING_BYTES))
    return max(-(-size // step), 1) * step


def _joined(pieces: Iterator[Buffer]) -> Iterator[Buffer]:
    """Join small pieces: after each call into the kernel, this thread queues for the GIL."""
    small = bytearray()
    for piece in pieces:
        view = memoryview(piece)
        large = len(view) >= _JOINED_BYTES
        if not large:
            small += piece
        if small and (large or len(small) >= _JOINED_BYTES):
            yield small
            small = bytearray()
        if large:
            yield from (view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES))
    yield small


class _Skeleton(io.RawIOBase):
    """An HDF5 file's own structures, with holes where its datasets go."""

    def __init__(self, blocks: int, size_bytes: int, typed: Iterable[Dataset] = ()) -> None:
        import h5py

        from smpdc_mpi.columns import dtype_text

        self.size_bytes = 0
        self.offsets: dict[str, int] = {}
        self._position = 0
        self._written: list[tuple[int, bytes]] = []
        own = [("header", "<i8", (len(HEADER),)), ("index", "<i8", (blocks, 2))]
        arrays = [(it.name, dtype_text.from_text(it.dtype), it.shape) for it in typed]
        with_groups = h5py.h5p.create(h5py.h5p.LINK_CREATE)
        with_groups.set_create_intermediate_group(True)
        with_groups.set_char_encoding(h5py.h5t.CSET_UTF8)
        with h5py.File(self, "w") as file:
            file.attrs["format"] = FORMAT
            for name, dtype, shape in (*own, ("blocks", "u1", (size_bytes,)), *arrays):
                unfilled = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                unfilled.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                unfilled.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
                unfilled.set_obj_track_times(False)
                kind = h5py.h5t.py_create(hdf5_dtype(dtype), logical=True)
                space = h5py.h5s.create_simple(shape)
                dataset = h5py.h5d.create(
                    file.id, name.encode(), kind, space, unfilled, with_groups
                )
                if all(shape):
                    self.offsets[name] = dataset.get_offset()

    def filled(self, contents: dict[str, list[Buffer]]) -> Iterator[Buffer]:
        position = 0
        for name, offset in sorted(self.offsets.items(), key=lambda item: item[1]):
            yield self._between(position, offset)
            yield from contents[name]
            position = offset + sum(map(len, contents[name]))  # type: ignore[arg-type]
        yield self._between(position, self.size_bytes)

    def _between(self, start: int, end: int) -> bytearray:
        stretch = bytearray(end - start)
        for offset, data in self._written if stretch else ():
            if offset < end and start < offset + len(data):
                low, high = max(offset, start), min(offset + len(data), end)
                stretch[low - start : high - start] = data[low - offset : high - offset]
        return stretch

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size_bytes)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        buffer[:] = self._between(self._position, self._position + len(buffer))
        return len(buffer)

    def write(self, buffer: Any) -> int:
        data = bytes(buffer)
        self._written.append((self._position, data))
        self._position += len(data)
        self.size_bytes = max(self.size_bytes, self._position)
        return len(data)

    def truncate(self, size_bytes: int | None = None) -> int:
        self.size_bytes = self._position if size_bytes is None else size_bytes
        return self.size_bytes


_skeleton = lru_cache(maxsize=256)(_Skeleton)
