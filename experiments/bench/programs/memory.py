"""How much the resident memory of two ranks grows for each small flow."""

import os
import resource
from pathlib import Path

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report


class Cell(smp.Flow[int]):
    count: int = 0

    def add(self, n: int) -> None:
        self.count += n


class Gauge(smp.Flow[int]):
    readings: list[tuple[int, int]] = []

    def read(self) -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self.readings.append((os.getpid(), pages * resource.getpagesize()))


def read_gauges() -> None:
    Gauge.at(0).read()
    Gauge.at(1).read()


def create(key: int) -> None:
    Cell.at(key).add(1)


def create_all(flows: int) -> None:
    smp.feed(range(flows), create)
    smp.when_idle(read_gauges)


def start(flows: int) -> None:
    span.begin()
    read_gauges()
    smp.when_idle(create_all, flows)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    readings = (gauge.readings for gauge in run.states(Gauge).values())
    before, after = (dict(moment) for moment in zip(*readings, strict=True))
    if not len(before) == len(after) == 2:
        raise RuntimeError("The gauges shared a rank. Measure with --placement pinned.")
    flows = sum(cell.count for cell in run.states(Cell).values())
    grown_bytes = sum(after.values()) - sum(before.values())
    Report(span_s, flows, {"bytes_per_flow": grown_bytes / flows}).print()
