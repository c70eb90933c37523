"""Single `add(1)` sends to a thousand flows."""

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report, digest
from experiments.bench.shapes import KEYS


class Tally(smp.Flow[int]):
    count: int = 0

    def add(self, n: int) -> None:
        self.count += n


def route(item: int) -> None:
    Tally.at(item % KEYS).add(1)


def start(messages: int) -> None:
    span.begin()
    smp.feed(range(messages), route)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    Report(span_s, digest({key: flow.count for key, flow in run.states(Tally).items()})).print()
