"""Messages to one handler of a class of columns: as arrays, and as the cells of a row.

A COLUMNS row's argument is `[layout, shared, keys, *values]`. The layout names the parameters that
have a value for each key, with their dtypes. `shared` has the other arguments, encoded. The rest
are the bytes of arrays, and a value that stands for all keys is in a list of its own.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from smpdc_mpi.columns.annotations import Declaration, Kind, check_dtype, declared_by
from smpdc_mpi.columns.casting import Array, Keys, one_for_each
from smpdc_mpi.columns.ragged import RaggedArray
from smpdc_mpi.flows.arguments import decode_call, encode_call
from smpdc_mpi.flows.rows import KEY_BYTES
from smpdc_mpi.flows.signatures import read_signature

NO_KEYS = np.empty(0, np.int64)
_ROW_BYTES = 2 << 20


class Messages(NamedTuple):
    """Some messages, in order. Once a ragged parameter's are combined, it has a list for a key."""

    keys: Keys
    values: dict[str, Any]
    shared: bytes

    @property
    def has_keys(self) -> bool:
        """Those of a message to all are looked up only if the handler reads them."""
        return bool(len(self.keys))

    def chosen(self, which: slice | Array) -> Messages:
        values = {name: each[which] for name, each in self.values.items()}
        return Messages(self.keys[which], values, self.shared)


class Parameters:
    """The parameters of one handler. It checks their arguments, and turns them into cells."""

    def __init__(self, label: str, handler: Callable[..., Any]) -> None:
        self.label, self._handler = label, handler
        parameters = list(read_signature(handler).parameters.values())[1:]
        namespace = getattr(inspect.unwrap(handler), "__globals__", {})
        self._names = [each.name for each in parameters]
        self._defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        self.per_key: dict[str, Declaration] = {}
        for each in parameters:
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(
                    f"{label} is a handler of columns, so each of its parameters needs a name that "
                    "a caller could use. Write it without `*args`, `**kwargs` and `/`."
                )
            where = f"The parameter {each.name} of {label}"
            if declared := declared_by(each.annotation, namespace, where):
                check_dtype(declared, where)
                self.per_key[each.name] = declared
        self.layout = ", ".join(f"{name}: {each.dtype}" for name, each in self.per_key.items())
        kinds = {each.kind for each in self.per_key.values()}
        self.combines = bool(kinds) and Kind.COLUMN not in kinds
        """Whether a flow's messages can be made into one."""
        self.reduces = self.combines and Kind.RAGGED not in kinds
        """Whether that one is no larger than each of them."""
        self._fitted = lru_cache(maxsize=64, typed=True)(self._fit)

    def bound(
        self, args: Sequence[Any], kwargs: dict[str, Any], count: int | None
    ) -> tuple[dict[str, Array], bytes]:
        """The arrays for `count` keys, and the other arguments encoded."""
        given = dict(zip(self._names, args, strict=False)) | kwargs
        arrays = {}
        for name in self.per_key:
            value = given.pop(name) if name in given else self._defaults[name]
            is_int = type(value) is int
            arrays[name] = (
                self._fitted(name, value, None) if is_int else self._fit(name, value, count)
            )
        return arrays, encode_call(self._handler, (), given, skip=1) if given else b""

    def _fit(self, name: str, value: Any, count: int | None) -> Array:
        where = f"The argument {name} of {self.label}"
        declared = self.per_key[name]
        try:
            return one_for_each(value, declared.dtype, count, where)
        except (TypeError, ValueError) as error:
            if declared.kind is Kind.RAGGED and "shape" in str(error):
                error.add_note(
                    "To send lists, write X.at(np.repeat(keys, counts)).handler(values)."
                )
            elif "has the shape" in str(error) and not declared.dtype.shape:
                shape = np.shape(value)
                if len(shape) == 2 and shape[0] == count:
                    vector = f"Annotated[smp.{declared.kind}[...], {shape[1]}]"
                    error.add_note(f"To send vectors, annotate {name} as {vector}.")
            raise

    def for_each(
        self, keys: Keys, arrays: dict[str, Array], shared: bytes, count: int = 0
    ) -> Messages:
        """Messages in which a value that stands for all is repeated, at no cost in memory."""
        values = {
            name: _repeated(arrays[name], (len(keys) or count, *declared.dtype.shape))
            for name, declared in self.per_key.items()
        }
        return Messages(keys, values, shared)

    def arguments(self, messages: Messages, whole: bool = False) -> Iterator[tuple[Any, ...]]:
        """The arguments of one `whole` row, or of small ones, with arrays in the place of bytes."""
        if ragged := [it for it in messages.values.values() if isinstance(it, RaggedArray)]:
            messages = _uncombined(messages, ragged[0].counts, self.per_key)
        sizes = [it[:1].nbytes for it in messages.values.values() if it.strides[0]]
        step = len(messages.keys) if whole else max(_ROW_BYTES // (KEY_BYTES + sum(sizes)), 1)
        for start in range(0, len(messages.keys), step):
            keys, values, shared = (
                messages
                if step >= len(messages.keys)
                else messages.chosen(slice(start, start + step))
            )
            cells = (
                _as_bytes(each) if each.strides[0] else [each[:1].tobytes()]
                for each in values.values()
            )
            yield self.layout, shared, np.ascontiguousarray(keys), *cells

    def joined(self, arguments: Sequence[Sequence[Any]]) -> Messages:
        """The messages of rows whose shared arguments are the same."""
        _, shared, *first = arguments[0]
        keys = np.frombuffer(b"".join([each[2] for each in arguments]), np.int64)
        arrays = {}
        for place, (name, declared) in enumerate(self.per_key.items(), 3):
            cell = first[place - 2]
            if type(cell) is list and all(each[place] == cell for each in arguments):
                data = cell[0]
            else:
                data = b"".join([_spread(each[place], len(each[2])) for each in arguments])
            arrays[name] = np.frombuffer(data, declared.dtype)
        return self.for_each(keys, arrays, shared)

    def check_row(self, argument: Sequence[Any]) -> None:
        """Raise TypeError if a row was stored for other parameters than these."""
        if argument[0] != self.layout:
            raise TypeError(f"{self.label} had the columns ({argument[0]}), not ({self.layout}).")
        shared = decode_call(argument[1])[1] if argument[1] else {}
        try:
            read_signature(self._handler).bind(None, **shared, **self.per_key)
        except TypeError as error:
            raise TypeError(f"{self.label}: {error}.") from None

    def keywords(self, messages: Messages) -> dict[str, Any]:
        """What the handler is called with, all its own."""
        keywords = decode_call(messages.shared)[1] if messages.shared else {}
        for name, value in messages.values.items():
            if isinstance(value, RaggedArray):
                keywords[name] = value[:]
            elif self.per_key[name].kind is Kind.RAGGED:
                keywords[name] = RaggedArray.of(np.array(value), np.ones(len(value), np.int64))
            else:
                keywords[name] = np.array(value)
        return keywords


def _repeated(array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape == shape:
        return array
    if len(shape) > 1:
        return np.broadcast_to(array, shape)
    return np.ndarray(shape, array.dtype, array.tobytes(), strides=(0,))  # Five times as quick.


def _as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _spread(cell: bytes | list[bytes], keys_bytes: int) -> bytes:
    return cell[0] * (keys_bytes // KEY_BYTES) if isinstance(cell, list) else cell


def _uncombined(messages: Messages, counts: Keys, per_key: dict[str, Declaration]) -> Messages:
    """Messages with one value of each list, which combine to these again."""
    values = {}
    for name, each in messages.values.items():
        if isinstance(each, RaggedArray):
            values[name] = each.values
        else:
            values[name] = np.repeat(each, counts, axis=0)
            if per_key[name].kind is Kind.SUM:
                values[name][:] = 0
                values[name][counts.cumsum() - 1] = each
    return Messages(np.repeat(messages.keys, counts), values, messages.shared)
