"""Finding the one form that holds all of a column's values unchanged.

Ints become floats beside floats or gaps, if every one of them stays exact. These are stored as
JSON: ints that would not, or that need more than 64 bits; bools beside numbers or gaps; text with a
NUL or a lone surrogate; dicts; sets of anything but ints; and columns of mixed types.
"""

import json
import re
from collections import deque
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import StrEnum, auto
from fractions import Fraction
from functools import cached_property
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any

import numpy as np

from smpdc_mpi.flows.values import to_json

type Dimensions = tuple[int, ...]

# HDF5 and pandas end a text at a NUL, and UTF-8 has no surrogates.
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_STRINGS = {str, np.str_}
_BYTES = {bytes, bytearray, np.bytes_}
_PATHS = {PosixPath, PurePosixPath, PureWindowsPath}
_WRITTEN_AS_TEXT = {date, datetime, time, np.datetime64, Decimal, Fraction, *_PATHS}
_PYTHON_NUMBERS = {bool, int, float, complex}
# HDF5 has 32, and the rows take one.
_MOST_DIMENSIONS = 31


class Form(StrEnum):
    """The form in which a column's values are exported."""

    NUMBER = auto()
    ARRAY = auto()
    """Arrays of one shape."""
    RAGGED = auto()
    """Arrays of several shapes."""
    TEXT = auto()
    BYTES = auto()
    JSON = auto()


def is_plain_text(text: str) -> bool:
    return "\0" not in text if text.isascii() else not _UNWRITABLE.search(text)


def json_text(value: Any) -> str:
    text = json.dumps(to_json(value), ensure_ascii=False)
    return text if is_plain_text(text) else json.dumps(to_json(value))


def in_order(cell: Any) -> Any:
    """A set of ints, such as a node's neighbours, is as good as an array."""
    is_set = type(cell) in (set, frozenset)
    return sorted(cell) if is_set and set(map(type, cell)) <= {int} else cell


class _Numbers:
    """The types and the range of the numbers in scalars, arrays and nested lists."""

    def __init__(self) -> None:
        self._dtypes: set[np.dtype[Any]] = set()
        self._dtypes_of_empty_arrays: set[np.dtype[Any]] = set()
        self._low = self._high = 0

    def add(self, items: Sequence[Any]) -> set[Dimensions | None]:
        """The items' shapes. None stands for an item that is no block of numbers."""
        types = set(map(type, items))
        if not types <= _PYTHON_NUMBERS:
            return set(map(self._add_one, items))
        self._dtypes.update(map(np.dtype, types))
        if int in types:
            whole = [item for item in items if type(item) is int]
            self._cover(min(whole), max(whole))
        return {()} if items else set()

    def _add_one(self, item: Any) -> Dimensions | None:
        if type(item) in _PYTHON_NUMBERS:
            return self.add([item]).pop()
        if isinstance(item, np.ndarray | np.generic) and _is_numeric(item.dtype):
            (self._dtypes if item.size else self._dtypes_of_empty_arrays).add(item.dtype)
            if item.size and item.dtype.kind in "iu":
                self._cover(int(item.min()), int(item.max()))
            return item.shape
        if isinstance(item, list | tuple | deque):
            inner, *others = self.add(item) or {()}
            return None if others or inner is None else (len(item), *inner)
        return None

    def _cover(self, low: int, high: int) -> None:
        self._low, self._high = min(self._low, low), max(self._high, high)

    def dtype(self, needs_nan: bool) -> np.dtype[Any] | None:
        """One that holds every number exactly, if there is one."""
        dtypes = self._dtypes or self._dtypes_of_empty_arrays or {np.dtype(float)}
        kinds = {dtype.kind for dtype in dtypes}
        if kinds & {"b", "V"}:
            return next(iter(dtypes)) if len(dtypes) == 1 and not needs_nan else None
        common = np.result_type(*dtypes)
        if kinds <= {"i", "u"} and not needs_nan:
            for dtype in (common, np.dtype(np.int64), np.dtype(np.uint64)):
                if dtype.kind in "iu" and self._within(np.iinfo(dtype).min, np.iinfo(dtype).max):
                    return dtype
            return None
        common = np.dtype(float) if common.kind in "iu" else common
        exact = 2 ** (np.finfo(common).nmant + 1)
        return common if self._within(-exact, exact) else None

    def _within(self, low: int, high: int) -> bool:
        return low <= self._low and self._high <= high


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return all(_is_numeric(dtype[name].base) for name in dtype.names)
    return dtype.kind in "biufc"


class Column:
    """The types and shapes seen in a column. A gap is a None, or a record without the field."""

    def __init__(self, has_gaps: bool = False) -> None:
        self.has_gaps = has_gaps
        self._types: set[type] = set()
        self._is_plain_text = True
        self._numbers = _Numbers()
        self._is_numeric = True
        self._shapes: set[Dimensions] = set()

    def add(self, cells: list[Any]) -> None:
        types = set(map(type, cells))
        if NoneType in types:
            self.has_gaps = True
            cells = [cell for cell in cells if cell is not None]
        self._types |= types - {NoneType}
        if self._types <= _STRINGS | _PATHS:
            self._is_plain_text &= is_plain_text("".join(map(str, cells)))
        if self._is_numeric:
            self._add_shapes(self._numbers.add(list(map(in_order, cells))))

    def _add_shapes(self, shapes: set[Dimensions | None]) -> None:
        for shape in shapes:
            if shape is None or len(shape) > _MOST_DIMENSIONS:
                self._is_numeric = False
            elif len(self._shapes) < 2 or len(shape) not in map(len, self._shapes):
                self._shapes.add(shape)  # Enough to tell that they differ, and in which ranks.

    @cached_property
    def form(self) -> Form:
        if self._is_numeric and self.dtype is not None:
            if self._shapes <= {()}:
                return Form.NUMBER
            if () not in self._shapes:
                is_even = len(self._shapes) == 1 and not self.has_gaps
                return Form.ARRAY if is_even else Form.RAGGED
        has_text_form = len(self._types) == 1 and self._types <= _WRITTEN_AS_TEXT
        if (self._types <= _STRINGS or has_text_form) and self._is_plain_text:
            return Form.TEXT
        return Form.BYTES if self._types <= _BYTES else Form.JSON

    @cached_property
    def dtype(self) -> np.dtype[Any] | None:
        return self._numbers.dtype(needs_nan=self.has_gaps and self._shapes <= {()})

    @property
    def has_only_numbers(self) -> bool:
        """Even if no one type holds them all."""
        return self._is_numeric and self._shapes <= {()} and np.void not in self._types

    @property
    def shape(self) -> Dimensions:
        """The one that has the most dimensions."""
        return max(self._shapes, key=len, default=())

    @property
    def type_names(self) -> str:
        return " | ".join(sorted(cls.__name__ for cls in self._types) + ["None"] * self.has_gaps)
