import json
import os
import random
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from experiments.bench import __main__ as command
from experiments.bench import answers, data, launchers, processes, stencil, table, turns
from experiments.bench.launchers import Launcher
from experiments.bench.model import Contender, Measurement, Quantity, Ratio, Series, Work
from experiments.bench.report import Report
from experiments.bench.shapes import ACTIVE_FLOWS, active_keys
from experiments.bench.verdicts import judge
from experiments.bench.works import all_works


def contender(name, answer=10, calls=None, **launcher):
    def run(site, args):
        if calls is not None:
            calls.append(name)
        return Report(2.0, answer)

    return Contender(name, Launcher(run, **launcher), 10)


def work_of(*contenders, name="idle"):
    goals = [Ratio(contenders[0].name, other.name, 1) for other in contenders[1:]]
    return Work(name, name.title(), "items", lambda size: size, list(contenders), goals, rounds=4)


def measure(work, folder, **settings):
    return turns.measure(work, turns.Settings(folder, sys.executable, **settings), random.Random(0))


def measurement(**rates):
    series = {name: Series(1, metrics={"rate": values}) for name, values in rates.items()}
    return Measurement(False, {}, series)


def test_contenders_take_turns(tmp_path):
    calls = []
    work = work_of(contender("a", calls=calls), contender("b", calls=calls))
    series = measure(work, tmp_path, rounds=40)
    rounds = list(zip(calls[::2], calls[1::2], strict=True))
    assert rounds.count(("a", "b")) == rounds.count(("b", "a")) == 20
    assert series["a"].metrics == {"span_s": [2.0] * 40, "rate": [5.0] * 40}


def test_a_wrong_answer_gives_no_figure(tmp_path):
    work = work_of(contender("a"), contender("b", answer=9))
    found = Measurement(False, {}, measure(work, tmp_path))
    assert found.series["b"].metrics == {}
    assert judge(work.goals[0], found).text == "b failed: wrong answer"


def test_a_missing_peer_is_shown_as_not_run(tmp_path):
    work = work_of(contender("a"), contender("b", needs="no-such-distribution"))
    found = Measurement(False, {}, measure(work, tmp_path))
    assert "not run: not installed" in table.render([(work, found)])


def test_a_networked_peer_does_not_start_without_a_namespace(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "can_isolate", lambda: False)
    calls = []
    work = work_of(contender("a"), contender("b", calls=calls, opens_sockets=True))
    found = Measurement(False, {}, measure(work, tmp_path))
    assert calls == []
    assert "no network namespace" in table.render([(work, found)])


@pytest.mark.parametrize("launcher", [{"opens_sockets": True}, {"needs": "numpy"}])
def test_a_quick_run_starts_no_networked_or_optional_peer(tmp_path, launcher):
    calls = []
    work = work_of(contender("a", calls=calls), contender("b", calls=calls, **launcher))
    measure(work, tmp_path, quick=True)
    assert calls == ["a"]


def test_a_local_run_leaves_out_only_the_networked_peers(tmp_path):
    calls = []
    optional = contender("a", calls=calls, needs="numpy")
    networked = contender("b", calls=calls, needs="numpy", opens_sockets=True)
    series = measure(work_of(optional, networked), tmp_path, rounds=1, local=True)
    assert calls == ["a"]
    assert series["b"].not_run == "left out of a local run"


def test_an_isolated_command_has_a_network_of_its_own(tmp_path):
    if not processes.can_isolate():
        pytest.skip("no namespace can be made here")
    output = processes.execute(processes.isolated(["ip", "-json", "link", "show", "up"]), tmp_path)
    assert [link["ifname"] for link in json.loads(output)] == ["lo"]


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "TIMEOUT_S", 0.3)
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(processes.SampleFailed, match="no end"):
        processes.execute(["sh", "-c", "sleep 600 > pipe & wait"], tmp_path)
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # the pipe's last writer is gone
    os.close(reader)


@pytest.mark.parametrize(("twin", "seen"), [(True, "1"), (False, None)])
def test_only_the_twin_runs_in_pure_python(tmp_path, monkeypatch, twin, seen):
    monkeypatch.setenv("SMPDC_PURE_PYTHON", "inherited")
    tell = (
        "import os; from experiments.bench.report import Report; "
        "Report(1, os.environ.get('SMPDC_PURE_PYTHON')).print()"
    )
    monkeypatch.setattr(launchers, "mpirun", lambda ranks: [sys.executable, "-c", tell])
    site = launchers.Site(tmp_path, tmp_path, sys.executable)
    assert launchers.product("keyed_count", twin=twin).run(site, []).answer == seen


def test_ratios_are_paired_by_round():
    verdict = judge(Ratio("a", "b", 1.5), measurement(a=[2, 20, 1], b=[1, 10, 100]))
    assert verdict.estimate == 2
    assert verdict.interval == (0.01, 2)


@pytest.mark.parametrize(
    ("target", "text"),
    [(1, "met"), (2.5, "met, within noise"), (3.5, "not met, within noise"), (5, "not met")],
)
def test_a_verdict_says_when_the_target_is_inside_the_interval(target, text):
    assert judge(Ratio("a", "b", target), measurement(a=[2, 3, 4], b=[1, 1, 1])).text == text


def test_one_long_pause_breaks_a_limit_on_every_round():
    found = measurement(a=[10, 10, 200])
    assert judge(Quantity("a", "rate", 100, in_every_round=True), found).text == "not met"


def test_a_rerun_replaces_only_its_own_rows(tmp_path, monkeypatch):
    def run(answer, *args):
        pair = contender("a"), contender("send/recv", answer)
        works = [work_of(*pair, name="idle"), work_of(*pair, name="move")]
        monkeypatch.setattr(command, "all_works", lambda quick: works)
        result = CliRunner().invoke(command.main, ["--out", str(tmp_path), *args])
        return result.exit_code, data.load(tmp_path / "bench.h5")

    code, first = run(10)
    assert code == 0
    assert first["idle"].series["send/recv"].metrics["rate"] == [5.0] * 4
    assert run(10, "--quick") == (2, first)

    code, second = run(9, "--only", "move")
    assert code == 1
    assert second["idle"] == first["idle"]
    assert second["move"].series["send/recv"].failure == "wrong answer"
    assert "| Idle | a | 5 | send/recv | 5 |" in (tmp_path / "bench.md").read_text()
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("folder", ["published", "measured before"])
def test_a_local_run_cannot_drop_a_peer(tmp_path, monkeypatch, folder):
    calls = []
    works = [work_of(contender("a", calls=calls), contender("b", opens_sockets=True))]
    monkeypatch.setattr(command, "all_works", lambda quick: works)
    if folder == "published":
        monkeypatch.setattr(command, "PUBLISHED", tmp_path)
    else:
        data.save(tmp_path / "bench.h5", {"idle": measurement(a=[1], b=[1])})
    result = CliRunner().invoke(command.main, ["--out", str(tmp_path), "--local"])
    assert "idle would be without b: left out of a local run" in result.output
    assert (result.exit_code, calls) == (2, [])


def test_goals_name_contenders_of_their_work():
    for work in all_works(quick=False):
        names = {contender.name for contender in work.contenders}
        named = {goal.subject for goal in work.goals}
        assert named | {goal.other for goal in work.goals if isinstance(goal, Ratio)} == names
        assert len(names) == len(work.contenders)


def test_the_kernel_is_plain_jacobi():
    grid = np.random.default_rng(0).random((26, stencil.COLUMNS))
    plain = grid.copy()
    plain[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    stencil.relax(grid[1:-1], grid[0], grid[-1])
    assert np.array_equal(grid, plain)


def test_the_text_has_exactly_the_words_that_rates_are_counted_in(tmp_path):
    answers.write_text(tmp_path / "text", 5003)
    assert len((tmp_path / "text").read_text(encoding="utf-8").split()) == 5003


@pytest.mark.parametrize("flows", [4000, 10_000_000])
def test_active_flows_exist_and_are_shared_by_two_ranks(flows):
    keys = active_keys(flows)
    assert max(keys) < flows
    assert sum(key % 2 for key in keys) == len(keys) / 2 == ACTIVE_FLOWS / 2
