"""`smp.when`: messages that wait for their flow to be ready."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any


@dataclass(frozen=True, slots=True)
class Guard:
    test: Callable[..., object]
    ignores_arguments: bool
    """Then one test answers for all of a handler's waiting messages."""


def when[F: Callable[..., None]](guard: Callable[..., object]) -> Callable[[F], F]:
    """Hold a message back until `guard(self, *args)` is true."""
    if not callable(guard):
        raise TypeError("smp.when takes a function: @smp.when(lambda self, step: self.ready).")

    def decorate(handler: F) -> F:
        if guard_of(handler):
            raise TypeError(f"{handler.__qualname__} has two guards. Join them with `and`.")
        vars(handler)["_guard"] = Guard(guard, _ignores_arguments(guard))
        return handler

    return decorate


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
