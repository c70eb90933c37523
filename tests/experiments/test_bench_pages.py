"""The README, the figures and the plot say what the benchmark's data say."""

import re
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from experiments.bench import __main__ as command
from experiments.bench import data, launchers, pages, plot, table
from experiments.bench.model import Measurement, Ratio, Series
from experiments.bench.verdicts import FEWEST_FOR_INTERVAL, Verdict
from experiments.bench.works import all_works
from experiments.bench.works.contenders import BATCHED, PRODUCT

README, FIGURES = pages.PAGES
CONTEXT = dict.fromkeys(["cpus", "cpu", "filesystem", "python", "revision"], "x")


@pytest.fixture
def stored():
    """Made-up measurements of every work, in which all contenders are alike."""

    def series(work, size):
        metrics = ["rate", *(goal.metric for goal in work.goals)]
        return Series(size, metrics={metric: [1.0, 2.0, 3.0] for metric in metrics})

    return {
        work.name: Measurement(
            False, dict(CONTEXT), {each.name: series(work, each.size) for each in work.contenders}
        )
        for work in all_works(quick=False)
    }


def row(page, stored, start):
    lines = pages.filled(page, command.current(stored)).splitlines()
    return next(line for line in lines if line.startswith(f"| {start} |"))


def test_the_pages_hold_the_stored_figures():
    """`python -m experiments.bench --redraw` mends a difference."""
    measured = command.current(data.load(command.PUBLISHED / "bench.h5"))
    for page in pages.PAGES:
        assert pages.MARKED.search(page.read_text())
        assert page.read_text() == pages.filled(page, measured)
    assert (command.PUBLISHED / "bench.md").read_text() == table.render(measured)


def test_the_measured_program_is_the_readmes():
    program = (launchers.HERE / "programs" / "words.py").read_text()
    assert f"```python\n{program}```" in README.read_text()


def test_every_ratio_has_rounds_enough_for_an_interval():
    assert min(work.rounds for work in all_works(quick=False)) >= FEWEST_FOR_INTERVAL


def test_the_figures_show_every_peer_and_no_target(stored):
    text = pages.filled(FIGURES, command.current(stored))
    assert not re.search("not run|≥|≤", text)
    for work in all_works(quick=False):
        for goal in work.goals:
            if isinstance(goal, Ratio) and not goal.other.startswith(PRODUCT):
                assert f"| {goal.other} | 1.00" in text


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_the_fastest_peer_comes_first_with_its_interval(stored, page):
    stored["words"].series[BATCHED].metrics["rate"] = [2.0, 8.0, 30.0]
    ratio = f"0.25{table.TIMES} (0.10\N{EN DASH}0.50)"
    assert row(page, stored, "`words.py`") == f"| `words.py` | 2 words | {BATCHED} | {ratio} |"


def test_a_peer_that_failed_is_not_passed_over(stored):
    series = stored["words"].series[BATCHED]
    series.failure, series.metrics = "exit 1", {}
    assert "failed: exit 1" in row(README, stored, "`words.py`")


@pytest.mark.parametrize("change", ["size", "peer", "metric"])
def test_figures_of_a_work_that_has_changed_are_not_shown(stored, change):
    series = stored["words"].series
    if change == "size":
        series[PRODUCT].size += 1
    elif change == "peer":
        del series[BATCHED]
    else:
        series[PRODUCT].metrics = {"another": [1.0, 2.0, 3.0]}
    assert row(README, stored, "`words.py`").endswith("| not run |")


def test_the_figures_say_when_works_come_from_different_revisions(stored):
    assert "at revision x." in pages.filled(FIGURES, command.current(stored))
    stored["idle"].context["revision"] = "y"
    assert "2 different revisions" in pages.filled(FIGURES, command.current(stored))


@pytest.mark.parametrize(
    ("interval", "outcome"),
    [((1.1, 3), plot.WIN), ((0.2, 0.9), plot.LOSS), ((0.9, 3), plot.UNDECIDED)],
)
def test_a_colour_follows_from_the_interval(interval, outcome):
    assert plot.outcome(Verdict("", (), sum(interval) / 2, interval)) == outcome


def test_the_plot_has_the_words_of_the_page_and_no_label_on_another(stored):
    measured = command.current(stored)
    figure = plot.figure_of(measured)
    FigureCanvasAgg(figure).draw()
    [axes] = figure.axes
    labels = [*axes.get_yticklabels(), *axes.texts]
    text = pages.filled(FIGURES, measured).replace("`", "")
    assert all(f"| {label.get_text()} |" in text for label in labels)
    boxes = [each.get_window_extent() for each in [*labels, *figure.legends]]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
