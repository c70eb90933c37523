"""Large values that stay the same, change a little, or are held many times.

The answer is how many flows or items saw the right value at the end.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report
from experiments.bench.shapes import COMMITS, HOLDERS, PARTS


def noise(megabytes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 62, size=megabytes * 10**6 // 8)


def change(cells: np.ndarray, step: int) -> None:
    cells[step * len(cells) // COMMITS] += 1


def after_commit(ticket: smp.Ticket) -> None:
    """As an effect, this returns only once the step that asked for it is committed."""


class Holder(smp.Flow[int]):
    cells: np.ndarray | None = None
    steps: int = 0

    def fill(self) -> None:
        self.cells = noise(smp.args().megabytes)

    def step(self, _: None) -> None:
        if smp.args().kind == "changing":
            change(self.cells, self.steps)
        self.steps += 1
        if self.steps < COMMITS:
            smp.effect(after_commit, key=self.steps, then=self.step)


class Tally(smp.Flow):
    count: int = 0

    def add(self, n: int) -> None:
        self.count += n


class Parts(smp.Source[int]):
    def parts(self) -> range:
        return range(PARTS)

    def read(self, part: int, cursor: bool | None) -> Iterator[tuple[list[int], bool]]:
        if not cursor:
            yield [part], True


def compare(cells: np.ndarray, _: int) -> None:
    Tally.at().add(int(np.array_equal(cells, noise(smp.args().megabytes))))


def start(megabytes: int, kind: str) -> None:
    span.begin()
    if kind == "parts":
        smp.feed(Parts(), partial(compare, noise(megabytes)))
    elif kind == "shared":
        Holder.over(range(HOLDERS)).fill()
    else:
        Holder.at(0).fill()
        Holder.at(0).step(None)


def finish(run: smp.Run) -> None:
    span_s, cells = span.end(run), noise(run.args.megabytes)
    for step in range(COMMITS * (run.args.kind == "changing")):
        change(cells, step)
    right = sum(np.array_equal(flow.cells, cells) for flow in run.states(Holder).values())
    Report(span_s, right + sum(flow.count for flow in run.states(Tally).values())).print()
