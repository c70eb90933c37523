"""Messages that each cost a fixed sum. With a stride of 2, every flow starts on one rank."""

import math
import time
from functools import partial

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report, digest
from experiments.bench.shapes import BUSY_FLOWS

SETTLING_S = 0.5  # Moves this soon after the first still belong to the first levelling.


class Worker(smp.Flow[int]):
    total: int = 0
    done_s: float = math.inf

    def work(self, terms: int) -> None:
        self.total += sum(range(terms))

    def keep_working(self, terms: int, times: int) -> None:
        self.total += sum(range(terms))
        if times > 1:
            Worker.at(self.key).keep_working(terms, times - 1)
        else:
            self.done_s = time.time()


def route(terms: int, stride: int, item: int) -> None:
    Worker.at(item % BUSY_FLOWS * stride).work(terms)


def start(messages: int, terms: int, stride: int, *, self_driven: bool = False) -> None:
    span.begin()
    if not self_driven:
        smp.feed(range(messages), partial(route, terms, stride))
        return
    for flow in range(BUSY_FLOWS):
        Worker.at(flow * stride).keep_working(terms, len(range(flow, messages, BUSY_FLOWS)))


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    totals = {key: flow.total for key, flow in run.states(Worker).items()}
    moved_s = [event.time_s for event in run.trace() if event.kind == "M8"]
    # Once a flow is done, the load has really changed, and a move is right again.
    steady_until_s = min(flow.done_s for flow in run.states(Worker).values())
    late = sum(moved_s[0] + SETTLING_S < at_s < steady_until_s for at_s in moved_s)
    Report(span_s, digest(totals), {"moves": len(moved_s), "late_moves": late}).print()
