"""`smp.when`: messages that wait for their flow to be ready."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

_EXAMPLE = "@smp.when(lambda self, step: self.ready)"


@dataclass(frozen=True, slots=True)
class Guard:
    test: Callable[..., object]
    ignores_arguments: bool
    """Then one test answers for all of a handler's waiting messages."""


@dataclass(frozen=True, slots=True)
class _Decorator:
    guard: Guard

    def __call__[F: Callable[..., None]](self, handler: F) -> F:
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


def when[F: Callable[..., None]](guard: Callable[..., object]) -> Callable[[F], F]:
    """Hold a message back until `guard(self, *args)` is true."""
    if not callable(guard):
        raise TypeError(f"smp.when takes a function: {_EXAMPLE}.")
    return _Decorator(Guard(guard, _ignores_arguments(guard)))


def guard_of(handler: Callable[..., Any]) -> Guard | None:
    return getattr(handler, "_guard", None)


def _ignores_arguments(guard: Callable[..., object]) -> bool:
    if not isinstance(guard, FunctionType):
        return False
    found = inspect.getargs(guard.__code__)
    if not found.args or "locals" in guard.__code__.co_names:
        return False
    arguments = {*found.args[1:], found.varargs, found.varkw} - {None}
    return arguments.isdisjoint(
        name
        for instruction in dis.get_instructions(guard)
        if instruction.opcode in dis.haslocal or instruction.opcode in dis.hasfree
        for name in (
            instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
        )
    )
