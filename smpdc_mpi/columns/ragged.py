"""A ragged array holds a list of values for each flow, all in one array."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smpdc_mpi.columns.casting import Array, bitmap_of, fitted, one_for_each
from smpdc_mpi.hotpath import copy_runs

if TYPE_CHECKING:
    from smpdc_mpi.columns.storage import RaggedColumn

type Counts = NDArray[np.int64]
type Runs = tuple[Array, Counts, Counts]
"""An array, and where in it each flow's values start, and how many they are."""


def starts_of(counts: Counts) -> Counts:
    """Where lists of these lengths start if they lie end to end."""
    return counts.cumsum() - counts


def _read_only[A: Array](array: A) -> A:
    array.flags.writeable = False
    return array


def _selected(array: Counts, which: Any) -> Counts:
    is_mask = isinstance(which, np.ndarray) and which.dtype == bool and which.shape == array.shape
    return array.compress(which) if is_mask else array[which]  # It is twice as quick.


class RaggedArray[T: np.generic]:
    """A list for each flow, of which `lists[i]` gives one and `lists[mask]` some.

    A selection copies only the lists that it has chosen.
    """

    def __init__(self, *runs: Runs, values: Array | None = None) -> None:
        """A flow's list is its values in each of `runs` in turn. They are gathered when read."""
        self._runs = list(runs)
        self._values = values

    @classmethod
    def of(cls, values: Array, counts: Counts) -> RaggedArray[Any]:
        """Make lists of these lengths from values that lie end to end."""
        return cls((values, starts_of(counts), counts), values=values)

    @property
    def counts(self) -> Counts:
        """The length of each list, read-only."""
        return _read_only(sum((counts for _, _, counts in self._runs[1:]), self._runs[0][2].view()))

    @property
    def values(self) -> NDArray[T]:
        """All lists end to end in one array, read-only."""
        if self._values is None:
            first, counts = self._runs[0][0], self.counts
            values, to = np.empty((counts.sum(), *first.shape[1:]), first.dtype), starts_of(counts)
            for source, starts, counts in self._runs:
                copy_runs(source, starts, counts, values, to)
                to += counts
            self._values = _read_only(values)
        return self._values

    def __len__(self) -> int:
        return len(self._runs[0][2])

    @overload
    def __getitem__(self, which: int | np.integer) -> NDArray[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, which: slice | ArrayLike) -> RaggedArray[T]: ...
    def __getitem__(self, which: Any) -> Any:
        """One flow's list, or the lists that a mask, a slice or positions choose."""
        if isinstance(which, int | np.integer):
            return self[[int(which)]].values
        if isinstance(which, tuple) or np.ndim(which) > 1:
            raise IndexError("A ragged array takes one index, for its flows. Write lists[i][j].")
        return RaggedArray(*self._chosen(which))

    def _chosen(self, which: Any) -> list[Runs]:
        chosen = _selected(np.arange(len(self)), which)
        return [(source, starts[chosen], counts[chosen]) for source, starts, counts in self._runs]

    def __iter__(self) -> Iterator[NDArray[T]]:
        return iter(np.split(self.values, self.counts.cumsum())[:-1])

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, counts={self.counts!r})"

    def extend(self, values: ArrayLike | RaggedArray[Any], counts: ArrayLike | None = None) -> None:
        """Append to each list of a field one value, `counts` values, or another's list."""
        raise TypeError("Only a ragged field can be changed, and not an argument or a selection.")

    def clear(self, mask: ArrayLike = True) -> None:
        """Empty all lists of a field, or those of a mask."""
        self.extend([])


class RaggedField(RaggedArray[Any]):
    """A ragged field in a handler. Its changes wait beside the stored lists until that returns."""

    def __init__(self, column: RaggedColumn, rows: NDArray[np.int64], label: str) -> None:
        self._column, self._rows, self._label = column, rows, label
        self._values = None
        self._cleared: NDArray[np.bool] | None = None

    @cached_property
    def _runs(self) -> list[Runs]:  # type: ignore[override]
        return [self._column.runs(self._rows)]

    def __len__(self) -> int:
        return len(self._rows)

    def _chosen(self, which: Any) -> list[Runs]:
        if "_runs" in vars(self):
            return super()._chosen(which)
        return [self._column.runs(np.ascontiguousarray(_selected(self._rows, which)))]

    def store(self) -> None:
        if self._cleared is not None:
            self._column.truncate(self._rows[self._cleared], 0)
        for added in vars(self).get("_runs", [])[1:]:
            self._column.extend(self._rows, added)

    def extend(self, values: ArrayLike | RaggedArray[Any], counts: ArrayLike | None = None) -> None:
        where, dtype = f"{self._label}.extend", self._column.dtype
        if isinstance(values, RaggedArray):
            counts, values = values.counts, values.values
        given = 1 if counts is None else counts
        lengths = one_for_each(given, np.dtype(np.int64), len(self), f"`counts` of {where}")
        lengths = np.array(np.broadcast_to(lengths, len(self)))
        if (lengths < 0).any():
            raise ValueError(f"The `counts` of {where} cannot be negative.")
        array, shape = fitted(values, dtype, where), (int(lengths.sum()), *dtype.shape)
        if array.shape not in (shape, dtype.shape) and (array.size or shape[0]):
            raise ValueError(
                f"{where} has values of the shape {array.shape}, and needs {shape}. Give a value "
                "for each flow, or give `counts`, which says how many each flow gets."
            )
        if shape[0]:
            copy = np.array(np.broadcast_to(array, shape), order="C")
            self._runs.append((copy, starts_of(lengths), lengths))
            self._values = None

    def clear(self, mask: ArrayLike = True) -> None:
        chosen = bitmap_of(mask, len(self), f"{self._label}.clear")
        self._cleared = chosen.copy() if self._cleared is None else self._cleared | chosen
        self._runs = [(it, starts, counts * ~chosen) for it, starts, counts in self._runs]
        self._values = None
