"""All measurements as Markdown, with their targets."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from experiments.bench.model import Measured, Measurement, Quantity, Ratio, Series, Work
from experiments.bench.verdicts import judge
from experiments.reports import table

TIMES = "\N{MULTIPLICATION SIGN}"
UNITS = {
    "busy_to_end_percent": "%",
    "bytes_per_flow": " bytes a flow",
    "core_percent": "% of a core",
    "late_moves": " moves later than 0.5 s after the first,",
    "peak_mb": " MB in `main`'s process",
    "pause_commits": " commits' time",
    "pause_ms": " ms",
    "resumed_s": " s",
    "span_s": " s",
    "written_mb": " MB",
}
PER_WORK = ("date", "revision", "load")
METHOD = Path(__file__).with_name("method.md")


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.3g}"


def _median(series: Series | None, metric: str) -> str:
    return number(statistics.median(series.metrics[metric])) if series and series.metrics else ""


def _goal_row(work: Work, goal: Ratio | Quantity, measurement: Measurement) -> list[str]:
    verdict = judge(goal, measurement)
    if isinstance(goal, Ratio):
        ours, theirs = (measurement.series.get(name) for name in (goal.subject, goal.other))
        rates = [_median(ours, goal.metric), goal.other, _median(theirs, "rate")]
        unit, target = TIMES, f"≥ {goal.at_least}" if goal.at_least else ""
    else:
        rates = ["", "", ""]
        unit = UNITS[goal.metric] + (" at worst" if goal.in_every_round else "")
        target = f"{'≥' if goal.is_floor else '≤'} {goal.bound}" * (goal.bound is not None)
    result = "" if verdict.estimate is None else number(verdict.estimate) + unit
    interval = " to ".join(map(number, verdict.interval or ()))
    rounds = str(len(verdict.values))
    subject = goal.label if isinstance(goal, Ratio) else f"{goal.subject}: `{goal.metric}`"
    return [work.title, subject, *rates, result, interval, rounds, target, verdict.text]


def _sample_rows(measured: Measured) -> Iterator[list[object]]:
    for work, measurement in measured:
        for name, series in measurement.series.items():
            size = f"{series.size:,} {work.unit}" if series.metrics else ""
            yield [work.name, name, series.version, size, _median(series, "span_s")]


def _machine_rows(measured: Measured) -> Iterator[list[str]]:
    """Works that were measured again elsewhere show as a second value."""
    seen: dict[str, dict[str, None]] = {}
    for _, measurement in measured:
        for name, value in measurement.context.items():
            seen.setdefault(name, {})[value] = None
    return ([name, "; ".join(values)] for name, values in seen.items() if name not in PER_WORK)


def render(measured: Measured) -> str:
    measured = [(work, found) for work, found in measured if found.series]
    goals = table(
        [
            "Work",
            "Contender",
            "Rate",
            "Against",
            "Its rate",
            "Result",
            "Interval",
            "Rounds",
            "Target",
            "Verdict",
        ],
        (_goal_row(work, goal, found) for work, found in measured for goal in work.goals),
    )
    samples = table(["Work", "Contender", "Version", "Size", "Seconds"], _sample_rows(measured))
    runs = table(
        ["Work", "Date", "Revision", "Load before", "Sizes"],
        (
            [work.name, *map(found.context.get, PER_WORK), "tiny" if found.quick else "full"]
            for work, found in measured
        ),
    )
    machine = table(["Machine", ""], _machine_rows(measured))
    method = METHOD.read_text(encoding="utf-8").strip()
    parts = ["# Benchmark", "Written by `python -m experiments.bench`.", "![Ratios](bench.png)"]
    sections = [goals, method, "## Samples", samples, "## Context", machine, runs]
    return "\n\n".join([*parts, *sections]) + "\n"
