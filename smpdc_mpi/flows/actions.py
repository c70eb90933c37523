"""`smp.after`, `smp.when_idle`, `smp.feed` and `smp.args`: requests that are not messages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from numbers import Integral
from typing import Any, overload

from smpdc_mpi.flows import part_rows, rows, values
from smpdc_mpi.flows.arguments import Pickle, mark_pickled
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import BadValue, Unreadable
from smpdc_mpi.flows.identity import new_identity
from smpdc_mpi.flows.inputs import declare
from smpdc_mpi.flows.permit import may_send, refuse_send
from smpdc_mpi.flows.sources import Source, as_source
from smpdc_mpi.flows.targets import (
    AnyTarget,
    Target,
    check_arguments,
    encode_target_call,
    only_sends,
    unwrap,
)
from smpdc_mpi.flows.tasks import submit
from smpdc_mpi.flows.values import DecodeMode


def args() -> Any:
    """Return the arguments of `start` or `main`, as attributes that any function can read.

    Changing one is an error.
    """
    if current.context.arguments is None:
        raise RuntimeError(
            "smp.args() is known once the job has started. "
            "Call it inside a function, not at a module's top level."
        )
    current.context.arguments_were_read = True
    return current.context.arguments


def after[*Ts](seconds: float, target: Target[*Ts], *args: *Ts) -> None:
    """Call `target(*args)` once `seconds` have passed, whether or not a job ran meanwhile.

    The run is not finished while a timer waits.
    """
    if not may_send():
        refuse_send()
    if callable(seconds):
        raise TypeError("The seconds come first: smp.after(seconds, target, *args).")
    if isinstance(seconds, timedelta):
        raise TypeError("smp.after takes a number of seconds. Use the delay's .total_seconds().")
    if not math.isfinite(seconds):
        raise ValueError(f"smp.after needs a finite number of seconds, not {seconds}.")
    encoded = encode_target_call(target, args)
    due_s = current.context.now_s() + float(seconds)
    current.context.post(rows.TIMER, due_s, (_identity_for(target), encoded), len(encoded))


def when_idle[*Ts](target: Target[*Ts], *args: *Ts) -> None:
    """Call `target(*args)` once no message, task, effect or source is left anywhere.

    Guarded messages and timers that are not yet due do not hold it up; a failure does. All that are
    registered fire together. In a script they fire only while `main` waits in `smp.ask` or
    `smp.wait`, or has returned.
    """
    if not may_send():
        refuse_send()
    encoded = encode_target_call(target, args)
    current.context.post(rows.IDLE, _identity_for(target), encoded, len(encoded))


@overload
def feed[T](source: Source[T] | Sequence[T], fn: Target[T], batch: None = None) -> None: ...
@overload
def feed[T](source: Source[T] | Sequence[T], fn: Target[list[T]], batch: int) -> None: ...
def feed(source: Any, fn: AnyTarget, batch: int | None = None) -> None:
    """Call `fn` for each item of a source, or each list of up to `batch` items, on all ranks.

    It works in handlers and tasks too.
    """
    if not may_send():
        refuse_send()
    if isinstance(batch, Integral) and not isinstance(batch, bool):
        batch = int(batch)
    if batch is not None and not (type(batch) is int and batch > 0):
        raise ValueError(f"smp.feed takes a positive integer for `batch`, not {batch!r}.")
    if callable(source) and not callable(fn):
        raise TypeError("The source comes first: smp.feed(source, fn).")
    check_arguments(fn, 1)
    if isinstance(source, list | tuple) and _takes_a_pickle(fn):
        source = [Pickle(item) for item in source]
    source = as_source(source, batch)
    plan = values.encode((source, fn, batch))
    for path in source._inputs():
        declare(path)
    _post_parts(source, plan, *source._parts_at_once())


def cut_and_feed(plan: bytes, rest: Any) -> None:
    """The task that cuts the next parts off a source, while those before are being read."""
    source: Source[Any] = values.decode(plan)[0]
    _post_parts(source, plan, *source._next_parts(rest))


def plan_being_cut(target: AnyTarget) -> bytes | None:
    """The plan of a `feed`, if the target is the task that cuts its source."""
    return target.args[0] if type(target) is partial and target.func is cut_and_feed else None


def _post_parts(
    source: Source[Any], plan: bytes, parts: Iterable[Any], rests: Sequence[Any]
) -> None:
    def row_of(part: Any) -> rows.Row:
        argument = (plan, values.encode_items(part), source.size(part), None, 0, 0, None)
        return rows.PART, new_identity(), argument

    for row in part_rows.joined(map(row_of, parts)):
        current.context.post(*row, rows.weight_bytes(row[2]))
    for rest in rests:
        submit(partial(cut_and_feed, plan), rest)


def _takes_a_pickle(target: AnyTarget) -> bool:
    function, given, _ = unwrap(target)
    return type(mark_pickled(function, (None,), {}, given)[0][0]) is Pickle


def _identity_for(target: AnyTarget) -> bytes:
    return b"" if only_sends(target) else new_identity()


def _split_source(source: Source[Any]) -> tuple[Any, ...]:
    if any(vars(base).get("__slots__") for base in type(source).__mro__):
        raise BadValue(f"The source {type(source).__name__} must keep its attributes, not slots.")
    return values.name_of(type(source)), source._stored()


def _join_source(parts: tuple[Any, ...], mode: DecodeMode) -> Any:
    name, attributes = parts
    cls = values.resolve(name, mode)
    if cls is None:
        return name
    if not (isinstance(cls, type) and issubclass(cls, Source)):
        raise Unreadable(f"Stored data names the source {name}, which is no longer one.")
    source = cls.__new__(cls)
    vars(source).update(attributes)
    return source


values.extend("source", Source, _split_source, _join_source)
