"""`smpdc trace`: what it says, and that its picture can be read at any size of run."""

import json
import sys
from itertools import combinations

import pytest
from click.testing import CliRunner
from matplotlib.text import Text

from smpdc_mpi.cli import trace as command
from smpdc_mpi.cli.timeline import draw
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.store.trace import Event


def trace_of(*jobs):
    """Each job is its ranks and its seconds. All but the last are killed, and 0 ranks roll back."""
    events, now_s, ranks = [], 1.8e9, 0
    for number, ((size, took_s), following) in enumerate(
        zip(jobs, [*jobs[1:], (0, 0)], strict=True), 1
    ):
        ranks = size or ranks
        events.append(Event(now_s, number, 0, "refence", {"ranks": ranks, "rollback": not size}))
        now_s += took_s
        load = {"took_s": took_s, "flows": 60, "tasks": 30}
        events += [Event(now_s, number, rank, "load", load) for rank in {0, ranks - 1}]
        events.append(Event(now_s, number, 0, "M8", {"took_s": 0, "pause_s": took_s / 50}))
        events.append(Event(now_s, number, 0, "commit", {}))
        if following[0]:
            events.append(Event(now_s, number, 0, "kill", {}))
            now_s += 3600
    return events


def drawn_labels(figure, monkeypatch):
    """Each text that is really drawn, with its box."""
    labels, draw_text = {}, Text.draw

    def recorded(text, renderer):
        if text.get_visible() and text.get_text():
            labels[text] = text.get_text(), text.get_window_extent(renderer)
        draw_text(text, renderer)

    monkeypatch.setattr(Text, "draw", recorded)
    figure.draw_without_rendering()
    return list(labels.values())


@pytest.mark.parametrize(
    "jobs",
    [
        [(1, 0)],
        [(2, 0.01), (3, 0.01), (0, 0.01), (16, 100), (8, 0.01)],
        [(24, 1 + number % 7) for number in range(40)],
        [(1024, 3e6), (512, 4e5), (0, 1), (1000, 2e6)],
    ],
    ids=["at once", "short jobs", "many jobs", "many ranks for weeks"],
)
def test_no_label_overprints_another_or_leaves_the_picture(jobs, monkeypatch):
    figure = draw(trace_of(*jobs), "a_long_name_" * 20)
    labels = drawn_labels(figure, monkeypatch)
    assert {"jobs", "commits", "rank 0", "killed"} <= {text for text, _ in labels}
    assert not [(a, b) for (a, one), (b, other) in combinations(labels, 2) if one.overlaps(other)]
    for text, box in labels:
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), text


def test_the_picture_names_the_ranks_of_each_job(monkeypatch):
    figure = draw(trace_of((1, 10), (4, 5), (0, 5), (2, 2.5)), "a.run")
    texts = {text for text, _ in drawn_labels(figure, monkeypatch)}
    assert {"job 1, on 1 rank", "job 2, on 4 ranks", "2 ranks", "rank 3", "rollback"} <= texts


def test_a_job_whose_start_was_purged_is_drawn(monkeypatch):
    figure = draw(trace_of((3, 10))[1:], "a.run")
    assert "rank 2" in {text for text, _ in drawn_labels(figure, monkeypatch)}


@pytest.fixture
def trace(tmp_path, monkeypatch):
    class Run:
        def __init__(self, _disk):
            self.trace = lambda: trace_of((1, 10), (4, 5), (0, 5))

    monkeypatch.setattr(command, "Run", Run)
    monkeypatch.chdir(tmp_path)
    return lambda file: CliRunner().invoke(command.trace, ["a.run", file])


def test_without_matplotlib_all_but_the_picture_works(trace, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    jobs = "Job 1: 1 rank, killed.\nJob 2: 4 ranks, rolled back once.\n"
    refused = trace("a.png")
    assert refused.output == jobs
    assert isinstance(refused.exception, Refused)
    assert "the extra `plot`" in str(refused.exception)
    assert trace("a.json").output == f"{jobs}Wrote a.json.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]
    names = {each["name"] for each in json.loads((tmp_path / "a.json").read_text())["traceEvents"]}
    assert {"job starts", "rollback", "kill", "move: work goes on"} <= names
    assert not names & {"refence", "M8"}
