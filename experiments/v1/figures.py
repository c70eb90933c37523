"""From samples to figures. A round gives one value, as the repetitions of a job are not apart."""

import functools
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

import numpy as np

from experiments.bench.verdicts import median_interval
from experiments.v1.samples import Repetition, Sample
from experiments.v1.workloads import WORKLOADS

FEWEST_ROUNDS = 4
FEWEST_SIZES = 2

type Phase = Literal["cold", "warm", "steady"]
type Metric = Callable[[Sample, Repetition], float]


class Side(NamedTuple):
    contender: str
    workload: str
    phase: Phase = "warm"

    @property
    def work(self) -> str:
        return self.workload if self.phase == "warm" else f"{self.workload} ({self.phase})"


class Order(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    MIXED = "faster or slower, by size"
    NOT_SHOWN = "not shown"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Estimate:
    median: float
    interval: tuple[float, float] | None
    rounds: int

    def is_below(self, other: "Estimate") -> bool:
        if min(self.rounds, other.rounds) < FEWEST_ROUNDS or not (self.interval and other.interval):
            return False
        return self.interval[1] < other.interval[0]


@dataclass(frozen=True)
class Comparison:
    one: Side
    other: Side
    order: Order
    ratios: dict[int, Estimate]
    """The first side's time over the other's in the same round, for each size."""


def time_s(sample: Sample, repetition: Repetition) -> float:
    """What speed is judged by: the span, unless the workload itself fixes that or a part of it."""
    if sample.stage.workload.gap_s:
        return statistics.median(repetition.latencies_s)
    return span_s(sample, repetition) - sample.stage.workload.cancel_s


def span_s(sample: Sample, repetition: Repetition) -> float:
    """In a steady state, the mean of a lap."""
    return repetition.span_s / repetition.laps


def cpu_per_event_s(sample: Sample, repetition: Repetition) -> float:
    return repetition.cpu_s / (sample.stage.events * repetition.laps)


@functools.cache
def estimate(*values: float) -> Estimate:
    return Estimate(statistics.median(values), median_interval(list(values)), len(values))


def repetitions_of(sample: Sample, phase: Phase) -> list[Repetition]:
    """A stage with faults has only one, which stands for both phases."""
    cold, *warm = sample.repetitions
    return warm if phase != "cold" and warm else [cold]


class Figures:
    """A sample with a wrong answer gives no figure."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._cells: dict[tuple[str, str, bool, int], list[Sample]] = {}
        for sample in samples:
            if not sample.counts.wrong:
                stage = sample.stage
                cell = sample.contender, stage.name, bool(stage.steady_s), stage.events
                self._cells.setdefault(cell, []).append(sample)

    def sizes(self, workload: str) -> list[int]:
        """The numbers of events, from the least."""
        return sorted({size for _, name, _, size in self._cells if name == workload})

    def samples(self, side: Side, size: int) -> list[Sample]:
        return self._cells.get((side.contender, side.workload, side.phase == "steady", size), [])

    def by_round(self, side: Side, size: int, metric: Metric = time_s) -> dict[int, float]:
        return {
            sample.round: statistics.median(
                metric(sample, each) for each in repetitions_of(sample, side.phase)
            )
            for sample in self.samples(side, size)
        }

    def estimate(self, side: Side, size: int, metric: Metric = time_s) -> Estimate | None:
        values = self.by_round(side, size, metric).values()
        return estimate(*values) if values else None

    def ratio(self, one: Side, other: Side, size: int) -> Estimate | None:
        ours, theirs = self.by_round(one, size), self.by_round(other, size)
        values = [ours[turn] / theirs[turn] for turn in ours if turn in theirs]
        return estimate(*values) if values else None

    def latencies_s(self, side: Side, size: int) -> list[float]:
        """P50, P95 and P99 of the timed events of all rounds."""
        pooled = [
            latency_s
            for sample in self.samples(side, size)
            for each in repetitions_of(sample, side.phase)
            for latency_s in each.latencies_s
        ]
        return list(np.percentile(pooled, [50, 95, 99]))

    def compare(self, one: Side, other: Side) -> Comparison:
        sizes = self.sizes(one.workload)
        pairs = [
            (ours, theirs)
            for size in sizes
            if (ours := self.estimate(one, size)) and (theirs := self.estimate(other, size))
        ]
        below = sum(ours.is_below(theirs) for ours, theirs in pairs)
        above = sum(theirs.is_below(ours) for ours, theirs in pairs)
        if not pairs:
            order = Order.NOT_RUN
        elif below and above:
            order = Order.MIXED
        elif max(below, above) < min(FEWEST_SIZES, len(pairs)):
            order = Order.NOT_SHOWN
        else:
            order = Order.FASTER if below else Order.SLOWER
        ratios = {size: ratio for size in sizes if (ratio := self.ratio(one, other, size))}
        return Comparison(one, other, order, ratios)

    def against(self, one: str, others: Iterable[str], names: Iterable[str]) -> list[Comparison]:
        others = list(others)
        return [
            self.compare(Side(one, name), Side(other, name)) for name in names for other in others
        ]


def heading(name: str) -> str:
    return f"{name}: {WORKLOADS[name].title}"
