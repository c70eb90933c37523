"""Parallel tempering: the two means of a mixture, from a large file of samples.

The posterior has a false peak where the means have changed places, and every chain starts on it.
Hot chains wander off, find the true peak, and hand it down the ladder.

    python examples/tempering.py samples.npy 100000       # makes the samples
    mpirun -np 4 python -m smpdc_mpi run examples/tempering.py -- samples.npy
    smpdc send tempering.run Ladder extend 100            # then run the line above again
"""

import math
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import smpdc_mpi as smp

type Vector = NDArray[np.float64]

WEIGHTS = np.array([0.3, 0.7])
TRUE_PEAK, FALSE_PEAK = np.array([0.0, 3.0]), np.array([3.0, 0.5])
PRIOR_BOUND = 6.0
STEPS_PER_ROUND = 5
SAMPLES_AT_ONCE = 8000  # What a core's cache holds.


class Walker(NamedTuple):
    means: Vector
    log_likelihood: float


@cache
def samples() -> Vector:
    """Mapped and never sent: the ranks of one host share a single copy."""
    mapped: Vector = np.load(smp.args().path, mmap_mode="r")
    return mapped


def densities(points: Vector, means: Vector) -> Vector:
    """A row for each of the two components, up to a constant factor."""
    return WEIGHTS[:, None] * np.exp(-0.5 * (points - means[:, None]) ** 2)


def walker_at(means: Vector) -> Walker:
    if abs(means).max() > PRIOR_BOUND:
        return Walker(means, -math.inf)
    blocks = np.array_split(samples(), 1 + len(samples()) // SAMPLES_AT_ONCE)
    return Walker(means, math.fsum(np.log(densities(b, means).sum(axis=0)).sum() for b in blocks))


def coldness(rung: int) -> float:
    """From 1 at rung 0 to where all samples together weigh as much as one."""
    return math.pow(len(samples()), -rung / (smp.args().rungs - 1))


def accepts(log_odds: float) -> bool:
    return -smp.rng().exponential() < log_odds


class Chain(smp.Flow[int]):
    """Walks at one temperature. Integer keys give each chain a core of its own."""

    steps: int = 0
    accepted: int = 0

    def walk(self, walker: Walker) -> None:
        beta = coldness(self.key)
        stride = 2 / math.sqrt(beta * len(samples()))
        for _ in range(STEPS_PER_ROUND):
            proposal = walker_at(smp.rng().normal(walker.means, stride))
            self.steps += 1
            if accepts(beta * (proposal.log_likelihood - walker.log_likelihood)):
                walker = proposal
                self.accepted += 1
        Ladder.at().arrive(self.key, walker)


class Ladder(smp.Flow[None]):
    """Collects the walkers after each round, and lets neighbours change places."""

    walkers: dict[int, Walker] = {}
    rounds_done: int = 0
    rounds_wanted: int = 0

    def extend(self, rounds: int) -> None:
        self.rounds_wanted += rounds
        self._go_on()

    def arrive(self, rung: int, walker: Walker) -> None:
        self.walkers[rung] = walker
        self._go_on()

    def _go_on(self) -> None:
        if len(self.walkers) < smp.args().rungs or self.rounds_done >= self.rounds_wanted:
            return
        self._swap()
        first, second = self.walkers[0].means
        smp.emit({"round": self.rounds_done, "first": first, "second": second})
        for rung, walker in self.walkers.items():
            Chain.at(rung).walk(walker)
        self.walkers = {}
        self.rounds_done += 1

    def _swap(self) -> None:
        for rung in range(self.rounds_done % 2, len(self.walkers) - 1, 2):
            cold, hot = self.walkers[rung], self.walkers[rung + 1]
            gain = hot.log_likelihood - cold.log_likelihood
            if accepts((coldness(rung) - coldness(rung + 1)) * gain):
                self.walkers[rung], self.walkers[rung + 1] = hot, cold


def start(path: Path, *, rungs: int = 12, rounds: int = 100) -> None:
    if rungs < 2 or rounds < 1:
        raise ValueError("A ladder needs at least 2 rungs and 1 round.")
    smp.input(path)
    walker = walker_at(FALSE_PEAK)
    for rung in range(rungs):
        Ladder.at().arrive(rung, walker)
    Ladder.at().extend(rounds)


def climb(means: Vector) -> Walker:
    """The nearest peak, by expectation maximisation."""
    for _ in range(50):
        shares = densities(samples(), means)
        shares /= shares.sum(axis=0)
        means = shares @ samples() / shares.sum(axis=1)
    return walker_at(means)


def finish(run: smp.Run) -> None:
    draws = np.array([(draw["first"], draw["second"]) for draw in run.results()])
    estimate = np.median(draws[len(draws) // 2 :], axis=0)
    print(f"After {len(draws)} rounds the means are {estimate[0]:.4f} and {estimate[1]:.4f}.")
    peak = max(climb(estimate), climb(estimate[::-1]), key=lambda peak: peak.log_likelihood)
    standard_errors = 1 / np.sqrt(WEIGHTS * len(samples()))
    if (abs(estimate - peak.means) > 3 * standard_errors).any():
        raise SystemExit(f"NOT CONVERGED: the highest peak is at {peak.means}. Extend the run.")
    print("Verified: that is the higher of the two peaks.")


def make_samples(path: str | Path, count: int) -> None:
    rng = np.random.default_rng(0)
    np.save(path, rng.normal(rng.choice(TRUE_PEAK, count, p=WEIGHTS)))


if __name__ == "__main__":
    make_samples(sys.argv[1], int(sys.argv[2]))
