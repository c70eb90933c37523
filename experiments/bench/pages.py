"""The tables of the README and of `docs/figures.md`, which lie between markers in those pages."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from experiments.bench.model import Measured, Measurement, Ratio, Work
from experiments.bench.table import TIMES, UNITS, number
from experiments.bench.verdicts import Verdict, judge
from experiments.bench.works.contenders import CHUNKED, PRODUCT, SUBMITTED
from experiments.reports import ROOT, table

PAGES = [ROOT / "README.md", ROOT / "docs" / "figures.md"]
MARKED = re.compile(r"(<!--bench:(\w+)-->).*?(<!--/bench-->)", re.DOTALL)


@dataclass(frozen=True)
class Entry:
    """One of the product's rates, with its ratio to every peer or only to the fastest."""

    work: str
    subject: str = PRODUCT
    only_fastest: bool = False


HEADLINES = [
    Entry("words", only_fastest=True),
    Entry("keyed-count", only_fastest=True),
    Entry("column-count", only_fastest=True),
    Entry("k-mers", only_fastest=True),
    Entry("calls", only_fastest=True),
    Entry("calls", CHUNKED, only_fastest=True),
    Entry("grid-search", only_fastest=True),
]
COMPARISONS = {
    "flows": [*map(Entry, ["words", "keyed-count", "ping-pong", "jacobi", "jacobi-short"])],
    "calls": [
        Entry("calls"),
        Entry("calls", CHUNKED, only_fastest=True),
        Entry("calls", SUBMITTED, only_fastest=True),
        *map(Entry, ["emcee", "grid-search", "k-means", "ask", "farm"]),
    ],
    "columns": [*map(Entry, ["column-count", "k-mers", "bfs", "pagerank", "epidemic"])],
}


@dataclass(frozen=True)
class Comparison:
    """A rate and its ratios, all from one measurement. The fastest peer comes first."""

    title: str
    rate: str
    peers: list[tuple[str, Verdict]]


def comparisons(entries: list[Entry], measured: Measured) -> Iterator[Comparison]:
    by_name = {work.name: (work, found) for work, found in measured}
    return (_compare(entry, *by_name[entry.work]) for entry in entries if entry.work in by_name)


def _compare(entry: Entry, work: Work, found: Measurement) -> Comparison:
    peers = [
        (goal.other, judge(goal, found))
        for goal in work.goals
        if isinstance(goal, Ratio) and goal.subject == entry.subject
        if not goal.until_answer and not goal.other.startswith(PRODUCT)
    ]
    # A peer without a figure may be the fastest, so it must not be passed over.
    peers.sort(key=lambda peer: peer[1].estimate or 0)
    [ours] = (each for each in work.contenders if each.name == entry.subject)
    rates = found.series[ours.name].metrics.get("rate") if found.series else None
    rate = f"{number(statistics.median(rates))} {work.unit}" if rates else ""
    return Comparison(ours.title or work.title, rate, peers[: 1 if entry.only_fastest else None])


def _digits(value: float) -> str:
    return number(value) if value >= 99.95 else f"{value:#.{2 if value < 0.995 else 3}g}"


def result(verdict: Verdict, unit: str = TIMES) -> str:
    if verdict.estimate is None:
        return verdict.text
    interval = "\N{EN DASH}".join(map(_digits, verdict.interval or ()))
    return _digits(verdict.estimate) + unit + (interval and f" ({interval})")


def _comparison_table(entries: list[Entry], measured: Measured) -> str:
    rows = (
        [*(("", "") if place else (each.title, each.rate)), peer, result(verdict)]
        for each in comparisons(entries, measured)
        for place, (peer, verdict) in enumerate(each.peers)
    )
    return table(["Work", "A second", "Against", "Ratio"], rows)


def _provenance(measured: Measured) -> str:
    def seen(name: str) -> list[str]:
        return sorted({found.context[name] for _, found in measured if found.context})

    revisions = seen("revision")
    if not revisions:
        return "Nothing has been measured."
    cpus, cpu, filesystem, python = (
        " or ".join(seen(name)) for name in ("cpus", "cpu", "filesystem", "python")
    )
    machine = f"Measured on {cpus} {cpu} cores, {filesystem} and Python {python}"
    if len(revisions) > 1:
        return f"{machine}. **The works come from {len(revisions)} different revisions.**"
    return f"{machine}, at revision {revisions[0]}."


def _blocks(measured: Measured) -> dict[str, str]:
    costs, written = [], []
    for work, found in measured:
        for goal in (goal for goal in work.goals if goal.title):
            unit = TIMES if isinstance(goal, Ratio) else UNITS[goal.metric]
            rows = written if goal.metric == "written_mb" else costs
            rows.append([goal.title, result(judge(goal, found), unit)])
    return {
        "provenance": _provenance(measured),
        "headlines": _comparison_table(HEADLINES, measured),
        "costs": table(["What", "Measured"], costs),
        "written": table(["Program", "Written to disk"], written),
        **{name: _comparison_table(entries, measured) for name, entries in COMPARISONS.items()},
    }


def filled(page: Path, measured: Measured) -> str:
    """The page's text, with what lies between each pair of markers made from the measurements."""
    blocks, text = _blocks(measured), page.read_text(encoding="utf-8")
    return MARKED.sub(lambda found: f"{found[1]}\n{blocks[found[2]]}\n\n{found[3]}", text)
