"""The results as Markdown."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np

from experiments.bench.table import markdown, number
from experiments.v1 import census, verdicts
from experiments.v1.contenders import CONTENDERS, WAIT_FAMILIES, WAITS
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
from experiments.v1.samples import Counts
from experiments.v1.workloads import WORKLOADS

LATENCY = "Latency P50 / P95 / P99, ms"
CPU = "CPU an event, µs"


def _spread(found: Estimate | None, scale: float) -> str:
    if found is None:
        return ""
    interval = " to ".join(number(scale * end) for end in found.interval or ())
    return number(scale * found.median) + (f" ({interval})" if interval else "")


def _in_ms(values_s: Iterable[float]) -> str:
    return " / ".join(number(1000 * value_s) for value_s in values_s)


def _median(figures: Figures, side: Side, size: str, metric: Metric) -> str:
    found = figures.estimate(side, size, metric)
    return number(found.median) if found else ""


def _label(side: Side) -> str:
    name = side.contender.removeprefix("paper01_")
    return f"{name} on {side.workload}" + (", cold" if side.phase == "cold" else "")


def _evidence(comparisons: Iterable[Comparison]) -> str:
    return markdown(
        ["This", "Against", "Is", "Its time over the other's, by size"],
        (
            [_label(c.one), _label(c.other), c.order, ", ".join(map(number, c.ratios))]
            for c in comparisons
        ),
    )


def _finding(finding: verdicts.Finding) -> Iterator[str]:
    name = f"Condition {finding.name}" if finding.name.isdecimal() else finding.name
    yield f"### {name}: {finding.verdict}"
    yield f"*{finding.claim}* {finding.rule} {finding.note}".rstrip()
    if finding.evidence:
        yield _evidence(finding.evidence)


def _summary(title: str, findings: list[verdicts.Finding]) -> str:
    return markdown([title, "", "Verdict"], ([f.name, f.claim, f.verdict] for f in findings))


def _workload_rows(figures: Figures, name: str) -> Iterator[list[str]]:
    for size in figures.sizes:
        for contender in CONTENDERS:
            warm, cold = Side(contender, name), Side(contender, name, "cold")
            if not (samples := figures.samples(warm, size)):
                continue
            has_warm = len(samples[0].repetitions) > 1
            yield [
                f"{samples[0].stage.events:,}",
                contender,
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
    for name in WORKLOADS:
        yield f"### {heading(name)}"
        yield markdown(header, _workload_rows(figures, name))


def _waits(figures: Figures) -> str:
    rows = (
        [
            f"{name}, {size}",
            wait,
            _in_ms(figures.latencies_s(side, size)),
            _spread(figures.estimate(side, size, cpu_per_event_s), 1e6),
            _median(figures, side, size, lambda _, r: r.cpu_s / r.span_s),
        ]
        for name in WAIT_FAMILIES
        for size in figures.sizes[-1:]
        for wait, contender in WAITS.items()
        if figures.samples(side := Side(contender, name), size)
    )
    return markdown(["Workload", "`--wait`", LATENCY, CPU, "Cores kept busy"], rows)


def _contenders(results: Results) -> str:
    def row(name: str) -> list[str]:
        own = [s for s in results.samples if s.contender == name and s.stage.name == "A"]
        if not own:
            return [f"not run: {results.not_run.get(name, 'it failed')}", ""]
        jobs = {sample.round: sample for sample in own}.values()
        times = [s.start_up_s for s in jobs], [s.job_s for s in jobs]
        return [_spread(estimate(*values), 1) for values in times]

    header = ["Contender", "Model", "Start-up, s", "Launch to exit of the job with A, s"]
    return markdown(header, ([name, each.title, *row(name)] for name, each in CONTENDERS.items()))


def _move_rows(results: Results) -> Iterator[list[object]]:
    for contender in CONTENDERS:
        for name in WORKLOADS:
            own = [s for s in results.samples if (s.contender, s.stage.name) == (contender, name)]
            if moves := [move for sample in own for move in sample.moves]:
                yield [
                    contender,
                    name,
                    f"{len(moves)} in {len(own)} samples",
                    _in_ms(np.percentile([move.pause_s for move in moves], [50, 95, 100])),
                    number(statistics.median(move.slots for move in moves)),
                    number(statistics.median(move.size_bytes for move in moves)),
                ]


def _count_rows(results: Results) -> Iterator[list[object]]:
    for name in CONTENDERS:
        if own := [sample for sample in results.samples if sample.contender == name]:
            events = sum(sample.stage.events * sample.stage.repetitions for sample in own)
            sums = map(sum, zip(*(astuple(sample.counts) for sample in own), strict=True))
            cells = dict(zip((each.name for each in fields(Counts)), sums, strict=True))
            blank = () if CONTENDERS[name].is_product else ("illegal_transitions", "refused_writes")
            yield [name, f"{events:,}", *("" if k in blank else f"{n:,}" for k, n in cells.items())]


def render(results: Results, figures: Figures, context: dict[str, str]) -> str:
    hypotheses = verdicts.hypotheses(results, figures)
    conditions = verdicts.conditions(results, figures)
    counted = [each.name.replace("_", " ").capitalize() for each in fields(Counts)]
    moves = ["Contender", "Workload", "Moves", "Pause P50 / P95 / longest, ms", "Slots", "Bytes"]
    parts = [
        "# V1: flows beside pools and resident workers",
        "Paper 01, §14.3 to §14.7. Written by `python -m experiments.v1`, which computes every "
        f"verdict from the samples in `v1.h5`. Rounds: {results.rounds}."
        + (" **This is a quick run: its figures mean nothing.**" if results.quick else ""),
        *(f"**{name} failed on {names}: {cause}.**" for name, names, cause in results.failures),
        _summary("Hypothesis", hypotheses),
        _summary("Falsifying condition", conditions),
        "![Times](times.png)",
        _contenders(results),
        (Path(__file__).parent / "method.md").read_text(encoding="utf-8").strip(),
        "## Rules and evidence",
        *(part for finding in (*hypotheses, *conditions) for part in _finding(finding)),
        "## Waiting",
        "![Waiting](waits.png)",
        _waits(figures),
        "## Moves",
        "A pause is the whole job's, from M0 to M8. Slots and bytes are medians. The cost of "
        "warming the caches again is not measured.",
        markdown(moves, _move_rows(results)),
        "## Correctness",
        "Sums over all samples. Lost and doubled events are by each key's count. A refused write "
        "came under an old token. Redone events were started again after a kill.",
        markdown(["Contender", "Events", *counted], _count_rows(results)),
        "## Workloads",
        "The columns after the spans are for a warm repetition, and in G for the only one.",
        *_workloads(figures),
        "## Context",
        markdown(["Machine", ""], context.items()),
    ]
    return "\n\n".join(parts) + "\n"
