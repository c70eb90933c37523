"""`smp.Column`, `Sum`, `Min`, `Max` and `Ragged`, and what an annotation with one declares."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ForwardRef,
    NoReturn,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
)

import numpy as np
from numpy.typing import NDArray

from smpdc_mpi.columns.ragged import RaggedArray


class Kind(StrEnum):
    """The five annotations."""

    COLUMN = "Column"
    SUM = "Sum"
    MIN = "Min"
    MAX = "Max"
    RAGGED = "Ragged"


_NAMES_A_KIND = re.compile(rf"\b({'|'.join(Kind)})\[")
_COMBINED_TYPES = {Kind.SUM: "iufc", Kind.MIN: "biuf", Kind.MAX: "biuf"}


@dataclass(frozen=True)
class Declaration:
    """An annotation such as `smp.Sum[np.int64]`. Its dtype holds the shape of a vector too."""

    kind: Kind
    dtype: np.dtype[Any]

    def __repr__(self) -> str:
        return f"smp.{self.kind}[{self.dtype}]"

    def __or__(self, other: object) -> NoReturn:
        raise _in_a_union(self)

    __ror__ = __or__


def _in_a_union(declared: Declaration) -> TypeError:
    return TypeError(
        f"{declared} cannot be part of a union, since each flow gets a value of that dtype. "
        "To make a parameter optional, give it such a value as its default."
    )


class _Annotation:
    """What one of the five names is at run time."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def __getitem__(self, dtype: Any) -> Declaration:
        try:
            return Declaration(self.kind, np.dtype(dtype))
        except TypeError:
            raise TypeError(
                f"smp.{self.kind} takes a NumPy dtype, such as np.int64, not {dtype!r}."
            ) from None


# A sender may give a scalar or a list where the handler gets an array, which only `Any` allows.
if TYPE_CHECKING:
    type Column[T: np.generic] = NDArray[T] | Any
    """`smp.Column[dtype]` annotates a field or parameter that has one value for each flow."""
    type Sum[T: np.number] = NDArray[T] | Any
    """Like `smp.Column`, for a parameter whose values for one flow may be added up first."""
    type Min[T: np.number | np.bool] = NDArray[T] | Any
    """Like `smp.Sum`, but the least value is kept."""
    type Max[T: np.number | np.bool] = NDArray[T] | Any
    """Like `smp.Sum`, but the greatest value is kept."""
    type Ragged[T: np.generic] = RaggedArray[T] | Any
    """`smp.Ragged[dtype]` annotates a field or parameter that is a `RaggedArray` in a handler."""
else:
    Column, Sum, Min, Max, Ragged = map(_Annotation, Kind)


def declared_by(annotation: object, namespace: dict[str, Any], where: str) -> Declaration | None:
    """What an annotation declares, or None for that of an ordinary value."""
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(text := annotation, str):
        try:
            return declared_by(eval(text, namespace), namespace, where)
        except (NameError, AttributeError, SyntaxError) as error:
            if _NAMES_A_KIND.search(text):
                raise TypeError(
                    f"The annotation of {where} cannot be read: {error}. "
                    "Import what it names at the top of the module."
                ) from None
            return None
    if isinstance(annotation, TypeAliasType):
        return declared_by(annotation.__value__, namespace, where)
    if isinstance(annotation, _Annotation):
        raise TypeError(f"{where} needs a dtype, as in smp.{annotation.kind}[np.int64].")
    if get_origin(annotation) is Annotated:
        inner, size, *_ = get_args(annotation)
        declared = declared_by(inner, namespace, where)
        if declared and isinstance(size, int | tuple):
            return replace(declared, dtype=np.dtype((declared.dtype, size)))
        return declared
    if get_origin(annotation) is Union:
        for member in get_args(annotation):
            if declared := declared_by(member, namespace, where):
                raise _in_a_union(declared)
    return annotation if isinstance(annotation, Declaration) else None


def check_dtype(declared: Declaration, where: str) -> None:
    kind, dtype = declared.kind, declared.dtype
    if dtype.hasobject or not dtype.itemsize or dtype.base.kind == "T" or not dtype.base.isnative:
        raise TypeError(
            f"{where} is {declared}, but a column needs a fixed size and the machine's byte order. "
            f"For text of up to 8 bytes, write Annotated[smp.{kind}[np.bytes_], 8]."
        )
    if dtype.base.kind in "Mm" and np.datetime_data(dtype.base)[0] == "generic":
        raise TypeError(f'{where} is {declared}, but a time needs a unit, as in "{dtype.base}[s]".')
    if kind in _COMBINED_TYPES and dtype.base.kind not in _COMBINED_TYPES[kind]:
        raise TypeError(
            f"{where} is {declared}, but such values cannot be combined. "
            "Use a type of numbers, or smp.Column."
        )
