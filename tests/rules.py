"""Switching a rule of the protocol off, which the simulator must notice.

Seeds are tried in order, so a change to the runtime may change which one finds the violation. That
seed must then pass with the rule back on.
"""

from dataclasses import replace

import pytest

from smpdc_mpi.sim import faults, simulation
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.lifecycle import LifecycleChecker
from smpdc_mpi.sim.trial import Scenario, Trial

ONCE, ORDER, WRITER, HISTORY = "exactly once", "order", "one writer", "one history"
EARLY, MISSING, PROGRESS = "nothing early", "nothing named is missing", "progress"
PLACED, PACING, LIFECYCLE = "a move holds", "pacing", "lifecycle"
SEEDS = 150
STUCK_S = 0.7


def nothing(*_):
    pass


class Brisk(Trial):
    """A trial that commits and trims as often as it can, and lets a script inject faults."""

    def __init__(
        self,
        seed,
        injects,
        script=nothing,
        scenario=None,
        masters_of=None,
        interval_s=0.0005,
        **tuning,
    ):
        super().__init__(seed, injects, 3, masters_of, scenario or Scenario())
        self._tuning = {"kept_commits": 1, "slice_rows": 8} | tuning
        self._interval_s = interval_s
        script(self)

    def options(self):
        options = super().options()
        tuning = replace(options.tuning, **self._tuning)
        return replace(
            options, commit_interval_s=self._interval_s, memory_bytes=1 << 20, tuning=tuning
        )


class Rule:
    """Patches the runtime so that a rule is off, and looks for a seed that shows it."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.set = monkeypatch.setattr

    def wrap(self, owner, name):
        """Decorates a stand-in, whose first parameter is what it stands in for."""
        original = getattr(owner, name)
        return lambda new: self.set(owner, name, lambda *args: new(original, *args))

    def is_missed(self, *invariants, saying="", injects=(nothing,), **setup):
        """`saying` is a part of the violation's text, which tells two checkers apart."""
        self.set(simulation, "_STUCK_S", STUCK_S)
        if LIFECYCLE not in invariants:  # It would often come first, and hide the others.
            self.set(LifecycleChecker, "fail", nothing)
        for seed in range(SEEDS):
            try:
                Brisk(seed, injects, **setup).run()
            except Violation as violation:
                # Any other crash would be a mistake in the switch.
                if not isinstance(violation.__cause__, AssertionError | None):
                    raise
                if violation.invariant in invariants and saying in str(violation):
                    break
        else:
            pytest.fail(f"None of {SEEDS} seeds broke {invariants}.")
        self._monkeypatch.undo()
        self.set(simulation, "_STUCK_S", STUCK_S)
        Brisk(seed, injects, **setup).run()


def at(point, fault, skip=0):
    """A script: `fault` hits the job that reaches `point`, after `skip` times that pass."""

    def script(trial, skip=skip):
        def strike(thread):
            if skip:
                script(trial, skip - 1)
            elif job := next((job for job in trial.jobs if thread in job.threads), None):
                fault(trial, job)

        trial.cluster.scheduler.at(point, strike)

    return script


def a_move_in_heavy_traffic(trial):
    at("Batch", faults.move, skip=trial.cluster.scheduler.random.randrange(3, 30))(trial)


def a_kill_in_heavy_traffic(trial):
    at("sync ledger", faults.kill, skip=trial.cluster.scheduler.random.randrange(2, 5))(trial)


def a_slow_channel(trial):
    """Rank 1 hears of a seal from rank 2, which has sealed already, and not from rank 0."""
    skip = trial.cluster.scheduler.random.randrange(3, 20)
    at("Batch", lambda trial, job: job.switch.block(0, 1, 0.01), skip)(trial)


def a_starter_stalls_at(point, after="Batch"):
    def start_and_stall(trial, _):
        starter = trial.start().processes[0].thread

        def catch(thread):
            if thread is starter:
                thread.stall(0.1)
            else:
                trial.cluster.scheduler.at(point, catch)

        trial.cluster.scheduler.at(point, catch)

    return at(after, start_and_stall)
