"""Judges a goal on the samples."""

from dataclasses import dataclass

import numpy as np

from experiments.bench.model import Measurement, Quantity, Ratio

RESAMPLES = 10_000
FEWEST_FOR_INTERVAL = 3


@dataclass(frozen=True)
class Verdict:
    text: str
    values: tuple[float, ...] = ()
    estimate: float | None = None
    interval: tuple[float, float] | None = None


def median_interval(values: list[float]) -> tuple[float, float] | None:
    """The 95% percentile bootstrap. For five values or fewer it is simply their range."""
    if len(values) < FEWEST_FOR_INTERVAL:
        return None
    resamples = np.random.default_rng(0).choice(values, (RESAMPLES, len(values)))
    low, high = np.percentile(np.median(resamples, axis=1), [2.5, 97.5])
    return float(low), float(high)


def judge(goal: Ratio | Quantity, measurement: Measurement) -> Verdict:
    names = [goal.subject, goal.other] if isinstance(goal, Ratio) else [goal.subject]
    for name in names:
        series = measurement.series.get(name)
        if series is None:
            return Verdict("not run")
        if series.failure:
            return Verdict(f"{name} failed: {series.failure}")
        if series.not_run:
            return Verdict(f"not run: {series.not_run}")

    if isinstance(goal, Ratio):
        ours = measurement.series[goal.subject].metrics[goal.metric]
        theirs = measurement.series[goal.other].metrics["rate"]
        values = [a / b for a, b in zip(ours, theirs, strict=True)]
        bound, is_floor, in_every_round = goal.at_least, True, False
    else:
        values = measurement.series[goal.subject].metrics[goal.metric]
        bound, is_floor, in_every_round = goal.bound, goal.is_floor, goal.in_every_round

    if in_every_round:
        estimate, interval = (min if is_floor else max)(values), None
    else:
        estimate, interval = float(np.median(values)), median_interval(values)

    if bound is None:
        text = ""
    elif measurement.quick:
        text = "not judged: quick run"
    else:
        text = "met" if (estimate >= bound if is_floor else estimate <= bound) else "not met"
        if interval and interval[0] < bound < interval[1]:
            text += ", within noise"
    return Verdict(text, tuple(values), estimate, interval)
