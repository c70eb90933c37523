"""The timed span. It can begin and end on different ranks, so its beginning is a result."""

import time

import smpdc_mpi as smp


def begin() -> None:
    smp.emit(time.time())


def end(run: smp.Run) -> float:
    """Seconds since the latest `begin`. Call it first in `finish`."""
    now = time.time()
    began: float = max(run.results())
    return now - began
