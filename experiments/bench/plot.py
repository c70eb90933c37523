"""The ratios against the peers on one logarithmic axis, in the words and order of their page."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from experiments.bench import pages
from experiments.bench.model import Measured
from experiments.bench.table import TIMES
from experiments.bench.verdicts import Verdict

WIN, LOSS, UNDECIDED = "Win", "Loss", f"Undecided: the interval spans 1{TIMES}"
COLOURS = {WIN: "#0072b2", LOSS: "#d55e00", UNDECIDED: "#888888"}


def outcome(verdict: Verdict) -> str:
    low, high = verdict.interval or (1, 1)
    return WIN if low > 1 else LOSS if high < 1 else UNDECIDED


def figure_of(measured: Measured) -> Figure:
    entries = [entry for table in pages.COMPARISONS.values() for entry in table]
    rows: list[tuple[str, Verdict | None]] = []
    for comparison in pages.comparisons(entries, measured):
        rows += [(comparison.title, None), *comparison.peers]

    figure = Figure(figsize=(9, 1.2 + 0.21 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(rows)), [label.replace("`", "") for label, _ in rows])
    for row, ((_, verdict), label) in enumerate(zip(rows, axes.get_yticklabels(), strict=True)):
        if verdict is None:
            label.set_fontweight("bold")
            axes.axhline(row - 0.5, color="#dddddd", linewidth=0.6, zorder=0)
            continue
        text = pages.result(verdict)
        axes.text(1.01, row, text, transform=axes.get_yaxis_transform(), va="center")
        if verdict.estimate is not None:
            colour = COLOURS[outcome(verdict)]
            axes.plot(verdict.estimate, row, "o", color=colour, markersize=5)
            axes.plot(verdict.interval or (), [row] * len(verdict.interval or ()), color=colour)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel="Our rate over the peer's", ylim=(len(rows), -1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}" + TIMES))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", length=0)
    axes.tick_params(axis="x", top=True, labeltop=True)
    axes.spines[["left", "right"]].set_visible(False)
    marks = [Line2D([], [], color=colour, marker="o", markersize=5) for colour in COLOURS.values()]
    figure.legend(marks, COLOURS, loc="outside upper center", ncols=3, frameon=False)
    return figure


def draw(measured: Measured, path: Path) -> None:
    figure_of(measured).savefig(path, dpi=110)
