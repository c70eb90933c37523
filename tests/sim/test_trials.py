"""A quick share of the campaign."""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from smpdc_mpi.runtime.work.task_retries import TaskOutcomes
from smpdc_mpi.sim import occurrences
from smpdc_mpi.sim.trial import Scenario, Trial

CAMPAIGN = Path(__file__).parents[2] / "experiments" / "seeds.py"
HISTORIES = """
import sys
from smpdc_mpi.sim.trial import Scenario, Trial

for seed in map(int, sys.argv[1:]):
    scenario = Scenario(
        raises=True, crashes=True, broken=True, inbox_messages=4, payers=True, skewed=True
    )
    trial = Trial(seed, scenario=scenario)
    trial.run()
    print(seed, trial.cluster.checkers.history[-1].hash, trial.cluster.scheduler.now_s)
"""


@pytest.mark.timeout(600)
def test_the_first_seeds_break_no_invariant_and_reach_all_that_the_campaign_counts():
    happened = Counter()
    for seed in range(100):
        scenario = Scenario.of(seed)
        if seed > 40 and not happened[occurrences.MOVED_PARKED]:  # One seed in 100 gets there.
            scenario = replace(scenario, columns=True, raises=True)
        trial = Trial(seed, scenario=scenario)
        trial.run()
        assert trial.cluster.checkers.history[-1].state == "finished", seed
        happened += trial.happened
        missing = [name for name in occurrences.NAMES if not happened[name]]
        if seed >= 40 and not missing:
            break
    assert missing == []


def test_an_undisturbed_plain_run_counts_none_of_them():
    trial = Trial(0, (), scenario=Scenario())
    trial.run()
    assert [name for name in occurrences.NAMES if trial.happened[name]] == []


def test_tasks_in_the_scenario_crashes_both_raise_and_lose_their_process(monkeypatch):
    causes, crashed = set(), TaskOutcomes.crashed

    def note_the_cause(self, row, crash, took_s):
        causes.add(crash.cause)
        return crashed(self, row, crash, took_s)

    monkeypatch.setattr(TaskOutcomes, "crashed", note_the_cause)
    Trial(0, (), scenario=Scenario(crashes=True)).run()
    assert causes == {"exception", "signal"}


@pytest.mark.slow
def test_one_seed_gives_one_history_whatever_ran_before_and_whatever_the_hash_seed():
    def histories(hash_seed, seeds):
        command = [sys.executable, "-c", HISTORIES, *seeds]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return sorted(subprocess.check_output(command, env=environment).splitlines())

    forwards = histories("1", "123")
    assert len({line.split()[1] for line in forwards}) == 3
    assert forwards == histories("2", "321")


@pytest.mark.slow
def test_256_ranks_under_4_masters_commit_with_three_messages_a_rank():
    trial = Trial(0, (), ranks=256, workers_per_master=63, scenario=Scenario())
    run = trial.run()
    assert run.job.masters == [0, 64, 128, 192]
    checkers = trial.cluster.checkers
    messages = sum(
        checkers.messages[kind] for kind in ("SealRequest", "Sealed", "ManifestReady", "Committed")
    )
    commits = len(checkers.history) - 1
    # The job's end can overtake the news of its last commit.
    assert 0 <= commits * (3 * (256 - 4) + 4 * 4 - 1) - messages < 256


@pytest.mark.slow
def test_the_campaign_writes_its_report(tmp_path):
    sizes = ["--seeds", "2", "--jobs", "1", "--large-seeds", "1", "--large-ranks", "4"]
    subprocess.run([sys.executable, CAMPAIGN, *sizes, "--out", tmp_path / "report.md"], check=True)
    report = (tmp_path / "report.md").read_text()
    assert "| seeds | 2 | 1 |\n| violations | 0 | 0 |" in report
    assert all(f"| {name} |" in report for name in occurrences.NAMES)
    assert "| Ready → Active |" in report


def test_a_trial_goes_on_if_its_last_job_is_removed_before_the_run_is_replaced():
    class Late(Trial):
        def _replace(self):
            pass

        def check_exit(self, job, ended):
            super().check_exit(job, ended)
            if not self._run_seed:
                Trial._replace(self)
                self.cluster.scheduler.after(1e-6, lambda: self.remove(self.jobs[-1]))

    assert Late(0, (), scenario=Scenario(replaced=True)).run()._origin.seed == 1
