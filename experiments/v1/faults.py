"""Workload G's faults. The count of started events sets them off, so all models meet them alike.

After a third of the events a core is withdrawn from all of the job's processes. After two thirds
it is given back, and the worker is killed. Each happens once, however often events are repeated.
"""

import fcntl
import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from experiments.v1 import census
from experiments.v1.folder import Meter, Plan
from experiments.v1.workloads import Handler, Letter, Stage, State

WITHDRAWN = "withdrawn.json"
KILLED = "killed"
STARTED = "started"  # a byte for each time that an event of G or H was started


def handler_with_faults(
    plan: Plan, stage: Stage, withdrawn: Callable[[], None] = lambda: None
) -> Handler:
    handle = stage.handler()
    if not (stage.workload.has_faults or stage.workload.cancel_s):
        return handle
    thirds = (1, 2) if stage.workload.has_faults else ()
    fateful = {stage.events * third // 3 for third in thirds}
    started = os.open(STARTED, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def handle_with_faults(state: State, key: int, event: int) -> Letter | None:
        os.write(started, b".")
        if os.lseek(started, 0, os.SEEK_CUR) in fateful:
            _next_fault(plan, withdrawn)
        return handle(state, key, event)

    return handle_with_faults


def _next_fault(plan: Plan, withdrawn: Callable[[], None]) -> None:
    with Path(STARTED).open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not Path(WITHDRAWN).exists():
            _withdraw(plan)
            withdrawn()
        elif not Path(KILLED).exists():
            _give_back(plan)
            Meter().end(0, "kill")
            Path(KILLED).touch()
            os.kill(os.getpid(), signal.SIGKILL)


def _withdraw(plan: Plan) -> None:
    masks = {}
    for thread in census.threads(census.family()):
        with suppress(ProcessLookupError):
            masks[thread] = list(os.sched_getaffinity(thread))
            os.sched_setaffinity(thread, plan.cpus[:-1])
    Path(WITHDRAWN).write_text(json.dumps(masks))


def _give_back(plan: Plan) -> None:
    masks = json.loads(Path(WITHDRAWN).read_text())
    for thread in census.threads(census.family()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, masks.get(str(thread), plan.cpus))
