"""Tasks with Pareto-distributed lengths, and how busy they keep two cores."""

import random
import time

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report

CORES = 2
SHORTEST_S, LONGEST_S, TAIL = 0.01, 2.0, 1.2

type Stint = tuple[float, float, float]  # began, ended, CPU seconds


class Log(smp.Flow):
    stints: list[Stint] = []

    def add(self, stint: Stint) -> None:
        self.stints.append(stint)


def burn(cpu_s: float) -> Stint:
    """Counts CPU time, so that what the rank takes from the core is not counted as busy."""
    began, until = time.time(), time.thread_time() + cpu_s
    while time.thread_time() < until:
        pass
    return began, time.time(), cpu_s


def busy_share(stints: list[Stint]) -> float:
    """From the first task's start to the last one's, which is when the queue is empty."""
    opened, emptied = min(stints)[0], max(stints)[0]
    busy_s = sum(
        cpu_s * (min(ended, emptied) - began) / (ended - began) for began, ended, cpu_s in stints
    )
    return busy_s / (CORES * (emptied - opened))


def start(count: int) -> None:
    span.begin()
    chance = random.Random(0)
    for _ in range(count):
        cpu_s = min(SHORTEST_S * chance.paretovariate(TAIL), LONGEST_S)
        smp.submit(burn, cpu_s, then=Log.at().add)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    stints = run.states(Log)[None].stints
    Report(span_s, len(stints), {"busy_percent": 100 * busy_share(stints)}).print()
