"""A batch is some distinct flows as one call of a handler sees them.

The handler works on copies, which go back into the table only when it has returned. So a handler
that raises is undone without a rollback.
"""

from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smpdc_mpi.columns.casting import Array, Keys, bitmap_of, one_for_each
from smpdc_mpi.columns.index import Positions
from smpdc_mpi.columns.ragged import RaggedArray, RaggedField
from smpdc_mpi.columns.storage import FixedColumn, RaggedColumn
from smpdc_mpi.columns.table import DRAWS, ColumnTable
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.permit import may_send, refuse_send
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.hotpath import draw_uniform


class MustRunAlone(BaseException):
    """A handler needs one flow's identity, as for a task, and its batch has several flows."""


class Batch:
    """The fields of some flows, each gathered when it is first read."""

    def __init__(self, table: ColumnTable, name: str, rows: Positions, keys: Keys | None) -> None:
        self.rows = rows
        self.is_fixed = False
        """Whether the keys alone decide which flows are together, as for a question."""
        self.is_combined = False
        """Whether its messages may have been combined, so that the number of calls varies."""
        self.must_run_alone = False
        self._table, self._name, self._keys = table, name, keys
        self._fields: dict[str, Any] = {}
        self._before: dict[str, Array] = {}
        self._closing: NDArray[np.bool] | None = None

    @cached_property
    def keys(self) -> Keys:
        keys = (self._table.index.keys_of(self.rows) if self._keys is None else self._keys).view()
        keys.flags.writeable = False
        return keys

    def get(self, name: str) -> Any:
        if (field := self._fields.get(name)) is None:
            if isinstance(column := self._table.columns[name], RaggedColumn):
                field = RaggedField(column, self.rows, f"{self._name}.{name}")
            else:
                field = self._gathered(name, column).copy()
            self._fields[name] = field
        return field

    def _gathered(self, name: str, column: FixedColumn) -> Array:
        if name not in self._before:
            self._before[name] = column.get(self.rows)
        return self._before[name]

    def set(self, name: str, value: Any) -> None:
        if value is self._fields.get(name, self):
            return
        column, where = self._table.columns[name], f"{self._name}.{name}"
        if isinstance(column, FixedColumn):
            fitting = one_for_each(value, column.dtype, len(self.rows), where)
            self._fields[name] = field = np.empty(len(self.rows), column.dtype)
            field[...] = fitting
        elif isinstance(value, RaggedArray):
            self._fields[name] = lists = RaggedField(column, self.rows, where)
            lists.clear()
            lists.extend(value)
        else:
            raise TypeError(
                f"{where} is ragged, and takes only another ragged array. "
                f"Use self.{name}.clear() and self.{name}.extend(values, counts)."
            )

    def close(self, mask: Any) -> None:
        chosen = bitmap_of(mask, len(self.rows), "self.close")
        self._closing = chosen.copy() if self._closing is None else self._closing | chosen

    def _draws(self) -> Array:
        if not may_send():
            refuse_send()
        if DRAWS not in self._fields:
            self._fields[DRAWS] = self._gathered(DRAWS, self._table.draws).copy()
        draws: Array = self._fields[DRAWS]
        return draws

    def random(self, mask: Any) -> NDArray[np.float64]:
        if self.is_combined:
            raise TypeError(
                "This handler's messages are combined, so how often it runs for a flow depends on "
                "timing, and so would self.random(). Keep what has come in a field, and draw in "
                f"another handler, as one for {self._name}.all()."
            )
        draws = self._draws()
        chosen: Any = slice(None)
        if mask is not True:
            chosen = np.flatnonzero(bitmap_of(mask, len(self.rows), "self.random"))
        if "keys" in vars(self) or mask is True:
            keys = self.keys[chosen]
        else:
            keys = self._table.index.keys_of(self.rows[chosen])
        numbers = random_numbers(self._name, current.context.seed, keys, draws[chosen])
        draws[chosen] += 1
        return numbers

    def next_identity(self) -> bytes:
        if len(self.rows) > 1 and not self.is_fixed:
            self.must_run_alone = True
            raise MustRunAlone
        draws = self._draws()
        draws[0] += 1
        return _digest(self._name, int(self.keys[0])) + int(draws[0]).to_bytes(6)

    def store(self) -> None:
        """Let the handler's changes count."""
        table, rows = self._table, self.rows
        table.may_be_dirty = True
        for name, field in self._fields.items():
            if isinstance(column := table.columns[name], FixedColumn):
                column.put(rows, self._gathered(name, column), field)
            else:
                field.store()
        self._fields.clear()
        self._before.clear()
        if self._closing is not None and self._closing.any():
            table.close(rows[self._closing])


def random_numbers(name: str, seed: int, keys: Keys, draws: Array) -> NDArray[np.float64]:
    """What `self.random()` gives the flows of a class that have drawn so many before."""
    numbers = np.empty(len(keys))
    draw_uniform(int.from_bytes(_digest(name, seed)[:8]), keys, draws, numbers)
    return numbers


def _digest(name: str, number: int) -> bytes:
    return blake2b(pack_rows([name, number]), digest_size=16).digest()
