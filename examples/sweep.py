"""A parameter sweep whose tasks take very different times, and some of which crash.

    mpirun -np 4 python -m smpdc_mpi run examples/sweep.py

Each task estimates how often a gambler is ruined before doubling a stake. Near a fair game the
play goes on for far longer, so a few tasks are most of the work, and idle cores take the rest.
The model has a bug, as native code does: at odds of 0 or 1 it dies of a segmentation fault.
"""

import math
import signal
from dataclasses import dataclass

import numpy as np

import smpdc_mpi as smp

STEPS_AT_ONCE = 256


@dataclass(frozen=True)
class Estimate:
    odds: float
    ruin: float


def play(odds: float) -> Estimate:
    if odds in (0, 1):
        signal.raise_signal(signal.SIGSEGV)
    games: int = smp.args().games
    return Estimate(odds, sum(is_ruined(odds) for _ in range(games)) / games)


def is_ruined(odds: float) -> bool:
    gain = 0
    while True:
        gains = gain + np.where(smp.rng().random(STEPS_AT_ONCE) < odds, 1, -1).cumsum()
        if (ends := gains[abs(gains) == smp.args().stake]).size:
            return bool(ends[0] < 0)
        gain = int(gains[-1])


def submit(odds: float) -> None:
    smp.submit(play, odds, then=smp.emit, failed=smp.emit, retries=1, timeout=600)


def start(*, points: int = 101, games: int = 1000, stake: int = 100) -> None:
    smp.feed([point / (points - 1) for point in range(points)], submit)


def exact_ruin(odds: float) -> float:
    stake: int = smp.args().stake
    return (1 - math.tanh(stake * math.log(odds / (1 - odds)) / 2)) / 2


def finish(run: smp.Run) -> None:
    estimates = [each for each in run.results() if isinstance(each, Estimate)]
    crashed = sorted(each.args[0] for each in run.results() if isinstance(each, smp.Failure))
    error = max((abs(each.ruin - exact_ruin(each.odds)) for each in estimates), default=0)
    print(f"{len(estimates)} estimates, at most {error:.3f} from the formula.")
    print(f"The model crashed at odds of {crashed}.")

    six_sigma = 3 / math.sqrt(smp.args().games)
    if len(estimates) != smp.args().points - 2 or crashed != [0, 1] or error > six_sigma:
        raise SystemExit("WRONG: a point is missing, was counted twice, or is off the formula.")
    print("Verified: every point counts once, and agrees with the formula.")
