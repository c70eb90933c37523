"""`smp.wait`, and the two ways in which work that runs elsewhere reaches a script's `main`."""

from enum import IntEnum

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.actions import when_idle
from smpdc_mpi.flows.context import current

POOL_CALL = b"\xffpool"
"""Begins the identity of a pool's task. A recovery drops those, as `main` submits them again."""


class ToScript(IntEnum):
    """The key of a TO_SCRIPT row."""

    ANSWER = 0
    KEPT_RESULTS = 1
    RESULTS = 2


def wait() -> None:
    """In `main`, wait until no message, task, effect or source is left anywhere."""
    current.context.wait_for(lambda target: when_idle(target, None))


def answer(value: object) -> None:
    """The target that ends the wait of `main`."""
    encoded = values.encode(value)
    current.context.post(rows.TO_SCRIPT, ToScript.ANSWER.value, encoded, len(encoded))


def send_results(data: bytes, keep: bool) -> None:
    """Give a pool in `main` the outcomes of some calls. With `keep`, later jobs have them too."""
    kind = ToScript.KEPT_RESULTS if keep else ToScript.RESULTS
    current.context.post(rows.TO_SCRIPT, kind.value, data, len(data))
