"""`smp.submit`: long or risky work, run in a child process on whichever core is free."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, cast

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.arguments import decode_call, mark_pickled, pickled_parameters
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.identity import new_identity
from smpdc_mpi.flows.own_handlers import OwnHandler
from smpdc_mpi.flows.targets import (
    AnyTarget,
    Target,
    check_arguments,
    encode_arguments,
    only_sends,
    unwrap,
)
from smpdc_mpi.hotpath import post_small_task

type Cause = Literal["exception", "signal", "timeout"]

# The cells of a task's or effect's argument.
PLAN, ARGUMENTS, TIMEOUT, RETRIES, DIGEST = range(5)
# One that has failed or stored a checkpoint has more: the tries that it has used, its newest
# checkpoint and that one's number, the seconds that this try had run by then, and the encoded
# report on why it was last parked.
TRIED, CHECKPOINT, CHECKPOINT_NUMBER, SPENT_S, REPORT = range(5, 10)
_LATER_CELLS = None, 0, None, 0, 0.0, None

_CACHED_PLANS = 4096
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass(frozen=True)
class Failure:
    """What `failed` gets after the last try of a task or effect."""

    args: tuple[Any, ...]
    """The arguments that it was given."""
    cause: Cause
    """One of `"exception"`, `"signal"` (its process died) and `"timeout"`.

    `sys.exit` and a result that cannot be stored count as exceptions. A segmentation fault, the
    out-of-memory killer, `kill` and `os._exit` count as signals.
    """
    traceback: str
    """The traceback, as text."""


Failure.__module__ = "smpdc_mpi"  # Stored by its public name, which outlives this file.


class Plan(NamedTuple):
    """The function of a task or effect, and the targets for its result and its failure."""

    fn: Callable[..., Any]
    then: AnyTarget | None
    failed: AnyTarget | None
    then_sends: bool
    """Whether `then` can be called in the task's process, as it runs none of the user's code."""


def submit[*Ts, R](
    fn: Callable[[*Ts], R],
    *args: *Ts,
    then: Target[R] | None = None,
    failed: Target[Failure] | None = None,
    retries: int = 0,
    timeout: float | None = None,
) -> None:
    """Run `fn(*args)` as a task, which may run again after a kill but counts once.

    `fn` is a module-level function or a `functools.partial` of one. `then` gets its result. A
    failed try is followed at once by up to `retries` more, and then `failed` gets an `smp.Failure`.
    `timeout` is the seconds for each try, without time in which the job is suspended. A kill of the
    job costs no try, nor does a signal that a scheduler sends to all of its processes.

    The task process imports the program as it was when the job began, with the working directory,
    environment and Python options of its rank. It keeps your MPI settings and the local rank
    (`MPI_LOCALRANKID`, `OMPI_COMM_WORLD_LOCAL_RANK`, `SLURM_LOCALID`), but `PMI_RANK`,
    `SLURM_PROCID`, `SLURM_NTASKS` and their kin are unset. Globals and the environment carry over
    from task to task until a crash, but each task starts in the job's working directory. A process
    that runs out of memory, descriptors or threads is replaced, which costs a try only if the task
    was its first.

    Workers that `multiprocessing` spawns import the program's file as it is then. A timeout, a
    crash or the end of the rank kills the processes that tasks have started. A daemon that leaves
    both its parent and its process group escapes. So can a child with a process group of its own,
    if it is under 0.1 s old or its task has returned when the crash or `kill -9` comes.

    Output reaches the launcher as whole lines, also what C code prints before a crash; lines over 4
    KiB from several ranks can still mix. At the end of a job, before `finish`, an idle task process
    gets 5 s to run `atexit` and close its files, or 1 s if the job is stopped.
    """
    if retries != 0 or timeout is not None:
        retries, timeout = checked_limits(retries, timeout)
    context = current.context
    try:
        plan, pickles = context.plans[fn, len(args), then, failed]
    except (KeyError, TypeError):
        plan, pickles = encoded_plan(fn, len(args), then, failed)
    if pickles or not post_small_task(plan, args, timeout, retries, new_identity):
        encoded = encode_arguments(fn, args)
        cells = plan, encoded, timeout, retries
        context.post(rows.TASK, new_identity(), cells, len(plan) + len(encoded))


def checked_limits(retries: object, timeout: object) -> tuple[int, float | None]:
    if not isinstance(retries, Integral) or int(retries) < 0:
        raise ValueError(f"`retries` is a count of further tries, not {retries!r}.")
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise ValueError(f"`timeout` is a positive number of seconds or None, not {timeout!r}.")
    return int(retries), None if timeout is None else float(timeout)


def encoded_plan(
    fn: Callable[..., Any], count: int, then: AnyTarget | None, failed: AnyTarget | None
) -> tuple[bytes, bool]:
    """The checked and encoded plan, and whether `fn` has pickled parameters."""
    with suppress(KeyError, TypeError):
        return cast(tuple[bytes, bool], current.context.plans[fn, count, then, failed])
    _check_function(fn)
    check_arguments(fn, count)
    for target in (then, failed):
        if target is not None:
            check_arguments(target, 1)
    # Remembered as it is, `self.handler` would keep its flow alive.
    then, failed = (each.target if type(each) is OwnHandler else each for each in (then, failed))
    known = values.encode((fn, then, failed)), bool(pickled_parameters(unwrap(fn)[0]))
    _remember((fn, count, then, failed), known, (fn, then, failed))
    return known


def _check_function(fn: Callable[..., Any]) -> None:
    if only_sends(fn):
        raise TypeError(
            "A task or effect runs a module-level function. To reach a flow, call its handler."
        )
    function = unwrap(fn)[0]
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _SUSPENDS:
        raise TypeError(
            f"{function.__qualname__} is `async` or a generator, so calling it would run nothing. "
            "Pass a plain function that runs it, with asyncio.run() or list()."
        )


def all_cells(argument: Sequence[Any]) -> list[Any]:
    """A copy of a task's or effect's argument, with the defaults of the cells that it lacks."""
    return [*argument, *_LATER_CELLS[len(argument) - DIGEST :]]


def decoded_plan(encoded: bytes) -> Plan:
    plan: Plan | None = current.context.plans.get(encoded)
    if plan is None:
        fn, then, failed = values.decode(encoded)
        plan = Plan(fn, then, failed, only_sends(then))
        _remember(encoded, plan, plan)
    return plan


def decoded_arguments(arguments: Any) -> tuple[Any, ...]:
    return decode_call(arguments)[0] if type(arguments) is bytes else tuple(arguments)


def storable(fn: AnyTarget, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Decoded arguments in a form that can be sent on, whatever their receiver's annotations."""
    function, given, _ = unwrap(fn)
    return mark_pickled(function, args, {}, given)[0]


def _remember(key: object, value: object, targets: tuple[Any, ...]) -> None:
    if functools.partial not in map(type, targets):  # A partial's arguments can be changed.
        plans = current.context.plans
        if len(plans) >= _CACHED_PLANS:
            plans.clear()
        plans[key] = value
