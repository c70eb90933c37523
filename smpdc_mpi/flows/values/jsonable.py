"""Values as JSON, for people and other programs. This direction does not keep types."""

import dataclasses
import json
import math
import sys
from base64 import b64encode
from collections import deque
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from smpdc_mpi.flows.values.classes import is_named_tuple, plain_member

# Python will not print, nor read as JSON, an int of more than 4,300 digits.
_MAX_NUMBER_BITS = 14_000


def to_json(value: Any) -> Any:
    """A value as None, bool, int, finite float, str, lists, and dicts whose keys are str.

    Sequences and arrays become lists, and sets sorted ones. Dataclasses and named tuples become
    objects, bytes base64, NaN None, and infinities "Infinity" and "-Infinity". A dict key that is
    no str becomes its JSON text; if two keys then look alike, the dict becomes a list of pairs.
    """
    match value:
        case Enum():
            return plain_member(value)
        case None | bool():
            return value
        case str():
            return str.__str__(value)
        case int():
            return value if value.bit_length() <= _MAX_NUMBER_BITS else str(Decimal(value))
        case float():
            return _number(float(value))
        case bytes() | bytearray():
            return b64encode(value).decode()
        case dict():
            return _object([[to_json(key), to_json(item)] for key, item in value.items()])
        case tuple() if is_named_tuple(type(value)):
            names = value._fields  # type: ignore[attr-defined]
            return {name: to_json(item) for name, item in zip(names, value, strict=True)}
        case list() | tuple() | deque():
            return [to_json(item) for item in value]
        case set() | frozenset():
            return sorted([to_json(item) for item in value], key=_rank)
        case range():
            return to_json({"start": value.start, "stop": value.stop, "step": value.step})
        case complex():
            return {"real": _number(float(value.real)), "imag": _number(float(value.imag))}
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    if dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return {name: to_json(getattr(value, name)) for name in names}
    return _numpy(value) if "numpy" in sys.modules else str(value)


def _number(number: float) -> float | str | None:
    if math.isfinite(number):
        return number
    if math.isnan(number):
        return None
    return "Infinity" if number > 0 else "-Infinity"


def _object(pairs: list[list[Any]]) -> Any:
    result = {key if type(key) is str else _text(key): item for key, item in pairs}
    return result if len(result) == len(pairs) else pairs


def _text(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False)


def _rank(item: Any) -> tuple[int, Any]:
    if type(item) in (int, float):
        return 0, item
    return (1, item) if type(item) is str else (2, _text(item))


def _numpy(value: Any) -> Any:
    import numpy as np

    match value:
        case np.ndarray() if value.dtype.kind in "biu":
            return value.tolist()
        case np.ndarray() if value.dtype.char in "efd":
            return value.tolist() if np.isfinite(value).all() else to_json(value.tolist())
        case np.ndarray():
            return [to_json(item) for item in value] if value.ndim else to_json(value[()])
        case np.datetime64() | np.timedelta64() if np.isnat(value):
            return None
        case np.datetime64():
            return str(value)
        case np.timedelta64():
            # Years and months have no length in seconds, and a bare count has no unit.
            if np.datetime_data(value.dtype)[0] in ("Y", "M", "generic", "as"):
                return str(value)
            return float(value / np.timedelta64(1, "s"))
        case np.void() if value.dtype.names is not None:
            return {name: to_json(value[name]) for name in value.dtype.names}
        case np.floating():
            return _number(float(value))
        case np.complexfloating():
            return to_json(complex(value))
        case np.generic():
            return to_json(value.item())
        case np.random.Generator():
            return to_json(value.bit_generator)
        case np.random.BitGenerator() | np.random.SeedSequence():
            return to_json(value.state)
    return str(value)
