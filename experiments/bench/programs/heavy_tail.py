"""Tasks with Pareto-distributed lengths, and how busy they keep two cores."""

import random
import time

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report

CORES = 2
SHORTEST_S, LONGEST_S, TAIL = 0.01, 2.0, 1.2

type Stint = tuple[float, float]  # when a task began, and its CPU seconds


class Log(smp.Flow):
    stints: list[Stint] = []

    def add(self, stint: Stint) -> None:
        self.stints.append(stint)


def burn(cpu_s: float) -> Stint:
    """Counts CPU time, so that what the rank takes from the core is not counted as busy."""
    began, until = time.time(), time.thread_time() + cpu_s
    while time.thread_time() < until:
        pass
    return began, cpu_s


def start(count: int) -> None:
    span.begin()
    chance = random.Random(0)
    for _ in range(count):
        cpu_s = min(SHORTEST_S * chance.paretovariate(TAIL), LONGEST_S)
        smp.submit(burn, cpu_s, then=Log.at().add)


def finish(run: smp.Run) -> None:
    span_s, committed = span.end(run), time.time()
    stints = run.states(Log)[None].stints
    # The tail counts, when one core has nothing left to do, and so does the last commit.
    share = sum(cpu_s for _, cpu_s in stints) / (CORES * (committed - min(stints)[0]))
    Report(span_s, len(stints), {"busy_to_end_percent": 100 * share}).print()
