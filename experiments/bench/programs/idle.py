"""The share of a core that each of two ranks uses, with all its threads, while a timer runs."""

import os
import time

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report


class Sleeper(smp.Flow[int]):
    share: float = 0.0
    pid: int = 0

    def doze(self, seconds: float) -> None:
        smp.after(seconds, self.wake, time.time(), time.process_time())

    def wake(self, began: float, cpu_s: float) -> None:
        self.share = (time.process_time() - cpu_s) / (time.time() - began)
        self.pid = os.getpid()


def start(idle_ms: int) -> None:
    span.begin()
    Sleeper.at(0).doze(idle_ms / 1000)
    Sleeper.at(1).doze(idle_ms / 1000)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    shares = {sleeper.pid: sleeper.share for sleeper in run.states(Sleeper).values()}
    Report(span_s, len(shares), {"core_percent": 100 * max(shares.values())}).print()
