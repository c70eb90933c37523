"""Messages that each take 10 µs. With a stride of 2, every flow starts on one rank."""

import math
import time

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report, digest
from experiments.bench.shapes import BUSY_FLOWS

SETTLING_S = 0.5  # Moves this soon after the first still belong to the first levelling.
WORK_S = 10e-6


def spin() -> None:
    """By the clock, so that a core which is slower for a while does not look like a loss."""
    until = time.perf_counter() + WORK_S
    while time.perf_counter() < until:
        pass


class Worker(smp.Flow[int]):
    total: int = 0
    done_s: float = math.inf

    def keep_working(self, times: int) -> None:
        spin()
        self.total += 1
        if times > 1:
            Worker.at(self.key).keep_working(times - 1)
        else:
            self.done_s = time.time()


def start(messages: int, stride: int) -> None:
    span.begin()
    for flow in range(BUSY_FLOWS):
        Worker.at(flow * stride).keep_working(len(range(flow, messages, BUSY_FLOWS)))


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    totals = {key: flow.total for key, flow in run.states(Worker).items()}
    moved_s = [event.time_s for event in run.trace() if event.kind == "M8"]
    # Once a flow is done, the load has really changed, and a move is right again.
    steady_until_s = min(flow.done_s for flow in run.states(Worker).values())
    late = sum(moved_s[0] + SETTLING_S < at_s < steady_until_s for at_s in moved_s)
    Report(span_s, digest(totals), {"moves": len(moved_s), "late_moves": late}).print()
