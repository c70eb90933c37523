"""A commit as tables: one for each flow class, and one for the results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from smpdc_mpi.columns.ragged import RaggedArray
from smpdc_mpi.columns.schema import fields_of
from smpdc_mpi.columns.table import Field
from smpdc_mpi.core.records import ClassSchema, Commit
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.keys import key_of
from smpdc_mpi.flows.spec import BUILT_IN
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.store import logs
from smpdc_mpi.store.disk import Disk
from smpdc_mpi.store.errors import Missing
from smpdc_mpi.store.reader.columns import Arrays, StoredColumns
from smpdc_mpi.store.reader.export.columns import Column, is_plain_text
from smpdc_mpi.store.reader.run import Run, plain_fields, records_in

type Batches = Callable[[], Iterator[list[dict[str, Any]]]]
"""Reads a table's rows from the beginning, a few at a time."""

KEY = "key"
RESULTS = "results"
_WHOLE = "value"
# Beyond this, the records' keys are data rather than names.
_MOST_COLUMNS = 1000
_ROWS_AT_ONCE = 4096


class MovedOn(Exception):
    """A live job has deleted part of the commit that was being read."""


class _TooWide(Exception):
    """The results have too many distinct keys to give each a column."""


class Table:
    """One flow class or the results, as typed columns and a way to read the rows."""

    def __init__(self, name: str, batches: Batches, fields: list[str] | None = None) -> None:
        """Reads all rows to learn the columns' types and, without `fields`, their names."""
        self.name = name
        self.batches = batches
        self.has_keys = fields is not None
        self.columns = {field: Column() for field in ([] if fields is None else [KEY, *fields])}
        self.length = 0
        for rows in batches():
            if fields is None:
                self._widen(rows)
            for field, column in self.columns.items():
                column.add([row.get(field) for row in rows])
            self.length += len(rows)

    def _widen(self, rows: list[dict[str, Any]]) -> None:
        for field in (field for row in rows for field in row if field not in self.columns):
            if len(self.columns) == _MOST_COLUMNS:
                raise _TooWide
            self.columns[field] = Column(has_gaps=self.length > 0)


class ArrayTable(Table):
    """A class of columns. It becomes rows only for a format that has no arrays."""

    def __init__(
        self, schema: ClassSchema, parts: Callable[[], Iterator[Arrays]], length: int
    ) -> None:
        self.name, self.has_keys, self.length = schema.name, True, length
        self.fields = {KEY: Field(np.dtype(np.int64), b""), **fields_of(schema)}
        self.parts, self.batches = parts, self._rows

    @cached_property
    def columns(self) -> dict[str, Column]:  # type: ignore[override]
        return Table(self.name, self.batches, list(self.fields)[1:]).columns

    def _rows(self) -> Iterator[list[dict[str, Any]]]:
        for arrays in self.parts():
            for start in range(0, len(arrays[KEY]), _ROWS_AT_ONCE):
                cells = (_cells(each[start : start + _ROWS_AT_ONCE]) for each in arrays.values())
                yield [dict(zip(arrays, row, strict=True)) for row in zip(*cells, strict=True)]


def _cells(array: Any) -> list[Any]:
    is_plain = not isinstance(array, RaggedArray) and array.ndim == 1 and array.dtype.kind in "biuf"
    return array.tolist() if is_plain else list(array)


@dataclass(frozen=True)
class Contents:
    """The tables to export, and the commit that they come from."""

    commit: Commit
    tables: list[Table]
    is_selection: bool
    """One table was asked for, so its rows need not name it."""


class Reader(Run):
    """A run that keeps to the commit that it opened, and caches no states."""

    def __init__(self, disk: Disk) -> None:
        super().__init__(disk, DecodeMode.PLAIN)

    def contents(self, only: str | None) -> Contents:
        classes = enumerate(self._origin.schema.classes)
        schemas = {cls: schema for cls, schema in classes if not schema.name.startswith(BUILT_IN)}
        names = [*(schema.name for schema in schemas.values()), RESULTS]
        if only not in (None, *names):
            raise Refused(f"{self._disk.label} has no table {only}. It has: {', '.join(names)}.")
        tables = [
            self._table(cls, schema)
            for cls, schema in schemas.items()
            if only in (None, schema.name)
        ]
        if only in (None, RESULTS):
            try:
                tables.append(Table(RESULTS, self._guarded(partial(self._results, _spread))))
            except _TooWide:
                tables.append(Table(RESULTS, self._guarded(partial(self._results, _unspread))))
        return Contents(self._snapshot.commit, tables, only is not None)

    def _table(self, cls: int, schema: ClassSchema) -> Table:
        if schema.columns is None:
            states = self._guarded(partial(self._states, cls, schema))
            return Table(schema.name, states, schema.fields)
        with self._keeping_to_the_commit():
            stored = StoredColumns(self._snapshot, self._origin, cls)
            return ArrayTable(schema, self._guarded(stored.in_parts), stored.count())

    @contextmanager
    def _keeping_to_the_commit(self) -> Iterator[None]:
        try:
            yield
        except Missing as loss:
            self._catch_up(loss, self._snapshot)
            raise MovedOn from None

    def _guarded[T](self, batches: Callable[[], Iterator[T]]) -> Callable[[], Iterator[T]]:
        def guarded() -> Iterator[T]:
            with self._keeping_to_the_commit():
                yield from filter(None, batches())

        return guarded

    def _states(self, cls: int, schema: ClassSchema) -> Iterator[list[dict[str, Any]]]:
        for slot in self._snapshot.blocks(cls):
            rows = self._snapshot.rows(cls, slot).items()
            yield [{KEY: key_of(address)} | plain_fields(schema, row) for address, row in rows]

    def _results(self, as_row: Callable[[Any], dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
        for _, data in self._snapshot.frames(logs.RESULTS):
            yield list(map(as_row, records_in(data, DecodeMode.PLAIN)))


def _spread(record: Any) -> dict[str, Any]:
    """Dataclasses and named tuples have been read as dicts."""
    if type(record) is tuple and record:
        return {str(position): item for position, item in enumerate(record)}
    if type(record) is dict and record and all(map(_is_name, record)):
        return record
    return _unspread(record)


def _unspread(record: Any) -> dict[str, Any]:
    return {_WHOLE: record}


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key != "" and is_plain_text(key)
