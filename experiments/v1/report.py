"""The results as Markdown."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np

from experiments.bench.table import number
from experiments.reports import table
from experiments.v1 import census, verdicts
from experiments.v1.break_even import RECOVERING, RESTARTING, break_even
from experiments.v1.contenders import (
    B5,
    CONTENDERS,
    MODELS,
    STEADY_FAMILIES,
    WAIT_FAMILIES,
    WAITS,
    short,
)
from experiments.v1.figures import (
    Comparison,
    Estimate,
    Figures,
    Metric,
    Side,
    cpu_per_event_s,
    estimate,
    heading,
    span_s,
)
from experiments.v1.jobs import Results
from experiments.v1.samples import Counts, Repetition, Sample
from experiments.v1.workloads import WORKLOADS

LATENCY = "Latency P50 / P95 / P99, ms"
CPU = "CPU an event, µs"
RATIO = "B5's time over this"
INTRODUCTION = """\
*Paper 01* is the design paper that this project's flows follow, and *V1* is its name for the
experiment on real processors (its §14.3 to §14.7). V1 sets six models of execution, B0 to B5,
against each other on the workloads A to G, and judges five hypotheses and eight conditions that
would falsify them. The paper counts cancellation as a part of G; here it is H."""


def _spread(found: Estimate | None, scale: float = 1) -> str:
    if found is None:
        return ""
    interval = " to ".join(number(scale * end) for end in found.interval or ())
    return number(scale * found.median) + (f" ({interval})" if interval else "")


def _in_ms(values_s: Iterable[float]) -> str:
    return " / ".join(number(1000 * value_s) for value_s in values_s)


def _median(figures: Figures, side: Side, size: int, metric: Metric) -> str:
    found = figures.estimate(side, size, metric)
    return number(found.median) if found else ""


def _label(side: Side) -> str:
    return f"{short(side.contender)} on {side.work}"


def _ratios(comparison: Comparison) -> str:
    return "; ".join(f"{size:,}: {_spread(ratio)}" for size, ratio in comparison.ratios.items())


def _over(figures: Figures, side: Side, size: int) -> str:
    ours = side._replace(contender=B5)
    return "" if side == ours else _spread(figures.ratio(ours, side, size))


def _evidence(comparisons: Iterable[Comparison]) -> str:
    return table(
        ["This", "Against", "Is", "Events: its time over the other's"],
        ([_label(c.one), _label(c.other), c.order, _ratios(c)] for c in comparisons),
    )


def _finding(finding: verdicts.Finding) -> Iterator[str]:
    name = f"Condition {finding.name}" if finding.name.isdecimal() else finding.name
    yield f"### {name}: {finding.verdict}"
    yield f"*{finding.claim}* {finding.rule} {finding.note}".rstrip()
    if finding.evidence:
        yield _evidence(finding.evidence)


def _summary(title: str, findings: list[verdicts.Finding]) -> str:
    return table([title, "", "Verdict"], ([f.name, f.claim, f.verdict] for f in findings))


def _workload_rows(figures: Figures, name: str) -> Iterator[list[str]]:
    for size in figures.sizes(name):
        for contender in CONTENDERS:
            warm, cold = Side(contender, name), Side(contender, name, "cold")
            if not (samples := figures.samples(warm, size)):
                continue
            has_warm = len(samples[0].repetitions) > 1
            yield [
                f"{size:,}",
                short(contender),
                _spread(figures.estimate(cold, size, span_s), 1000),
                _spread(figures.estimate(warm, size, span_s), 1000) if has_warm else "",
                _median(figures, warm, size, lambda s, r: s.stage.events / r.span_s),
                _in_ms(figures.latencies_s(warm, size)),
                _median(figures, warm, size, lambda s, r: 1e6 * cpu_per_event_s(s, r)),
                _median(figures, warm, size, lambda _, r: r.switches),
                _median(figures, warm, size, lambda _, r: r.migrations)
                if census.counts_migrations()
                else verdicts.NOT_MEASURED,
                _median(figures, warm, size, lambda _, r: r.peak_bytes / 2**20),
            ]


def _workloads(figures: Figures) -> Iterator[str]:
    header = ["Events", "Contender", "Cold span, ms", "Warm span, ms", "Events a second", LATENCY]
    header += [CPU, "Context switches", "CPU migrations", "Peak MiB"]
    for name, workload in WORKLOADS.items():
        if not workload.cancel_s:
            yield f"### {heading(name)}"
            yield table(header, _workload_rows(figures, name))


def _steady_state(figures: Figures) -> str:
    rows = (
        [
            f"{name}, {size:,} events",
            short(contender),
            _spread(figures.estimate(side, size), 1000),
            _over(figures, side, size),
            _in_ms(figures.latencies_s(side, size)),
            _median(figures, side, size, lambda s, r: 1e6 * cpu_per_event_s(s, r)),
            _median(figures, side, size, lambda _, r: r.span_s),
            _spread(figures.estimate(side, size, lambda _, r: r.commits)) * (contender == B5),
        ]
        for name in sorted(STEADY_FAMILIES)
        for size in figures.sizes(name)
        for contender in MODELS
        if figures.samples(side := Side(contender, name, "steady"), size)
    )
    header = ["Workload", "Contender", "Mean lap, ms", RATIO, "Lap P50 / P95 / P99, ms", CPU]
    return table([*header, "Span, s", "Commits in it"], rows)


def _after_request(sample: Sample, repetition: Repetition) -> float:
    return sum(at_s > sample.stage.workload.cancel_s for at_s in repetition.latencies_s)


def _cancellation(figures: Figures) -> str:
    rows = (
        [
            short(contender),
            _spread(figures.estimate(side, size), 1000),
            _over(figures, side, size),
            _spread(figures.estimate(side, size, _after_request)),
            _median(figures, side, size, lambda _, r: len(r.latencies_s)) + f" of {size:,}",
        ]
        for size in figures.sizes("H")
        for contender in MODELS
        if figures.samples(side := Side(contender, "H"), size)
    )
    header = ["Contender", "From the request until stopped, ms", RATIO]
    return table([*header, "Events that ended after the request", "Events that ran"], rows)


def _recovery(figures: Figures) -> Iterator[str]:
    found = break_even(figures)
    yield (
        "After the kill in G, B5 goes on from its last commit, and B2 starts from nothing. "
        + (
            f"**B5 is faster from {found.shown_from:,} events on**, of the sizes tried."
            if found.shown_from
            else "**No size that was tried shows that B5 is faster from there on.**"
        )
        + (
            f" On a straight line between two sizes, they break even at {_spread(found.events)} "
            "events."
            if found.events
            else " Their spans do not cross within these sizes in every round."
        )
    )
    rows = (
        [
            f"{size:,}",
            *(_spread(figures.estimate(side, size)) for side in (RESTARTING, RECOVERING)),
            _over(figures, RESTARTING, size),
            *(
                _median(figures, side, size, lambda s, _: s.counts.redone)
                for side in (RESTARTING, RECOVERING)
            ),
        ]
        for size in figures.sizes("G")
    )
    header = ["Events", "B2's span, s", "B5's span, s", "B5's over B2's"]
    yield table([*header, "Redone by B2", "Redone by B5"], rows)


def _waits(figures: Figures) -> str:
    rows = (
        [
            f"{name}, {size:,} events",
            wait,
            _in_ms(figures.latencies_s(side, size)),
            _spread(figures.estimate(side, size, cpu_per_event_s), 1e6),
            _spread(figures.estimate(side, size, lambda _, r: r.cpu_s / r.span_s)),
        ]
        for name in WAIT_FAMILIES
        for size in figures.sizes(name)[-1:]
        for wait, contender in WAITS.items()
        if figures.samples(side := Side(contender, name), size)
    )
    return table(["Workload", "`--wait`", LATENCY, CPU, "Cores kept busy"], rows)


def _contenders(results: Results) -> str:
    def row(name: str) -> list[str]:
        own = [s for s in results.samples if s.contender == name and s.stage.name == "A"]
        if not own:
            return [f"not run: {results.not_run.get(name, 'it failed')}", ""]
        jobs = {sample.round: sample for sample in own}.values()
        times = [s.start_up_s for s in jobs], [s.job_s for s in jobs]
        return [_spread(estimate(*values)) for values in times]

    header = ["Contender", "Model", "Start-up, s", "Launch to exit of the job with A, s"]
    return table(header, ([short(n), each.title, *row(n)] for n, each in CONTENDERS.items()))


def _move_rows(results: Results) -> Iterator[list[object]]:
    for contender in CONTENDERS:
        for name in WORKLOADS:
            own = [s for s in results.samples if (s.contender, s.stage.name) == (contender, name)]
            if moves := [move for sample in own for move in sample.moves]:
                yield [
                    short(contender),
                    name,
                    f"{len(moves)} in {len(own)} samples",
                    _in_ms(np.percentile([move.pause_s for move in moves], [50, 95, 100])),
                    number(statistics.median(move.slots for move in moves)),
                    number(statistics.median(move.size_bytes for move in moves)),
                ]


def _events_run(sample: Sample) -> int:
    if sample.stage.workload.cancel_s:
        return sum(len(each.latencies_s) for each in sample.repetitions)
    return sample.stage.events * sum(each.laps for each in sample.repetitions)


def _count_rows(results: Results) -> Iterator[list[object]]:
    for name in CONTENDERS:
        if own := [sample for sample in results.samples if sample.contender == name]:
            sums = map(sum, zip(*(astuple(sample.counts) for sample in own), strict=True))
            counts = dict(zip((each.name for each in fields(Counts)), sums, strict=True))
            blank = None if CONTENDERS[name].is_product else "refused_writes"
            cells = ("" if column == blank else f"{n:,}" for column, n in counts.items())
            yield [short(name), f"{sum(map(_events_run, own)):,}", *cells]


def render(results: Results, figures: Figures, context: dict[str, str]) -> str:
    hypotheses = verdicts.hypotheses(results, figures)
    conditions = verdicts.conditions(results, figures)
    counted = [each.name.replace("_", " ").capitalize() for each in fields(Counts)]
    moves = ["Contender", "Workload", "Moves", "Pause P50 / P95 / longest, ms", "Slots", "Bytes"]
    parts = [
        "# V1: flows beside pools and resident workers",
        INTRODUCTION,
        _contenders(results),
        table(["Workload", ""], ([name, each.title] for name, each in WORKLOADS.items())),
        "Written by `python -m experiments.v1`, which computes every verdict from the samples in "
        f"`v1.h5`. Rounds: {results.rounds}."
        + (" **This is a quick run: its figures mean nothing.**" if results.quick else ""),
        *(f"**{name} failed on {names}: {cause}.**" for name, names, cause in results.failures),
        _summary("Hypothesis", hypotheses),
        _summary("Falsifying condition", conditions),
        "![Times](times.png)",
        "## When recovery wins",
        *_recovery(figures),
        "## Steady state",
        "A lap is one pass through a workload's events. Laps follow each other without a break, "
        "and the flows commit meanwhile.",
        _steady_state(figures),
        "## Cancellation",
        _cancellation(figures),
        (Path(__file__).parent / "method.md").read_text(encoding="utf-8").strip(),
        "## Rules and evidence",
        *(part for finding in (*hypotheses, *conditions) for part in _finding(finding)),
        "## Waiting",
        "![Waiting](waits.png)",
        _waits(figures),
        "## Moves",
        "A pause is the whole job's, from the request to the next handler. Slots and bytes are "
        "medians. The cost of warming the caches again is not measured.",
        table(moves, _move_rows(results)),
        "## Correctness",
        "Sums over all samples. Lost and doubled events are by each key's count. A refused write "
        "came under an old token. Redone events were started again after a kill.",
        table(["Contender", "Events", *counted], _count_rows(results)),
        "## Workloads",
        "The columns after the spans are for a warm repetition, and in G for the only one.",
        *_workloads(figures),
        "## Context",
        table(["Machine", ""], context.items()),
    ]
    return "\n\n".join(parts) + "\n"
