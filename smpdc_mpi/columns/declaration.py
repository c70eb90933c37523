"""The `Columns` base class, and the metaclass that reads its fields."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smpdc_mpi.columns.annotations import Declaration, Kind, check_dtype, declared_by
from smpdc_mpi.columns.batch import Batch
from smpdc_mpi.columns.casting import one_for_each
from smpdc_mpi.columns.references import ColumnSenders
from smpdc_mpi.columns.table import Field
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.flow import Flow, FlowType, annotated_fields, needs_a_default, own_bodies
from smpdc_mpi.flows.guards import guard_of
from smpdc_mpi.flows.spec import Spec

_NOT_FOR_COLUMNS = ("cpus", "max_mailbox", "max_state_bytes")
_OWN_NAMES = frozenset({"over", "random", "_batch"})


@dataclass(eq=False)
class ColumnSpec(Spec):
    """All that a class of columns declares. Its `defaults` are the types of its fields."""

    is_columns: ClassVar[bool] = True
    defaults: dict[str, Field]
    senders: ColumnSenders = field(init=False)

    def __post_init__(self) -> None:
        limits = [name for name in _NOT_FOR_COLUMNS if getattr(self.limits, name) is not None]
        if keywords := limits + ["place"] * bool(self.place):
            raise TypeError(
                f"class {self.name} declares {keywords[0]}=, which a class of columns cannot. "
                "Leave it out, or use smp.Flow."
            )
        for name, handler in self.handlers.items():
            self._check_handler(f"{self.name}.{name}", handler)
            if guard_of(handler):
                raise TypeError(
                    f"{self.name}.{name} has a guard, and a class of columns keeps no mailboxes. "
                    "Choose the flows with a mask in the handler, or use smp.Flow."
                )
        self.senders = ColumnSenders(self)

    def label(self, address: Any) -> str:
        keys = np.ravel(address)[:7].tolist()
        return f"{self.name}.at({reprlib.repr(keys if len(keys) != 1 else keys[0])})"


class _FieldAccess:
    """The descriptor of a field, which is an array with a value for each flow of the batch."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, flows: Columns | None, owner: type) -> Any:
        return self if flows is None else flows._running().get(self._name)

    def __set__(self, flows: Columns, value: object) -> None:
        flows._running().set(self._name, value)


class ColumnsType(FlowType):
    """The metaclass of columns: it turns fields into descriptors."""

    spec_type = ColumnSpec

    @staticmethod
    def read_fields(
        name: str, bases: tuple[type, ...], namespace: dict[str, Any]
    ) -> tuple[dict[str, Any], frozenset[str]]:
        fields: dict[str, Field] = {}
        for base in reversed(bases):
            if "_spec" in vars(base) and not vars(base)["_spec"].is_columns:
                raise TypeError(f"{name} cannot be both smp.Columns and {base.__name__}, a flow.")
            fields |= vars(base)["_spec"].defaults if "_spec" in vars(base) else {}
        for body in own_bodies(bases, namespace):
            annotations = annotated_fields(name, body, fields)
            if taken := sorted(_OWN_NAMES & {*body, *annotations}):
                raise TypeError(f"{name}.{taken[0]} is part of smp.Columns. Use another name.")
            module = sys.modules.get(body.get("__module__", ""))
            for each in [*annotations, *sorted(fields.keys() & body.keys() - annotations.keys())]:
                where = f"{name}.{each}"
                if each in annotations:
                    declared = declared_by(annotations[each], vars(module or sys), where)
                else:
                    kind = Kind.RAGGED if fields[each].default is None else Kind.COLUMN
                    declared = Declaration(kind, fields[each].dtype)
                fields[each] = _field(where, declared, body.get(each))
        return fields, frozenset()

    @staticmethod
    def field_members(fields: Iterable[str]) -> dict[str, Any]:
        return {"__slots__": ()} | {name: _FieldAccess(name) for name in fields}


def _field(where: str, declared: Declaration | None, default: Any) -> Field:
    if declared is None or declared.kind not in (Kind.COLUMN, Kind.RAGGED):
        raise TypeError(
            f"{where} is a field of columns, so it must be a smp.Column[dtype] or a "
            "smp.Ragged[dtype]. For a constant, use ClassVar."
        )
    check_dtype(declared, where)
    if declared.kind is Kind.RAGGED:
        if default is not None and np.size(default):
            raise TypeError(f"{where} is ragged, and so starts empty. Give it no default.")
        return Field(declared.dtype, None)
    if default is None:
        raise needs_a_default(where)
    dtype = declared.dtype
    if not (dtype.shape or dtype.names) and np.ndim(default):
        dtype = np.dtype((dtype, np.shape(default)))
    is_zero = type(default) is int and not default
    where = f"The default of {where}"
    value = np.zeros((), dtype) if is_zero else one_for_each(default, dtype, None, where)
    return Field(dtype, value.tobytes())


class Columns(Flow[Any], metaclass=ColumnsType):
    """The base class of flows whose fields are arrays, and whose handlers get many flows at once.

    Keys are signed 64-bit integers. `X.all()` works as for flows, and `X.over(keys)` is
    `X.at(keys)` without the later repeats of a key. Of the class keywords, `sends_to`, `effects`
    and `max_handler_s` work.

    A field may have any dtype of a fixed size, also `np.bool`, times and structures. A vector can
    also be declared as `Annotated[smp.Column[np.float32], 3] = 0`, or, though not for a type
    checker, as `smp.Column[np.float32, 3]`. A send or an assignment may round a float to a narrower
    one. Operations in place, such as `self.x[mask] = y`, follow NumPy's rules. `smp.Sum` adds up
    only as many values as surely fit a narrow dtype.

    A question needs `combine`, unless it goes to `X.at(key)`. Its batches are the flows whose keys
    are equal modulo the number of slots, sorted by key, so `all()` costs a call for each slot. All
    flows of a question, or of a message to `all()`, get the same arguments. What the handlers of a
    message to `all()` send waits, within `--memory`, until the rank has run them all.

    A batch fails as a whole if none of its flows raises alone, as with a mistake in shapes, and
    after 1,000 halvings on a rank. A question that raises holds back its whole batch.

    A ragged field takes 24 bytes a flow, and room for up to four times its values. Once any flow
    has drawn a random number, each takes 8 more; a task, timer or question counts as a draw. The
    row of a closed flow that has drawn stays, without its lists, so that a later flow with that key
    draws other numbers. Where flows come and go for ever, use their keys again.
    """

    __slots__ = ("_batch",)
    _is_base = True
    _batch: Batch
    if TYPE_CHECKING:
        _spec: ClassVar[ColumnSpec]

    def __init__(self) -> None:
        name = type(self).__name__
        raise TypeError(
            f"{name}() would be no part of a run. Write {name}.at(keys), and test it with "
            "smp.simulate()."
        )

    @classmethod
    def at(cls, keys: ArrayLike | range) -> Self:  # type: ignore[override]
        """Return a reference to one flow or an array of them; a send is a message for each key."""
        raise TypeError("smp.Columns has no flows of its own. Call `at` on a subclass.")

    @property
    def key(self) -> NDArray[np.int64]:
        """The keys of the flows in this batch, whose number is `len(self)`."""
        return self._batch.keys

    def random(self, mask: ArrayLike = True) -> NDArray[np.float64]:
        """Return a random number in [0, 1) for each flow, or for those of a mask.

        It depends only on the run's seed, the class, the key and how many that flow has drawn.
        """
        return self._running().random(mask)

    def close(self, mask: ArrayLike = True) -> None:
        """Drop all flows of this batch, or those of a mask, when the handler returns.

        A later message starts a new flow.
        """
        self._running().close(mask)

    def _running(self) -> Batch:
        if current.actor is not self:
            raise RuntimeError("`self` is a batch of flows only until its handler returns.")
        return self._batch  # type: ignore[no-any-return]

    @property
    def _identity_state(self) -> NoReturn:
        raise TypeError(
            "smp.rng() would depend on which flows are in a batch. In a handler of columns, use "
            "self.random(), which draws a number for each flow."
        )

    def __len__(self) -> int:
        return len(self._batch.rows)

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self._spec.label(self.key)
