import re
import subprocess
import sys

import h5py
import pytest

from experiments.reports import ROOT
from experiments.v1 import jobs, report, samples, verdicts
from experiments.v1.break_even import break_even
from experiments.v1.census import Usage
from experiments.v1.contenders import B0, B1, B2, B3, B4, B5, CONTENDERS, FAMILIES
from experiments.v1.figures import Figures, Order, Side
from experiments.v1.folder import Reading
from experiments.v1.jobs import Results
from experiments.v1.samples import Counts, Move, Repetition, Sample
from experiments.v1.workloads import KEYS, WORKLOADS, PlainState, Stage, answer_to, right_answer


def results_of(times_s, rounds=5):
    """A full run's samples, which take 1 s or what `times_s` says. The largest come first."""
    results = Results(quick=False, rounds=rounds)
    for name, contender in CONTENDERS.items():
        stages = [stage for _, some in jobs.jobs_of(contender, quick=False) for stage in some]
        for stage in reversed(stages):
            workload = f"{stage.name} steady" if stage.steady_s else stage.name
            cells = (name, workload, stage.events), (name, workload), name
            base_s = next((times_s[cell] for cell in cells if cell in times_s), 1)
            for turn in range(rounds):
                time_s = base_s * (1 + turn / 100)
                repetitions = [Repetition(time_s, 1, 1, 1, 1, [time_s])] * stage.repetitions
                results.samples.append(Sample(name, stage, turn, 1, 2, repetitions, Counts()))
    return results


def judged(results):
    figures = Figures(results.samples)
    found = *verdicts.hypotheses(results, figures), *verdicts.conditions(results, figures)
    return {finding.name[:3]: finding.verdict for finding in found}


def test_overlapping_intervals_show_nothing():
    assert set(judged(results_of({B5: 1.02, B4: 0.98})).values()) == {"not shown", "not measured"}


@pytest.mark.parametrize(
    ("times_s", "name", "verdict"),
    [
        ({(B3, "C"): 0.5}, "H01", "supported on C"),
        ({(B1, "B"): 2}, "H01", "supported against one pool only, on B"),
        ({B3: 2}, "H01", "not supported"),
        ({(B4, "C"): 0.5}, "H02", "supported on C"),
        ({(B4, "C"): 2}, "H02", "not supported"),
        ({(B0, "E"): 0.5}, "H05", "supported on E"),
        ({B5: 0.5}, "H05", "not supported"),
        ({(B2, "B"): 0.5, (B2, "G"): 2}, "1", "holds on B"),
        ({(B2, "C steady"): 0.5, (B2, "H"): 0.5}, "1", "holds on H, C (steady)"),
        ({(B2, "G", 200): 0.5, (B2, "G", 12_800): 2}, "1", "depends on the size on G"),
        ({B2: 2}, "1", "does not hold"),
        ({(B4, "E0"): 0.5}, "2", "holds on E"),
        ({(B0, "A"): 0.5}, "6", "holds on A"),
        ({(B0, "A"): 2}, "6", "does not hold"),
        ({(B1, "B"): 2, (B5, "D"): 0.5}, "8", "holds on B; does not hold on D"),
    ],
)
def test_a_verdict_follows_the_data(times_s, name, verdict):
    assert judged(results_of(times_s))[name] == verdict


@pytest.mark.parametrize(
    ("times_s", "rounds", "order"),
    [
        ((2, 2, 1), 4, Order.SLOWER),
        ((2, 2, 2), 3, Order.NOT_SHOWN),
        ((2, 1, 1), 5, Order.NOT_SHOWN),
        ((2, 2, 0.5), 5, Order.MIXED),
    ],
)
def test_a_difference_takes_four_rounds_and_two_sizes_that_agree(times_s, rounds, order):
    sizes = WORKLOADS["B"].sizes
    cells = {(B5, "B", size): time_s for size, time_s in zip(sizes, times_s, strict=True)}
    figures = Figures(results_of(cells, rounds).samples)
    assert figures.compare(Side(B5, "B"), Side(B2, "B")).order is order


def test_resilience_takes_kills_and_moves_and_falls_to_one_wrong_answer():
    results = results_of({}, rounds=1)
    sample = next(each for each in results.samples if each.contender == B5)
    sample.counts.kills = 1
    assert judged(results)["H04"] == "not shown"
    sample.moves.append(Move(0.01, 1, 10))
    assert judged(results)["H04"] == "supported"
    sample.counts.doubled = 1
    assert judged(results).items() >= {"H04": "contradicted", "7": "holds"}.items()
    figures = Figures(results.samples)
    assert figures.estimate(Side(B5, sample.stage.name), sample.stage.events) is None
    assert "### H04-RESILIENCE: contradicted" in report.render(results, figures, {})


@pytest.mark.parametrize(
    ("spans_s", "shown_from", "events"),
    [
        ((2, 2, 1.25, 0.25, 0.5, 0.5), 6400, 4000),
        ((2, 0.5, 2, 1.5, 0.5, 0.5), 12_800, 9600),
        ((2, 2, 2, 0.5, 0.5, 2), None, None),
        ((0.5,) * 6, 200, None),
    ],
)
def test_recovery_wins_from_the_size_after_its_last_loss(spans_s, shown_from, events):
    sizes = *WORKLOADS["G"].sizes, *jobs.LONG_G
    cells = {(B5, "G", size): span_s for size, span_s in zip(sizes, spans_s, strict=True)}
    found = break_even(Figures(results_of(cells).samples))
    assert found.shown_from == shown_from
    assert (found.events and round(found.events.median)) == events


def test_the_report_has_sizes_in_order_and_an_interval_for_each_ratio():
    results = results_of({(B5, "G", 200): 2, (B5, "G", 25_600): 0.5})
    text = report.render(results, Figures(results.samples), {})
    row = next(line for line in text.splitlines() if line.startswith("| B5 on G | B2 on G"))
    ratios = re.findall(r"([\d,]+): ([\d.]+) \([\d.]+ to [\d.]+\)", row)
    assert [size for size, _ in ratios] == ["200", "800", "3,200", "6,400", "12,800", "25,600"]
    assert [ratio for _, ratio in ratios] == ["2", "1", "1", "1", "1", "0.5"]
    assert "**B5 is faster from 25,600 events on**" in text


def states_of(answer, number):
    return {KEYS * number + key: {"count": n, "total": s} for key, (n, s) in answer.items()}


def test_lost_and_doubled_events_and_changed_states_are_counted():
    answer = right_answer(Stage("B", 640, 2), laps=2)
    states = states_of(answer, 1)
    assert samples.compare(answer, 1, states) == Counts()
    del states[KEYS]
    states[KEYS + 1]["count"] += 3
    states[KEYS + 2]["total"] += 1
    assert samples.compare(answer, 1, states) == Counts(lost=20, doubled=3, wrong_states=3)


@pytest.mark.parametrize(
    ("marks", "started", "counts"),
    [
        ([(0, 1), (64, 2), (0, 5)], 3, Counts()),
        ([(0, 1), (64, 2), (0, 5)], 4, Counts(lost=1)),
        ([(0, 1), (0, 2)], 2, Counts(doubled=1, wrong_states=1)),
        ([(0, 1), (64, 3)], 2, Counts(doubled=1, wrong_states=1)),
    ],
    ids=["right", "without effect", "twice", "after the stop"],
)
def test_a_cancelled_repetition_holds_just_the_events_that_it_started(marks, started, counts):
    stage = Stage("H", 1000, 2)
    count, total = answer_to(stage, [event for event, _ in marks])[0]
    states = {0: {"count": count, "total": total, "marks": marks}}
    assert samples.compare_cancelled(stage, states, [(1, 2), (4, 5)], started) == counts


def test_a_steady_state_counts_its_laps_and_the_commits_inside_it():
    moments = ("begin", 10), ("lap", 11), ("lap", 14), ("end", 16)
    readings = [Reading(1, moment, at_s, {}) for moment, at_s in moments]
    found = samples.repetition(Stage("B", 1, 2, 5), 0, readings, {}, [9, 12, 15, 17])
    assert found == Repetition(6, 0, 0, 0, 0, [1, 3, 2], laps=3, commits=2)


def test_a_repetition_is_charged_for_killed_and_new_processes():
    readings = [
        Reading(0, "begin", 10, {1: Usage(1, 10, 0, 100)}),
        Reading(0, "kill", 11, {1: Usage(3, 30, 1, 300)}),
        Reading(0, "begin", 12, {2: Usage(1, 1, 0, 100)}),
        Reading(0, "end", 15, {2: Usage(4, 5, 2, 200)}),
    ]
    found = samples.repetition(Stage("G", 1, 1), 0, readings, {0: {"marks": [(0, 13)]}}, [])
    assert found == Repetition(5, 6, 25, 3, 300, [3])


@pytest.mark.parametrize(("name", "crosses"), [("E", True), ("E0", False)])
def test_only_the_control_keeps_its_walks_on_one_worker(name, crosses):
    stage = Stage(name, WORKLOADS[name].tiny, 1)
    handle, letters = stage.handler(), stage.letters(stage.inputs)
    assert any((handle(PlainState(), key, n)[0] - key) % 2 for key, n in letters) == crosses
    assert sum(count for count, _ in right_answer(stage, 1).values()) == stage.events


@pytest.mark.slow
def test_a_quick_run_gets_right_answers_through_real_kills(tmp_path):
    command = [sys.executable, "-m", "experiments.v1", "--quick", "--out", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with h5py.File(tmp_path / "v1.h5") as file:
        found = file["samples"]
        cells = list(zip(found["contender"].asstr(), found["workload"].asstr(), strict=True))
        redone = {cell: n for cell, n in zip(cells, found["redone"], strict=True) if n > 0}
        assert file["repetitions/cpu_s"][:].min() > 0
        assert file["repetitions/commits"][:][file["repetitions/laps"][:] > 1].max() > 0
    assert {(name, w) for name in (B0, B2, B3, B4, B5) for w in FAMILIES[:-1]} <= set(cells)
    assert {name for name, workload in cells if workload == "H"} == {B0, B2, B5}
    assert set(redone) == {(B0, "G"), (B2, "G"), (B5, "G")}
    assert "not run: left out of a quick run" in (tmp_path / "v1.md").read_text(encoding="utf-8")
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")
