"""The trace as a picture: a lane of load for each rank, and the jobs and their commits above."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from smpdc_mpi.cli.traced_jobs import TracedJob, jobs_of
from smpdc_mpi.store.trace import Event

_FLOWS, _TASKS, _MOVE, _KILL, _INK, _JOB, _ABSENT = (
    "#4C78A8", "#72B7B2", "#F58518", "#D62728", "#333333", "#DCE6F1", "#E6E6E6",
)  # fmt: skip
_ARROW = {"arrowstyle": "-|>", "color": _MOVE, "linewidth": 2, "shrinkA": 0, "shrinkB": 0}
_LANE_HEIGHT = 0.82
# Days in a queue would leave no room for the jobs, so a gap is at most this share of their time.
_LONGEST_GAP = 0.06
_MOST_NAMED_RANKS = 24
_LONGEST_TITLE = 60
_LABEL_MARGINS_PX = 28

type _Clock = Callable[[Event], float]


def draw(events: list[Event], title: str) -> Figure:
    jobs, shifts = jobs_of(events), _shifts(events)
    ranks = max(job.ranks for job in jobs)
    lanes_in = min(0.45 * ranks, 12)
    figure = Figure(figsize=(11, 2.0 + lanes_in), dpi=130, layout="constrained")
    above, lanes = figure.subplots(2, sharex=True, height_ratios=(0.7, lanes_in))

    def at(event: Event) -> float:
        return event.time_s + shifts[event.incarnation]

    lanes.set_xlim(0, max(max(map(at, events)) * 1.01, 0.01))
    _draw_jobs(above, lanes, jobs, at)
    _draw_commits(above, events, at)
    _draw_load(lanes, events, at)
    _draw_moves(lanes, events, at)

    above.set_yticks([0.5, 1.5], ["jobs", "commits"])
    above.set_ylim(2, 0)
    shown = range(0, ranks, -(-ranks // _MOST_NAMED_RANKS))
    lanes.set_yticks([rank + 0.55 for rank in shown], [f"rank {rank}" for rank in shown])
    lanes.set_ylim(ranks + 0.05, 0)
    lanes.set_xlabel("seconds (long waits between jobs are shortened)")
    lanes.ticklabel_format(axis="x", style="plain")
    title = title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 1]}…"
    above.set_title(title, loc="left", fontweight="bold", parse_math=False)
    above.tick_params(length=0)
    above.spines[:].set_visible(False)
    lanes.tick_params(axis="y", length=0)
    lanes.spines[["top", "right", "left"]].set_visible(False)
    legend = _legend(has_rollbacks=any(job.rollbacks for job in jobs))
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.draw_without_rendering()  # The layout decides how wide each job is.
    _label_jobs(above, jobs, at)
    return figure


def _shifts(events: list[Event]) -> dict[int, float]:
    """What to add to each incarnation's times, so that they start at 0 and have no long gaps."""
    incarnations = [list(some) for _, some in groupby(events, lambda event: event.incarnation)]
    longest_s = _LONGEST_GAP * sum(some[-1].time_s - some[0].time_s for some in incarnations)
    shifts, drawn_s, last_s = {}, 0.0, events[0].time_s
    for some in incarnations:
        start_s, end_s = some[0].time_s, some[-1].time_s
        drawn_s += min(max(start_s - last_s, 0), longest_s)
        shifts[some[0].incarnation] = drawn_s - start_s
        drawn_s, last_s = drawn_s + end_s - start_s, end_s
    return shifts


def _draw_jobs(above: Axes, lanes: Axes, jobs: list[TracedJob], at: _Clock) -> None:
    """A bar for each job. A lane is grey wherever no job had that rank."""
    spans = [(at(job.first), at(job.last) - at(job.first)) for job in jobs]
    above.broken_barh(spans, (0.08, 0.84), facecolor=_JOB, edgecolor=_FLOWS, linewidth=0.6)
    lanes.set_facecolor(_ABSENT)
    for span, job in zip(spans, jobs, strict=True):
        lanes.broken_barh([span], (0, job.ranks + 0.05), facecolor="white")
    kills = [at(job.last) for job in jobs if job.was_killed]
    above.plot(kills, [0.5] * len(kills), "X", color=_KILL, markersize=10)
    rollbacks = [at(event) for job in jobs for event in job.rollbacks]
    bottom = max(job.ranks for job in jobs)
    lanes.vlines(kills, 0, bottom, color=_KILL, linewidth=1.5, zorder=3)
    lanes.vlines(rollbacks, 0, bottom, color=_INK, linestyle="--", linewidth=1, zorder=3)


def _label_jobs(axes: Axes, jobs: list[TracedJob], at: _Clock) -> None:
    """Each bar gets the longest label that fits inside it, if any does."""
    for job in jobs:
        start_s, end_s = at(job.first), at(job.last)
        (left, _), (right, _) = axes.transData.transform([(start_s, 0), (end_s, 0)])
        for text in (f"job {job.number}, on {job.size}", job.size, str(job.ranks)):
            label = axes.text((start_s + end_s) / 2, 0.52, text, ha="center", va="center")
            if label.get_window_extent().width + _LABEL_MARGINS_PX <= right - left:
                break
            label.remove()


def _draw_commits(axes: Axes, events: list[Event], at: _Clock) -> None:
    commits = [at(event) for event in events if event.kind == "commit"]
    axes.vlines(commits, 1.2, 1.8, color=_INK, linewidth=1.2)


def _draw_load(axes: Axes, events: list[Event], at: _Clock) -> None:
    by_rank = defaultdict(list)
    for event in events:
        if event.kind == "load":
            by_rank[event.rank].append(event)
    for rank, samples in by_rank.items():
        times = [t for each in samples for t in (at(each) - each.facts["took_s"], at(each))]
        for colour, kinds in ((_TASKS, ("flows", "tasks")), (_FLOWS, ("flows",))):
            shares = (min(sum(each.facts[kind] for kind in kinds), 100) / 100 for each in samples)
            tops = [rank + 1 - _LANE_HEIGHT * top for share in shares for top in (share, 0)]
            axes.fill_between(times, tops, rank + 1, step="post", color=colour, linewidth=0)


def _draw_moves(axes: Axes, events: list[Event], at: _Clock) -> None:
    for event in events:
        if event.kind == "M8":
            axes.axvspan(at(event) - event.facts["pause_s"], at(event), color=_MOVE, alpha=0.25)
        for source in event.facts["sources"] if event.kind == "M7" else ():
            head, tail = (at(event), event.rank + 0.6), (at(event), source + 0.6)
            axes.annotate("", head, tail, arrowprops=_ARROW)


def _legend(has_rollbacks: bool) -> list[Patch | Line2D]:
    rollback = Line2D([], [], color=_INK, linestyle="--", linewidth=1, label="rollback")
    return [
        Patch(color=_FLOWS, label="busy with flows"),
        Patch(color=_TASKS, label="busy with tasks"),
        Patch(color=_ABSENT, label="not running"),
        Line2D([], [], color=_MOVE, marker="v", linewidth=2, label="flows move"),
        Line2D([], [], color=_KILL, marker="X", linestyle="", markersize=9, label="killed"),
        *([rollback] if has_rollbacks else []),
    ]
