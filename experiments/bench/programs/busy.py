"""Messages that each cost a fixed sum. With a stride of 2, every flow starts on one rank."""

from functools import partial

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report, digest
from experiments.bench.shapes import BUSY_FLOWS

SETTLING_S = 0.5  # Moves this soon after the first still belong to the first levelling.


class Worker(smp.Flow[int]):
    total: int = 0

    def work(self, terms: int) -> None:
        self.total += sum(range(terms))


def route(terms: int, stride: int, item: int) -> None:
    Worker.at(item % BUSY_FLOWS * stride).work(terms)


def start(messages: int, terms: int, stride: int) -> None:
    span.begin()
    smp.feed(range(messages), partial(route, terms, stride))


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    totals = {key: flow.total for key, flow in run.states(Worker).items()}
    moved_s = [event.time_s for event in run.trace() if event.kind == "M8"]
    late = sum(at_s > moved_s[0] + SETTLING_S for at_s in moved_s)
    Report(span_s, digest(totals), {"moves": len(moved_s), "late_moves": late}).print()
