"""The sources that `chunks` makes. Each chunk begins at a multiple of `rows`.

A part is the index of its first row, the index after its last, and its rows or its file. A cursor
is the index of the next row.
"""

import math
import stat
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, drop_metadata
from numpy.typing import NDArray

from smpdc_mpi.flows.chunks.layout import ArrayFault, Layout, check_rows, row_bytes
from smpdc_mpi.flows.chunks.npy import open_npy
from smpdc_mpi.flows.errors import BadInput
from smpdc_mpi.flows.sources import CHUNK_ITEMS, Source, even_ranges

CHUNK_BYTES = 1 << 20
# Two parts both read the band in which they meet, so a part has several.
_BANDS_TO_A_PART = 4


class Chunk(NamedTuple):
    """One item of `smp.chunks`, as a named tuple."""

    offset: int
    """The index of the first row, which is a multiple of `rows`."""
    values: NDArray[Any]
    """A writable copy of the rows, in C order and native byte order."""


class Chunks(Source[Chunk]):
    """Cuts an array's rows into parts, and a part into chunks."""

    def __init__(self, layout: Layout, rows: int | None) -> None:
        self.length = layout.shape[0]
        self.band_rows = layout.band_rows
        self.rows = rows or max(CHUNK_BYTES // row_bytes(layout.shape, layout.dtype), 1)
        self.batch = 1

    @abstractmethod
    def _content(self, start: int, stop: int) -> Any:
        """What a part holds for `_open`."""

    @abstractmethod
    def _open(self, part: Any) -> AbstractContextManager[Layout]:
        """The part's rows, under their indices in the whole array."""

    def parts(self) -> Iterator[tuple[int, int, Any]]:
        step = self.rows * self.batch
        several_bands = _round_up(_BANDS_TO_A_PART * self.band_rows, step)
        unit = min(math.lcm(step, self.band_rows), several_bands)
        for start, stop in even_ranges(self.length, unit):
            yield start, stop, self._content(start, stop)

    def read(self, part: Any, cursor: int | None) -> Iterator[tuple[list[Chunk], int]]:
        start, stop, _ = part
        rows, start = self.rows, start if cursor is None else cursor
        with self._open(part) as layout:
            fitting = CHUNK_BYTES // (rows * row_bytes(layout.shape, layout.dtype))
            step = rows * max(min(fitting, CHUNK_ITEMS), 1)
            for first, values in _read_in_steps(layout, start, stop, step):
                dtype = _plain(values.dtype)
                chunks = [
                    Chunk(first + at, _copy(values[at : at + rows], dtype))
                    for at in range(0, len(values), rows)
                ]
                yield chunks, first + len(values)

    def size(self, part: Any) -> int:
        return len(range(part[0], part[1], self.rows))

    def _rows_of(self, part: Any, index: int) -> str:
        first = part[0] + index * self.rows
        return f"rows {first} to {min(first + self.rows, part[1]) - 1}"

    def _stored(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def _in_batches(self, batch: int) -> Self:
        source = copy(self)
        source.batch = batch
        return source


class ArrayChunks(Chunks):
    """An array in memory. Each part holds its own rows."""

    def __init__(self, array: NDArray[Any], rows: int | None) -> None:
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(
                f"smp.chunks takes a NumPy array or a path, not a {type(array).__name__}. "
                "Pass np.asarray(...), or the path of the .npy or HDF5 file that holds it."
            )
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError("smp.chunks would lose this array's mask. Pass array.filled(...).")
        try:
            check_rows(array.shape, array.dtype.hasobject)
        except ArrayFault as fault:
            raise ValueError(f"smp.chunks cannot take this array: {fault}") from None
        self.array = np.asarray(array)
        super().__init__(_in_memory(self.array, 0), rows)

    def where(self, part: Any, index: int) -> str:
        return f"{self._rows_of(part, index)} of the array"

    def _content(self, start: int, stop: int) -> NDArray[Any]:
        return self.array[start:stop].view(_plain(self.array.dtype, "|"))

    def _open(self, part: Any) -> AbstractContextManager[Layout]:
        return nullcontext(_in_memory(part[2], part[0]))


class FileChunks(Chunks):
    """An array in a file. Parts hold a `Path`, which follows a run that is copied or moved."""

    def __init__(self, path: str, dataset: str | None, rows: int | None) -> None:
        self.path = path
        self.dataset = dataset
        with self._open_file(Path(path)) as layout:
            super().__init__(layout, rows)

    def where(self, part: Any, index: int) -> str:
        return f"{self._name(part[2])}, {self._rows_of(part, index)}"

    def _stored(self) -> dict[str, Any]:
        return super()._stored() | {"dataset": self.dataset}

    def _inputs(self) -> list[str]:
        return [self.path]

    def _content(self, start: int, stop: int) -> Path:
        return Path(self.path)

    def _open(self, part: Any) -> AbstractContextManager[Layout]:
        return self._open_file(part[2])

    def _name(self, path: Path) -> str:
        return str(path) if self.dataset is None else f"{path}, dataset {self.dataset!r}"

    @contextmanager
    def _open_file(self, path: Path) -> Iterator[Layout]:
        try:
            with _open_by_content(path, self.dataset) as layout:
                yield layout
        except ArrayFault as fault:
            raise BadInput(f"{self._name(path)}: {fault}") from None
        except OSError as error:
            raise BadInput(
                f"{path}: {error.strerror}. Check the path and its permissions; "
                f"a relative one starts at {Path.cwd()}"
            ) from None


def _open_by_content(path: Path, dataset: str | None) -> AbstractContextManager[Layout]:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ArrayFault("it is not a regular file. Name a .npy or HDF5 file.")
    with path.open("rb") as file:
        head = file.read(len(MAGIC_PREFIX))
    if head.startswith(b"PK"):
        raise ArrayFault(
            "it is a .npz or other zip archive, which cannot be read in parts. "
            "Unzip it and name a .npy file in it, or pass np.load(path)[name]."
        )
    if head == MAGIC_PREFIX:
        if dataset is not None:
            raise ArrayFault("a .npy file has no datasets. Drop `dataset`.")
        return open_npy(path)
    from smpdc_mpi.flows.chunks.hdf5 import open_hdf5  # Slow to import.

    return open_hdf5(path, dataset)


def _in_memory(array: NDArray[Any], offset: int) -> Layout:
    return Layout(
        array.shape, array.dtype, lambda start, stop: array[start - offset : stop - offset]
    )


def _read_in_steps(
    layout: Layout, start: int, stop: int, step: int
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield `step` rows at a time, after the first one's index. No band is read twice."""
    held, read_to = np.empty(0), start
    for first in range(start, stop, step):
        end = min(first + step, stop)
        if read_to < end:
            read_from, read_to = read_to, min(_round_up(end, layout.band_rows), stop)
            more = layout.read(read_from, read_to)
            held = np.concatenate([held, more], dtype=more.dtype) if len(held) else more
        yield first, held[: end - first]
        held = held[end - first :]


def _copy(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    copied = np.empty(values.shape, dtype)  # `astype` would keep the metadata of a string dtype.
    copied[...] = values
    return copied


def _plain(dtype: np.dtype[Any], byte_order: Any = "=") -> np.dtype[Any]:
    """The dtype without what h5py or `np.rec` adds to it, which could not be sent."""
    if dtype.names:
        dtype = np.dtype((np.void, dtype))
    plain: np.dtype[Any] = drop_metadata(dtype).newbyteorder(byte_order)
    return plain


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
