"""The `Flow` base class, and the metaclass that turns a declaration into slots and senders."""

from __future__ import annotations

import dataclasses
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from smpdc_mpi.flows import cached
from smpdc_mpi.flows.context import current, current_handling
from smpdc_mpi.flows.limits import ClassLimits, declared
from smpdc_mpi.flows.own_handlers import Declared, Inherited, with_mixin_handlers
from smpdc_mpi.flows.permit import may_send, refuse_send
from smpdc_mpi.flows.spec import BUILT_IN, RESERVED, Spec
from smpdc_mpi.flows.state import fill_with_defaults
from smpdc_mpi.flows.values import is_pickled

if TYPE_CHECKING:
    import typing_extensions

    K = typing_extensions.TypeVar("K", default=Any)
else:
    K = TypeVar("K")

defined: weakref.WeakSet[type[Flow]] = weakref.WeakSet()
"""Every flow class of this process."""

_CLASS_VARIABLE = re.compile(r"(\w+\.)?ClassVar\b")


class FlowType(type):
    """The metaclass of flows: it turns fields into slots, and public methods into handlers."""

    _spec: Spec
    spec_type = Spec

    def __new__(
        mcs,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        place: Callable[[Any], int] | None = None,
        **keywords: Any,
    ) -> FlowType:
        parents = [base._spec for base in bases if "_spec" in vars(base)]  # type: ignore[attr-defined]
        if "_is_base" in namespace:
            return super().__new__(mcs, name, bases, namespace)

        _refuse_two_owners(name, parents)
        defaults, pickled = mcs.read_fields(name, bases, namespace)
        inherited = {field for parent in parents for field in parent.defaults}
        body = {key: _member(key, value) for key, value in namespace.items() if key not in defaults}
        body |= mcs.field_members(field for field in defaults if field not in inherited)
        if properties := cached.cached_properties(bases, body | defaults):
            body |= properties
            if not any(hasattr(base, cached.SLOT) for base in bases):
                body["__slots__"] += (cached.SLOT,)  # type: ignore[operator]
        cls = super().__new__(mcs, name, with_mixin_handlers(bases), body)
        if cls.__dictoffset__:  # A mixin without slots would let a stray attribute pass, unstored.
            type.__setattr__(cls, "__setattr__", _set_fields_only)

        spec = mcs.spec_type(
            cls,
            BUILT_IN + name if cls.__module__.startswith(__package__) else name,
            defaults,
            pickled,
            _handlers(cls),
            place or next((parent.place for parent in parents if parent.place), None),
            declared(name, parents[0].limits if parents else ClassLimits(), keywords),
        )
        _adopt(spec)
        defined.add(cls)  # type: ignore[arg-type]
        return cls

    @staticmethod
    def read_fields(
        name: str, bases: tuple[type, ...], namespace: dict[str, Any]
    ) -> tuple[dict[str, Any], frozenset[str]]:
        """The defaults of all fields, inherited ones first, and which of them are pickled."""
        defaults: dict[str, Any] = {}
        pickled: set[str] = set()
        for base in reversed(bases):
            if "_spec" in vars(base):
                defaults |= vars(base)["_spec"].defaults
                pickled |= vars(base)["_spec"].pickled
        for body in own_bodies(bases, namespace):
            module = sys.modules.get(body.get("__module__", ""))
            for field, annotation in annotated_fields(name, body, defaults).items():
                if field not in body and field not in defaults:
                    raise needs_a_default(f"{name}.{field}")
                defaults.setdefault(field)
                if is_pickled(annotation, vars(module) if module else {}):
                    pickled.add(field)
            defaults |= {field: body[field] for field in defaults if field in body}
        return defaults, frozenset(pickled)

    @staticmethod
    def field_members(fields: Iterable[str]) -> dict[str, Any]:
        """What a class needs in its body to hold these fields."""
        return {"__slots__": tuple(fields)}

    def __setattr__(cls, name: str, value: object) -> None:
        if "_spec" in vars(cls) and name in cls._spec.defaults:
            raise AttributeError(
                f"{cls.__name__}.{name} is a field, and each flow has its own. Write self.{name}."
            )
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            super().__setattr__(name, _member(name, value))
            _follow_handlers(cls)

    def __delattr__(cls, name: str) -> None:
        super().__delattr__(name)
        _follow_handlers(cls)


class Flow(Generic[K], metaclass=FlowType):  # noqa: UP046 - a default for K needs Python 3.13
    """The base class of flows: small objects that have a key and a state, and handle messages.

    Annotated fields with defaults are the state, and a mutable default is copied for each flow.
    Public methods are handlers, and may have keyword arguments and defaults. `smp.Flow[int]` tells
    type checkers the type of the key. A run knows a class by its name, so names must differ, and
    the program must import the class's module at its top. A class inherits fields, handlers and
    guards from one flow class and from any number of plain mixins.

    The class keyword `place` is a function from a key to a number; flows are dealt out to the ranks
    by that number. `docs/placement.md` has the keywords `cpus`, `sends_to`, `effects`,
    `max_mailbox`, `max_state_bytes` and `max_handler_s`.

    An attribute without an annotation, here or in a dataclass, is a constant. If it changes, the
    job ends before its next commit; a private one may be loaded once, on first use. A `ClassVar`
    may change, but it belongs to one process and is not stored.

    A `functools.cached_property` also works in `finish` and in a unit test. It is built again after
    a kill, a move or an undone handler, so it must always give the same value: it cannot send, use
    `smp.rng()` or change a field, and a handler cannot assign to it or keep changes in it. A
    handler that changes a field from which it is built deletes it with `del`, which is no error if
    it has not been built.

    What is one object or one piece of memory within a state, or within one message's arguments,
    still is when it is read back: pickled fields with each other and with plain ones, and a view
    with its array. Only a pandas object is stored apart, since it copies on write. A slice that
    overlaps nothing else is stored alone, and a memory map as its content. A state's arrays keep
    their order and read-only flag; a message's arrive writable, but for a read-only view of another
    argument. These are refused: a subclass of a builtin, a value that contains itself (unless the
    whole cycle is pickled), a pickled object that holds its flow, a field with a memory map that
    writes to its file, and overlapping `StringDType` arrays.

    Once a flow has failed, timers alone keep the job going for about three seconds, and are then
    left for the next job. Timers that never leave a rank idle count as work.
    """

    __slots__ = ("_generation", "_identity_state", "_key")
    _is_base = True
    _spec: ClassVar[Spec]
    _key: K

    def __init__(self) -> None:
        """A flow with the default state and no job behind it, for calling handlers in a test."""
        fill_with_defaults(self)

    @property
    def key(self) -> K:
        """The key of this flow: an `int`, `str`, `bytes`, a tuple of those, or `None`."""
        return self._key

    @classmethod
    def at(cls, key: K | None = None) -> Self:
        """Return a reference to the flow with this key; calling a handler on it sends a message."""
        raise TypeError("smp.Flow has no flows of its own. Call `at` on a subclass.")

    @classmethod
    def all(cls) -> Self:
        """Return a reference to every flow of the class that exists when the message is handled.

        A message to it creates no flow, and does not reach subclasses.
        """
        return cls._spec.senders.everyone  # type: ignore[return-value]

    @classmethod
    def over(cls, keys: Iterable[K]) -> Self:
        """Return a reference to the flows with these keys; a message creates the missing ones.

        A `range` takes a few bytes to send and store, unless the class has a `place`.
        """
        return cls._spec.senders.over(keys)  # type: ignore[return-value]

    def close(self) -> None:
        """Drop this flow's state when the handler returns.

        A later message starts a new flow. Messages that still wait go to that one, except those
        sent to `all()`.
        """
        if current.actor is not self:
            raise RuntimeError("Only a flow's own handler can close it. Send it a message.")
        if not may_send():
            refuse_send()
        current_handling().closes = True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in ("_key", *self._spec.defaults)
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self._spec.defaults)
        return f"{type(self).__name__}({', '.join(fields)})"


def _member(name: str, value: object) -> object:
    is_handler = not name.startswith("_") and isinstance(value, FunctionType)
    return Declared(name, value) if is_handler else value  # type: ignore[arg-type]


def _handlers(cls: type) -> dict[str, Callable[..., Any]]:
    members = {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if not (name.startswith("_") or "_is_base" in vars(base) or type(member) is Inherited)
    }
    return {
        name: getattr(cls, name)
        for name, member in members.items()
        if isinstance(member, FunctionType | Declared) and name not in RESERVED
    }


def _adopt(spec: Spec) -> None:
    type.__setattr__(spec.cls, "_spec", spec)
    type.__setattr__(spec.cls, "at", staticmethod(spec.senders.at))


def _follow_handlers(cls: Any) -> None:
    """Rebuild the spec if a class decorator has replaced handlers, so that messages reach them."""
    if (spec := vars(cls).get("_spec")) and (handlers := _handlers(cls)) != spec.handlers:
        _adopt(dataclasses.replace(spec, handlers=handlers))
        for subclass in cls.__subclasses__():
            _follow_handlers(subclass)


def _set_fields_only(flow: Flow, name: str, value: object) -> None:
    if not hasattr(getattr(type(flow), name, None), "__set__"):
        raise AttributeError(f"{type(flow).__name__!r} object has no attribute {name!r}")
    object.__setattr__(flow, name, value)


def own_bodies(bases: tuple[type, ...], namespace: dict[str, Any]) -> list[Any]:
    """The bodies of a new class's mixins, and its own."""
    mixins = (base for base in reversed(bases) if not isinstance(base, FlowType))
    ancestors = (each for base in mixins for each in base.__mro__[::-1] if each not in Flow.__mro__)
    return [*map(vars, ancestors), namespace]


def annotated_fields(name: str, body: Any, inherited: Iterable[str]) -> dict[str, Any]:
    """The annotations of the fields that a body declares, once its names have been checked."""
    annotations = annotations_in(body)
    _refuse_reserved(name, body)
    _refuse_shared(name, body, {*inherited, *annotations})
    return {
        field: annotation
        for field, annotation in annotations.items()
        if not _CLASS_VARIABLE.match(str(getattr(annotation, "__forward_arg__", annotation)))
    }


def needs_a_default(field: str) -> TypeError:
    return TypeError(
        f"{field} needs a default: a flow starts from its defaults when its first message arrives."
    )


def annotations_in(body: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14) and "__annotations__" not in body:
        import annotationlib

        if annotate := annotationlib.get_annotate_from_class_namespace(body):
            return annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    return dict(body.get("__annotations__", {}))


def _refuse_two_owners(name: str, parents: list[Spec]) -> None:
    """Refuse two flow bases that both have fields: Python cannot lay out the slots of both."""
    owners = [parent for parent in parents if parent.defaults]
    fields = {field for owner in owners for field in owner.defaults}
    if owners and not any(owner.defaults.keys() == fields for owner in owners):
        raise TypeError(
            f"{name} inherits fields from two flow classes, {owners[0].name} and {owners[1].name}. "
            "Make one of them a mixin: a plain class, without smp.Flow among its bases."
        )


def _refuse_shared(name: str, body: Any, annotated: set[str]) -> None:
    """Refuse an empty container without an annotation, which is surely meant as a field."""
    for key, value in body.items():
        is_empty = isinstance(value, list | dict | set | deque | bytearray) and not value
        if is_empty and not key.startswith("__") and key not in annotated:
            raise TypeError(
                f"{name}.{key} has no annotation, so it would be shared and never stored. "
                f"Write `{key}: {type(value).__name__} = ...` for a field, or use ClassVar."
            )


def _refuse_reserved(name: str, body: Any) -> None:
    if "__init__" in body:
        raise TypeError(
            f"{name}.__init__ would never run: a flow starts from its fields' defaults. "
            "Set it up in a handler."
        )
    if taken := sorted(RESERVED & {*body, *annotations_in(body)}):
        raise TypeError(f"{name}.{taken[0]} is part of smp.Flow. Give yours another name.")
