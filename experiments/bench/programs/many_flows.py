"""A large table of flows. `start` creates it; a message to `Control` extends the finished run."""

import time
from dataclasses import dataclass

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report
from experiments.bench.shapes import ACTIVE_FLOWS, active_keys

# Recovery is over before any handler runs, so a resume lasts from this import to the first one.
LOADED_AT = time.time()


@dataclass(slots=True)
class Gaps:
    """The longest time between two handlers in this process."""

    latest: float = float("inf")
    longest_s: float = 0.0


GAPS = Gaps()


class Cell(smp.Flow[int]):
    count: int = 0

    def put(self, count: int) -> None:
        self.count = count

    def tick(self, left: int) -> None:
        """Sends to itself, so the rank has work until its last tick and every gap is a pause."""
        now = time.perf_counter()
        if now - GAPS.latest > GAPS.longest_s:
            GAPS.longest_s = now - GAPS.latest
        GAPS.latest = now
        self.count += 1
        if left > 1:
            Cell.at(self.key).tick(left - 1)
        else:
            Control.at().paused(GAPS.longest_s)


class Control(smp.Flow):
    pause_s: float = 0.0
    resumed_s: float = 0.0

    def work(self, messages: int) -> None:
        self.pause_s, self.resumed_s = 0.0, time.time() - LOADED_AT
        for key in active_keys(smp.args().flows):
            Cell.at(key).put(2)
        smp.when_idle(self.tick_all, messages)

    def tick_all(self, messages: int) -> None:
        span.begin()
        for key in active_keys(smp.args().flows):
            Cell.at(key).tick(messages // ACTIVE_FLOWS)

    def paused(self, pause_s: float) -> None:
        self.pause_s = max(self.pause_s, pause_s)


def create(key: int) -> None:
    Cell.at(key).put(1)


def start(flows: int) -> None:
    span.begin()
    smp.feed(range(flows), create)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    cells = run.states(Cell)
    flows = len(cells)
    counts = sorted({cells[key].count for key in active_keys(flows)})
    control = run.states(Control).get(None)
    metrics = control and {"pause_ms": 1000 * control.pause_s, "resumed_s": control.resumed_s}
    Report(span_s, {"flows": flows, "active_counts": counts}, metrics or {}).print()
