"""Targets: handlers and functions that can be sent and stored, because they have a name."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.arguments import decode_call, encode_call, mark_pickled, signature_of
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import BadValue, Unreadable
from smpdc_mpi.flows.flow import Flow
from smpdc_mpi.flows.keys import address_of
from smpdc_mpi.flows.own_handlers import OwnHandler
from smpdc_mpi.flows.permit import may_send, refuse_send
from smpdc_mpi.flows.references import Everyone, Reference, Several
from smpdc_mpi.flows.signatures import is_deferred
from smpdc_mpi.flows.spec import label
from smpdc_mpi.flows.values import SCALARS, DecodeMode

if TYPE_CHECKING:
    type Target[*Ts] = Callable[[*Ts], object]
else:

    class Target:
        """`smp.Target[T, ...]` annotates a handler or function that can be sent and called later.

        `self.handler` is a plain call for as long as the handler that looked it up runs, at any
        depth. Sent to another flow, given to a timer or task, or kept and called by a later
        handler, it means `X.at(self.key).handler`. `super().handler` can be called, but not sent if
        the class overrides it.
        """

        def __class_getitem__(cls, parameters):
            return Callable[list(parameters) if type(parameters) is tuple else [parameters], object]


type AnyTarget = Callable[..., object]

_WHAT_IS_A_TARGET = (
    "A target is X.at(key).handler, smp.emit, a module-level function, "
    "or a functools.partial of one."
)
_NOT_TEXT = SCALARS - {str}
_FUNCTIONS = (FunctionType, BuiltinFunctionType, functools._lru_cache_wrapper)


def emit(record: object) -> None:
    """Add a record to the run's results, where it appears once, with the next commit."""
    if not may_send():
        refuse_send()
    if type(record) in _NOT_TEXT or (type(record) is str and len(record) < rows.SHORT_TEXT):
        current.context.post(rows.EMIT, False, record, 0)
    else:
        encoded = values.encode(record)
        current.context.post(rows.EMIT, True, encoded, len(encoded))


emit.__module__ = "smpdc_mpi"  # Stored by its public name, which outlives this file.


def unwrap(target: AnyTarget) -> tuple[Callable[..., Any], int, frozenset[str]]:
    """The function behind a target, how many arguments it has already, and which keywords."""
    if type(target) is functools.partial:
        function, given, keywords = unwrap(target.func)
        return function, given + len(target.args), keywords.union(target.keywords)
    if type(target) is OwnHandler:
        return target.function, 1, frozenset()
    if type(target) is MethodType and isinstance(target.__self__, Reference | Everyone):
        return target.__self__._spec.handlers[target.__name__], 1, frozenset()
    if isinstance(target, _FUNCTIONS):
        return target, 0, frozenset()
    hint = " Pass the handler itself, without calling it." if target is None else ""
    raise BadValue(f"{target!r} is not a target. {_WHAT_IS_A_TARGET}{hint}")


def describe(target: AnyTarget) -> str:
    return unwrap(target)[0].__qualname__


def check_arguments(target: AnyTarget, count: int) -> None:
    """Refuse now a target that could not take `count` more arguments later."""
    function, given, keywords = unwrap(target)
    _check_binding(function, given + count, keywords)


@functools.lru_cache(maxsize=1024)
def _check_binding(function: Callable[..., Any], count: int, keywords: frozenset[str]) -> None:
    if is_deferred(function):
        raise TypeError(
            f"{function.__qualname__} must be a plain function: with `async` or `yield`, calling "
            "it runs nothing. To pass values on, send them or use smp.emit."
        )
    if signature := signature_of(function):
        try:
            signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            raise TypeError(
                f"{function.__qualname__}{signature} cannot take what it would be given: {error}. "
                "Change its parameters, or fill some with functools.partial."
            ) from None


def only_sends(target: AnyTarget) -> bool:
    """Whether calling the target runs none of the user's code."""
    while type(target) is functools.partial:
        target = target.func
    return target is emit or type(target) in (MethodType, OwnHandler)


def encode_arguments(target: AnyTarget, args: tuple[Any, ...]) -> bytes:
    function, given, _ = unwrap(target)
    return encode_call(function, args, {}, given)


def encode_target_call(target: AnyTarget, args: tuple[Any, ...]) -> bytes:
    check_arguments(target, len(args))
    return values.encode((target, encode_arguments(target, args)))


def decode_target_call(encoded: bytes) -> tuple[AnyTarget, tuple[Any, ...]]:
    target, arguments = values.decode(encoded)
    return target, decode_call(arguments)[0]


def deliver(target: AnyTarget, argument: object, identity: bytes) -> None:
    """Call a target from a task or built-in flow. A function runs later, as a message does."""
    if only_sends(target):
        target(argument)
    else:
        encoded = encode_target_call(target, (argument,))
        current.context.post(rows.CALL, identity, encoded, len(encoded))


# How the codec stores all of these. Where a reader lacks the program, they read as their names.


def _split_function(function: Callable[..., Any]) -> tuple[str]:
    try:
        return (values.name_of(function),)
    except BadValue:
        kind = "A lambda" if function.__name__ == "<lambda>" else function.__qualname__
        raise BadValue(
            f"{kind} cannot be sent or stored, as other ranks cannot find it by name. "
            + _WHAT_IS_A_TARGET
        ) from None


def _join_function(parts: tuple[Any, ...], mode: DecodeMode) -> Any:
    return values.resolve(parts[0], mode) or parts[0]


def _join_addressee(parts: tuple[Any, ...], mode: DecodeMode) -> Any:
    name, *key = parts
    if cls := values.resolve(name, mode):
        if not (isinstance(cls, type) and issubclass(cls, Flow)):
            raise _gone(f"the flow class {name}")
        return cast(Reference, cls.at(*key))._canonical() if key else cls.all()
    name = name.rpartition(":")[2]
    return label(name, address_of(*key)) if key else f"{name}.all()"


def _join_several(parts: tuple[Any, ...], mode: DecodeMode) -> Any:
    name, keys = parts
    everyone = _join_addressee((name,), mode)
    if isinstance(everyone, Everyone):
        return everyone._spec.senders.several(keys)
    return f"{name.rpartition(':')[2]}.over({reprlib.repr(keys)})"


def _split_method(method: MethodType) -> tuple[Any, ...]:
    if not isinstance(method.__self__, Reference | Everyone):
        raise BadValue(f"The method {method.__qualname__} is no handler. {_WHAT_IS_A_TARGET}")
    return method.__self__, method.__name__


def _join_method(parts: tuple[Any, ...], mode: DecodeMode) -> Any:
    to, name = parts
    if isinstance(to, Reference | Everyone) and name in to._spec.handlers:
        return getattr(to, name)
    if mode is DecodeMode.JOB:
        raise _gone(f"the handler {to}.{name}")
    return f"{to}.{name}"


def _split_partial(target: functools.partial[Any]) -> tuple[Any, ...]:
    if type(target) is not functools.partial:
        raise BadValue(f"{type(target).__name__} is no plain partial. {_WHAT_IS_A_TARGET}")
    function, given, _ = unwrap(target.func)
    return target.func, *mark_pickled(function, target.args, target.keywords, given)


def _join_partial(parts: tuple[Any, ...], mode: DecodeMode) -> Any:
    function, args, keywords = parts
    if callable(function):
        return functools.partial(function, *args, **keywords)
    given = [function, *map(repr, args), *(f"{key}={each!r}" for key, each in keywords.items())]
    return f"partial({', '.join(given)})"


def _refuse_flow(flow: Flow) -> tuple[Any, ...]:
    name = type(flow).__name__
    raise BadValue(f"A flow stays where it is. Pass a reference instead: {name}.at(self.key).")


def _gone(what: str) -> Exception:
    return Unreadable(f"Stored data names {what}, which the program no longer has.")


for _kind in _FUNCTIONS:
    values.extend("function", _kind, _split_function, _join_function)
values.extend(
    "at",
    Reference,
    lambda to: (values.name_of(to._spec.cls), to.key),
    _join_addressee,
    mutable=False,
)
values.extend("all", Everyone, lambda to: (values.name_of(to._spec.cls),), _join_addressee)
values.extend("over", Several, lambda to: (values.name_of(to._spec.cls), to._keys), _join_several)
values.extend("handler", MethodType, _split_method, _join_method)
values.extend("handler", OwnHandler, lambda own: _split_method(own.target), _join_method)
values.extend("partial", functools.partial, _split_partial, _join_partial)
values.extend("at", Flow, _refuse_flow, _join_addressee)
