"""Two pictures: every contender's time on each workload, and the three ways of waiting."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from experiments.v1.contenders import B0, B1, B2, B3, B4, B5, FAMILIES, WAIT_FAMILIES, WAITS, short
from experiments.v1.figures import Estimate, Figures, Side, cpu_per_event_s, heading
from experiments.v1.workloads import WORKLOADS

LOOKS = {
    B0: ("standard pool", "#999999", "s"),
    B1: ("Dask", "#e69f00", "s"),
    B2: ("resident mpi4py", "#000000", "s"),
    B3: ("flows, unpinned", "#56b4e9", "o"),
    B4: ("flows, pinned", "#009e73", "o"),
    B5: ("flows, default", "#0050a0", "o"),
}
WAIT_COLOURS = dict(zip(WAITS, ("#d55e00", "#0050a0", "#009e73"), strict=True))
DPI = 100


def _point(axes: Axes, x: float, found: Estimate, scale: float, colour: str, marker: str) -> None:
    low, high = found.interval or (found.median, found.median)
    axes.plot([x, x], [scale * low, scale * high], color=colour, linewidth=1.2)
    axes.plot(x, scale * found.median, marker, color=colour, markersize=5)


def _dress(axes: Axes, figures: Figures, name: str, label: str) -> None:
    sizes = figures.sizes(name)
    axes.set(yscale="log", xlabel="events", ylabel=label, xlim=(-0.5, max(len(sizes), 1) - 0.5))
    axes.set_title(heading(name), fontsize=10, loc="left")
    axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes], fontsize=9)
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.3, high * 1.3)
    steps = (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 5, 7)
    axes.yaxis.set_major_locator(LogLocator(subs=steps))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    for x in range(1, len(sizes)):
        axes.axvline(x - 0.5, color="#e5e5e5", linewidth=0.8)
    axes.grid(axis="y", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def _time_label(name: str) -> str:
    if WORKLOADS[name].cancel_s:
        return "from the request until stopped, ms"
    return "median latency, ms" if WORKLOADS[name].gap_s else "span, ms"


def draw_times(figures: Figures, path: Path) -> None:
    figure = Figure(figsize=(12, 10), layout="constrained")
    *panels, corner = figure.subplots(3, 3).flat
    for axes, name in zip(panels, (*FAMILIES, "H"), strict=True):
        for x, size in enumerate(figures.sizes(name)):
            for turn, (contender, (_, colour, marker)) in enumerate(LOOKS.items()):
                if found := figures.estimate(Side(contender, name), size):
                    _point(axes, x + 0.13 * (turn - 2.5), found, 1000, colour, marker)
        _dress(axes, figures, name, _time_label(name))
    legend = {
        f"{short(contender)}: {words}": Line2D([], [], color=colour, marker=marker, linestyle="")
        for contender, (words, colour, marker) in LOOKS.items()
    }
    title = "Median and 95% interval; lower is better.\nWarm, except G."
    corner.legend(legend.values(), legend, loc="center", frameon=False, title=title)
    corner.set_axis_off()
    figure.savefig(path, dpi=DPI)


def draw_waits(figures: Figures, path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    for (times, costs), name in zip(figure.subplots(2, 2), WAIT_FAMILIES, strict=True):
        for x, size in enumerate(figures.sizes(name)):
            for turn, (wait, contender) in enumerate(WAITS.items()):
                side, at = Side(contender, name), x + 0.2 * (turn - 1)
                if found := figures.estimate(side, size):
                    _point(times, at, found, 1000, WAIT_COLOURS[wait], "o")
                if found := figures.estimate(side, size, cpu_per_event_s):
                    _point(costs, at, found, 1e6, WAIT_COLOURS[wait], "o")
        _dress(times, figures, name, _time_label(name))
        _dress(costs, figures, name, "CPU time an event, µs")
    legend = {
        f"--wait {wait}": Line2D([], [], color=colour, marker="o", linestyle="")
        for wait, colour in WAIT_COLOURS.items()
    }
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=DPI)
