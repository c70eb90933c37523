"""`smp.when`: messages that wait for their flow to be ready."""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

from smpdc_mpi.flows.comparisons import arguments_used
from smpdc_mpi.flows.errors import Halt
from smpdc_mpi.flows.generated import compiled

_EXAMPLE = "@smp.when(lambda self, step: self.ready)"
# Not a defaultdict, which grows when it is read.
_SIZED = frozenset({list, set, dict, deque, bytearray})
_STORES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR"})
_WATCHED = """
def test(flow, args, kwargs):{notes}
    try:
        return bool(guard(flow, *args, **kwargs) if kwargs else guard(flow, *args))
    finally:
        pass{checks}
"""
_NOTE = """
    was_{0} = flow.{0}
    size_{0} = len(was_{0}) if type(was_{0}) in SIZED else None"""
_CHECK = """
        if flow.{0} is not was_{0} or size_{0} is not None and size_{0} != len(was_{0}):
            raise Changed(handler, "the field {0}")"""


@dataclass(frozen=True, slots=True)
class Guard:
    """The test that `smp.when` puts on a handler, and what its bytecode shows about it."""

    test: Callable[..., object]
    ignores_arguments: bool
    """If so, one test answers for all of a handler's waiting messages."""
    stores: bool
    """Whether it assigns to an attribute or item, which may lie deep in its flow's state."""


class ChangedByGuard(Halt):
    """A guard has changed its flow. No copy can undo that, so the job ends without a commit."""

    def __init__(self, handler: str, what: str) -> None:
        super().__init__(
            f"The guard of {handler} changed {what}. A guard is tested any number of times, so it "
            "may only read. Make the change in a handler, and run with --accept-changes."
        )


_WATCHED_NAMES = {"SIZED": _SIZED, "Changed": ChangedByGuard}


@dataclass(frozen=True, slots=True)
class _Decorator:
    """The decorator that `smp.when` returns, which attaches a guard to a handler."""

    guard: Guard

    def __call__[F: Callable[..., object]](self, handler: F) -> F:
        if guard_of(handler):
            raise TypeError(f"{handler.__qualname__} has two guards. Join them with `and`.")
        if handler.__name__.startswith("_"):
            raise TypeError(
                f"{handler.__qualname__} is a helper, and only a message can wait. "
                "Put the guard on a handler: a method without a leading underscore."
            )
        vars(handler)["_guard"] = self.guard
        return handler

    def __set_name__(self, owner: type, name: str) -> NoReturn:
        raise TypeError(f"@smp.when on {owner.__name__}.{name} lacks its guard: {_EXAMPLE}.")


def when[F: Callable[..., object]](guard: Callable[..., object]) -> Callable[[F], F]:
    """Decorate a handler, so that its messages wait until `guard(self, *args)` is true.

    The guard gets the handler's arguments, with defaults filled in. A send in it raises, and
    setting a field or resizing a container ends the job.

    Waiting is cheap behind a guard that uses no argument, or that uses one and only compares it, as
    in `self.ready and self.low <= step < self.high`. Both sides must be built-in numbers, text,
    bytes or tuples of these. What stands to the left of the argument must be computed from fields,
    globals and constants, with operators and `len`. To compare two values, send them as one tuple.
    Any other guard is tested for each waiting message whenever the flow has run.
    """
    if not callable(guard):
        raise TypeError(f"smp.when takes a function: {_EXAMPLE}.")
    return _Decorator(Guard(guard, arguments_used(guard) == set(), _stores(guard)))


def guard_of(handler: Callable[..., Any]) -> Guard | None:
    return getattr(handler, "_guard", None)


def hides_a_guard(function: Callable[..., Any]) -> bool:
    """Whether a decorator has wrapped a guarded function, and not passed its guard on."""
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is still empty.
            if isinstance(inner := cell.cell_contents, FunctionType) and guard_of(inner):
                return not guard_of(function)
    return False


def watched(guard: Guard, handler: str, fields: Collection[str]) -> Callable[..., bool]:
    """The guard as `test(flow, args, kwargs)`, which notices a field that it set or resized."""
    source = _WATCHED.format(
        notes="".join(_NOTE.format(field) for field in fields),
        checks="".join(_CHECK.format(field) for field in fields),
    )
    scope: dict[str, Any] = {"guard": guard.test, "handler": handler, **_WATCHED_NAMES}
    exec(compiled(source), scope)
    test: Callable[..., bool] = scope["test"]
    return test


def _stores(guard: Callable[..., object]) -> bool:
    return isinstance(guard, FunctionType) and any(
        instruction.opname in _STORES for instruction in dis.get_instructions(guard)
    )
