"""paper01_B3 to B5, which differ only in the options of `smpdc run`. Each key is a flow."""

import functools
import time
from typing import Any

import smpdc_mpi as smp
from experiments.v1.faults import handler_with_faults
from experiments.v1.folder import RUN, Meter, Plan
from experiments.v1.workloads import KEYS
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.store import requests

MOST_SENT_AT_ONCE = 1000
PLAN = Plan.read()
STEPS = PLAN.steps
METER = Meter()


def drain() -> None:
    """The request of `smpdc drain`, whose interpreter would take most of a stage to start."""
    if PLAN.drains:
        disk = RealDisk(RUN)
        request = requests.Request("withdrawal", "drain", [len(PLAN.cpus) - 1, False])
        requests.ask(disk, status_of(disk).head.job, request)


HANDLERS = [handler_with_faults(PLAN, stage, drain) for stage in PLAN.stages]


class Shard(smp.Flow[int]):
    count: int = 0
    total: int = 0
    table: Any = None
    marks: list[tuple[int, float]] = []
    cancelled_step: int = -1

    def take(self, event: int) -> None:
        number, key = divmod(self.key, KEYS)
        if letter := HANDLERS[number](self, key, event):
            Shard.at(KEYS * number + letter[0]).take(letter[1])

    def work(self, step: int, event: int) -> None:
        """Sends itself the next event, since a cancel message cannot overtake any that wait."""
        if step > self.cancelled_step:
            self.take(event)
            if event + KEYS < STEPS[step].stage.events:
                Shard.at(self.key).work(step, event + KEYS)

    def cancel(self, step: int) -> None:
        self.cancelled_step = step


def request_cancel(step: int) -> None:
    for key in range(KEYS):
        Shard.at(KEYS * STEPS[step].number + key).cancel(step)


def until(at_s: float) -> float:
    return max(at_s - time.monotonic(), 0)


def route(number: int, events: list[int]) -> None:
    key_of, first = PLAN.stages[number].workload.key_of, KEYS * number
    for event in events:
        Shard.at(first + key_of(event)).take(event)


class Script(smp.Flow):
    def begin(self, step: int) -> None:
        number, stage, _ = STEPS[step]
        began_s, workload, first = METER.begin(step), stage.workload, KEYS * number
        if workload.gap_s:
            for key, event in stage.letters(stage.inputs):
                smp.after(until(began_s + stage.due_s(event)), Shard.at(first + key).take, event)
            smp.after(until(began_s + stage.due_s(event)), self.await_idleness, step, began_s)
        elif workload.cancel_s:
            for key, event in stage.letters(range(KEYS)):
                Shard.at(first + key).work(step, event)
            smp.after(until(began_s + workload.cancel_s), request_cancel, step)
            self.await_idleness(step, began_s)
        else:
            self._lap(step, began_s)

    def _lap(self, step: int, began_s: float) -> None:
        number, stage, _ = STEPS[step]
        if len(stage.inputs) <= MOST_SENT_AT_ONCE:
            route(number, list(stage.inputs))
        else:
            smp.feed(stage.inputs, functools.partial(route, number), batch=MOST_SENT_AT_ONCE)
        self.await_idleness(step, began_s)

    def await_idleness(self, step: int, began_s: float) -> None:
        smp.when_idle(self.end_lap, step, began_s)

    def end_lap(self, step: int, began_s: float) -> None:
        if METER.goes_on(step, began_s, STEPS[step].lasts_s):
            self._lap(step, began_s)
            return
        METER.end(step)
        if step + 1 < len(STEPS):
            self.begin(step + 1)


def start() -> None:
    # A first phase, so that the ranks' start-up is over, as it is for the other models.
    smp.when_idle(Script.at().begin, 0)
