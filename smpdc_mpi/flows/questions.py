"""`smp.ask`: a message whose handler's return value goes back to the sender, or to a target.

A question to one flow is an ASK row. One to many is an ALL row that carries a `Question`, and
`runtime/actors/answers.py` gathers its answers.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple, Never, overload
from zlib import crc32

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import BadValue
from smpdc_mpi.flows.identity import new_identity
from smpdc_mpi.flows.own_handlers import OwnHandler
from smpdc_mpi.flows.permit import may_send, refuse_send
from smpdc_mpi.flows.references import Everyone, Reference
from smpdc_mpi.flows.targets import AnyTarget, Target, check_arguments, deliver, only_sends

_EXAMPLE = "smp.ask(X.at(key).handler, *args), or with X.all() or X.over(keys)"
# Only these targets are cached: they are few, and hold nothing that a call could change.
_CACHED = (FunctionType, BuiltinFunctionType)

# Without the second, the `Any` in the type of operator.add would become that of the answer.
type Combine[R] = Callable[[R, R], R] | Callable[[Never, Never], Never]


@dataclass(frozen=True)
class Unanswered:
    """Takes the place of an answer that cannot be given, for `ask` to raise where it waits."""

    text: str


class Question(NamedTuple):
    """What the answers of many flows are gathered for. Rows hold it packed."""

    identity: bytes
    mask: bytes
    """All the slots that are asked."""
    home: int
    """The slot of the asked class with which the answers meet."""
    then: bytes
    combine: bytes | None
    is_awaited: bool


# The type of `X.all()` is that of `X.at(key)`, so only `combine` tells that the answer is no dict.
@overload
def ask[*Ts, R](
    target: Callable[[*Ts], R], *args: *Ts, combine: Combine[R], then: None = None
) -> R: ...
@overload
def ask[*Ts, R](
    target: Callable[[*Ts], R], *args: *Ts, combine: Combine[R], then: Target[R]
) -> None: ...
@overload
def ask[*Ts](
    target: Callable[[*Ts], object], *args: *Ts, combine: None = None, then: None = None
) -> Any: ...
@overload
def ask[*Ts, R](
    target: Callable[[*Ts], R],
    *args: *Ts,
    combine: None = None,
    then: Target[R] | Target[dict[Any, R]],
) -> None: ...
def ask[*Ts](
    target: Callable[[*Ts], Any], *args: *Ts, combine: Any = None, then: Any = None
) -> Any:
    """Send a message, and return the handler's answer in `main`, or pass it to `then` elsewhere.

    From `X.all()` or `X.over(keys)` the answer is a dict by ascending key; mixed keys come as
    `None`, `int`, `str`, `bytes`, tuples. A flow that closes while a question to `all()` waits for
    it gives no answer.

    With `combine` the answer is one value. That is a module-level function, a `functools.partial`
    of one, or a NumPy ufunc. It gets copies, which it may change. The keys 0 to 3 are combined as
    `(0 + 2) + (1 + 3)`. If no flow is there, `main` gets a `LookupError`; with `then`, the run
    fails. Type checkers know the type of a combined answer only, since they cannot tell `X.all()`
    from `X.at(key)`.

    A question keeps its order with the sender's other messages, and waits for its guard. Give
    keyword arguments with `functools.partial`. A handler that returns a value to a plain send
    fails. A flow with rights needs them for the class that it asks and for `then`; the answer needs
    none. A failed flow leaves the question open, and if `combine` raises, the answers are kept. In
    either case the next job goes on with the same question.
    """
    if not may_send() and (then is not None or current.context.live):
        refuse_send()
    to, name, args, kwargs = _message(target, args)
    combine = to._spec.senders.checked_combine(to, combine)
    if then is not None:
        _send(to, name, args, kwargs, combine, False, then)
        return None
    answer = current.context.wait_for(partial(_send, to, name, args, kwargs, combine, True))
    if type(answer) is Unanswered:
        raise LookupError(answer.text)
    return answer


def _message(
    target: Any, args: tuple[Any, ...]
) -> tuple[Reference | Everyone, str, tuple[Any, ...], dict[str, Any]]:
    """The receiver, the handler's name and all its arguments."""
    kwargs: dict[str, Any] = {}
    while type(target) is partial:
        target, args, kwargs = target.func, (*target.args, *args), target.keywords | kwargs
    if type(target) is OwnHandler:
        target = target.target
    if type(target) is MethodType and isinstance(target.__self__, Reference | Everyone):
        return target.__self__, target.__name__, args, kwargs
    hint = " Pass the handler itself, without calling it." if target is None else ""
    raise TypeError(f"Only a flow can be asked, and not {target!r}. Write {_EXAMPLE}.{hint}")


def _send(
    to: Reference | Everyone,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    combine: Callable[..., Any] | None,
    is_awaited: bool,
    then: AnyTarget,
) -> None:
    code, encoded = to._spec.senders.encode(to, name, args, kwargs)
    reply = _encode_function(then, 1)
    if isinstance(to, Reference):
        identity = b"" if only_sends(then) else new_identity()
        argument = (code + rows.ENCODED, encoded, None, identity, reply)
        current.context.post(rows.ASK, to._address, argument, len(encoded) + len(reply))
        return
    folding = None if combine is None else _encode_combine(combine)
    identity = new_identity()
    mask, cells = to._mask_and_cells()
    if not mask:
        if combine is not None:
            raise LookupError(nothing_to_combine(to._spec.name, name))
        deliver(then, {}, identity)
        return
    # Slot 0 begins on the first rank, where `main` is.
    home = 0 if is_awaited else crc32(identity) % to._spec.senders.slot_count
    question = values.pack_rows([*Question(identity, mask, home, reply, folding, is_awaited)])
    to_all = (code, encoded, question, *cells)
    current.context.post(rows.ALL, mask, to_all, rows.weight_bytes(to_all))


def nothing_to_combine(cls: str, handler: str) -> str:
    return (
        f"No flow of {cls} was there to answer {cls}.{handler}, so there is nothing to combine. "
        f"Create the flows first, as {cls}.over(keys) does. "
        "If they are not columns, you can also leave `combine` out to get a dict."
    )


def _encode_combine(combine: Callable[..., Any]) -> bytes:
    """A NumPy ufunc is no function, and is stored by its name in NumPy."""
    np = sys.modules.get("numpy")
    if np and type(combine) is np.ufunc and getattr(np, combine.__name__, None) is combine:
        return values.encode(f"numpy:{combine.__name__}")
    try:
        if only_sends(combine):
            raise BadValue("a handler returns nothing to its caller")
        return _encode_function(combine, 2)
    except BadValue:
        raise BadValue(
            f"Other ranks cannot call {combine!r} to combine answers. Use a module-level function "
            "such as operator.add or max, a functools.partial of one, or a NumPy ufunc."
        ) from None


def _encode_function(function: AnyTarget, arguments: int) -> bytes:
    check_arguments(function, arguments)
    if type(function) not in _CACHED:
        return values.encode(function)
    plans = current.context.plans
    encoded: bytes = plans.get(function) or plans.setdefault(function, values.encode(function))
    return encoded


def question_of(packed: bytes) -> Question:
    return Question(*values.unpack_rows(packed))


def decoded_function(encoded: bytes) -> Any:
    """The `then` or `combine` of a question."""
    plans = current.context.plans
    if (function := plans.get(encoded)) is None:
        function = values.decode(encoded)
        if type(function) is str:
            function = values.resolve(function, values.DecodeMode.JOB)
        if type(function) in _CACHED:
            plans[encoded] = function
    return function


def then_of(code: int, argument: Any) -> Any:
    """Where the answer goes, for a row as `ask` makes it. None for any other row."""
    if code == rows.ASK and type(argument[-1]) is bytes:
        return decoded_function(argument[-1])
    if code == rows.ALL and len(argument) > 2 and argument[2]:
        return decoded_function(question_of(argument[2]).then)
    return None


def check_waiting(row: rows.Row) -> None:
    """Raise if changed code cannot read or call what a stored question or answer names."""
    code, _, argument = row
    if code == rows.ASK and type(argument[-1]) is bytes:
        check_arguments(values.decode(argument[-1]), 1)
    elif code == rows.ALL and len(argument) > 2 and argument[2]:
        _check_question(argument[2])
    elif code == rows.ANSWER:
        weight, total, *rest = argument[2:]
        if total:
            _check_question(rest[0])
        cells = values.unpack_rows(rest[1])[1::2] if weight and total else rest[2:]
        for cell in cells:
            if type(cell) is bytes:
                values.decode(cell)


def _check_question(packed: bytes) -> None:
    question = question_of(packed)
    check_arguments(values.decode(question.then), 1)
    if question.combine and callable(combine := values.decode(question.combine)):
        check_arguments(combine, 2)
