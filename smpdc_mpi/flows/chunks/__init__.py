"""`chunks`: ranges of an array's rows as a source."""

import os
from typing import Any

from numpy.typing import NDArray

from smpdc_mpi.flows.chunks.sources import ArrayChunks, Chunk, FileChunks
from smpdc_mpi.flows.sources import Source, path_arguments, positive

__all__ = ["Chunk", "chunks"]


def chunks(
    array: NDArray[Any] | str | os.PathLike[str],
    /,
    dataset: str | None = None,
    rows: int | None = None,
) -> Source[Chunk]:
    """Return a source of blocks of rows from an array, a `.npy` file or an HDF5 file's `dataset`.

    Each item is an `smp.Chunk` of up to `rows` rows: by default about 1 MiB, and at least one row.
    An array in memory is copied into the run, so pass a large one as a file, of which each rank
    reads only its parts.

    Fortran order and compressed datasets work. Refused are `.npz` files, object dtypes (also HDF5's
    strings of varying length), masked and 0-dimensional arrays, and datasets whose values are in
    other files.
    """
    if rows is not None:
        rows = positive("chunks", "rows", rows)
    if not isinstance(dataset, str | None):
        raise TypeError(
            f"smp.chunks takes a name for `dataset`, not {dataset!r}. "
            "For the size of a chunk, write rows=..."
        )
    if isinstance(array, str | os.PathLike):
        [path] = path_arguments("chunks", [array])
        return FileChunks(path, dataset, rows)
    if dataset is not None:
        raise ValueError("An array has no datasets. Drop `dataset`, or pass an HDF5 file's path.")
    return ArrayChunks(array, rows)
