"""`smp.submit`: long or risky work, run in a child process on whichever core is free."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.chance import new_identity
from smpdc_mpi.flows.context import here
from smpdc_mpi.flows.freezing import pickled_parameters, thaw
from smpdc_mpi.flows.targets import (
    AnyTarget,
    Target,
    check_arguments,
    freeze_arguments,
    only_sends,
    unwrap,
)

type Cause = Literal["exception", "signal", "timeout"]

# The cells of a task's or effect's argument.
PLAN, ARGUMENTS, TIMEOUT, RETRIES, DIGEST = range(5)

_CACHED_PLANS = 4096
_SMALL = frozenset({int, float, bool, type(None)})


@dataclass(frozen=True)
class Failure:
    """Why the last try of a task or effect failed."""

    args: tuple[Any, ...]
    cause: Cause
    traceback: str


Failure.__module__ = "smpdc_mpi"  # Stored by its public name, which outlives this file.


class Plan(NamedTuple):
    fn: Callable[..., Any]
    then: AnyTarget | None
    failed: AnyTarget | None


def submit[*Ts, R](
    fn: Callable[[*Ts], R],
    *args: *Ts,
    then: Target[R] | None = None,
    failed: Target[Failure] | None = None,
    retries: int = 0,
    timeout: float | None = None,
) -> None:
    """Run `fn(*args)` as a task. It may run again after a kill, but it counts once."""
    if retries or timeout is not None:
        retries, timeout = checked_limits(retries, timeout)
    plan, pickles = frozen_plan(fn, len(args), then, failed)
    size_bytes = len(plan)
    arguments: Any = args
    if pickles or not _SMALL.issuperset(map(type, args)):
        arguments = freeze_arguments(fn, args)
        size_bytes += len(arguments)
    here.scene.post(rows.TASK, new_identity(), (plan, arguments, timeout, retries), size_bytes)


def checked_limits(retries: int, timeout: float | None) -> tuple[int, float | None]:
    if int(retries) != retries or retries < 0:
        raise ValueError(f"`retries` is a count of further tries, not {retries!r}.")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"`timeout` is a positive number of seconds or None, not {timeout!r}.")
    return int(retries), None if timeout is None else float(timeout)


def frozen_plan(
    fn: Callable[..., Any], count: int, then: AnyTarget | None, failed: AnyTarget | None
) -> tuple[bytes, bool]:
    """The checked and encoded plan, and whether `fn` has pickled parameters."""
    key, plans = (fn, count, then, failed), here.scene.plans
    try:
        known: tuple[bytes, bool] = plans[key]
    except (KeyError, TypeError):
        if only_sends(fn):
            raise TypeError(
                "A task or effect runs a module-level function. To reach a flow, call its handler."
            ) from None
        check_arguments(fn, count)
        for target in (then, failed):
            if target is not None:
                check_arguments(target, 1)
        known = values.encode((fn, then, failed)), bool(pickled_parameters(unwrap(fn)[0]))
        _remember(key, known, (fn, then, failed))
    return known


def thawed_plan(frozen: bytes) -> Plan:
    plan: Plan | None = here.scene.plans.get(frozen)
    if plan is None:
        plan = Plan(*values.decode(frozen))
        _remember(frozen, plan, plan)
    return plan


def thawed_arguments(arguments: Any) -> tuple[Any, ...]:
    return thaw(arguments)[0] if type(arguments) is bytes else tuple(arguments)


def _remember(key: object, value: object, targets: tuple[Any, ...]) -> None:
    if functools.partial not in map(type, targets):  # A partial's arguments can be changed.
        plans = here.scene.plans
        if len(plans) >= _CACHED_PLANS:
            plans.clear()
        plans[key] = value
