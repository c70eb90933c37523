"""Tasks that do nothing, submitted one by one. As for the peers, each result is added up."""

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report


class Total(smp.Flow):
    value: int = 0

    def add(self, n: int) -> None:
        self.value += n


def echo(item: int) -> int:
    return item


def submit(item: int) -> None:
    smp.submit(echo, item, then=Total.at().add)


def start(count: int) -> None:
    span.begin()
    smp.feed(range(count), submit)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    Report(span_s, run.states(Total)[None].value).print()
