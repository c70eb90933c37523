"""The rules that keep a handler from running in the wrong state, each switched off in turn."""

import numpy as np
import pytest
from rules import LIFECYCLE, a_move_in_heavy_traffic, at, nothing

from smpdc_mpi.core.barrier import Barrier
from smpdc_mpi.flows.lifecycle import State
from smpdc_mpi.runtime.actors.dispatch import Dispatcher
from smpdc_mpi.runtime.actors.guarded_dispatch import GuardedDispatcher
from smpdc_mpi.runtime.columns.runner import BatchRunner
from smpdc_mpi.runtime.transport.outbox import Outbox
from smpdc_mpi.sim import faults
from smpdc_mpi.sim.trial import Scenario, Trial


@pytest.mark.parametrize(
    ("state", "script"),
    [
        (State.PAUSED, at("Batch", faults.pause, skip=3)),
        (State.QUIESCENT, a_move_in_heavy_traffic),
        (State.RECOVERING, nothing),
    ],
    ids=["paused", "quiescent", "recovering"],
)
def test_no_handler_runs_on_a_rank_that_is_held(rule, state, script):
    is_open = property(lambda self: self.hold in (None, state), nothing)
    rule.set(Barrier, "is_open", is_open, raising=False)
    rule.is_missed(LIFECYCLE, saying=f"from {state} to Active", script=script)


def test_no_handler_runs_on_a_rank_without_the_cpus_of_its_class(rule):
    @rule.wrap(Dispatcher, "rewire")
    def _(rewire, self):
        unsuited, self._cpu_hold.unsuited = self._cpu_hold.unsuited, set()
        rewire(self)
        self._cpu_hold.unsuited = unsuited

    rule.is_missed(LIFECYCLE, saying="from Paused to Active", injects=(faults.lose_a_cpu,))


def test_no_handler_runs_on_a_rank_without_the_lease(rule):
    @rule.wrap(Outbox, "follow")
    def _(follow, self, leases):
        if not hasattr(self, "_leases"):
            follow(self, leases)

    rule.is_missed(LIFECYCLE, saying="from Migrating to Active", script=a_move_in_heavy_traffic)


def test_no_handler_runs_for_a_failed_flow(rule):
    @rule.wrap(GuardedDispatcher, "deliver")
    def _(deliver, self, row):
        handler = self._handlers.get(row[0])
        if handler and (box := handler.table.mailbox(row[1])) and box.failure:
            self._run(row, True)
        else:
            deliver(self, row)

    rule.is_missed(LIFECYCLE, saying="from Failed to Active", scenario=Scenario(broken=True))


def test_no_handler_runs_for_a_failed_flow_of_columns(rule):
    Trial(0, scenario=Scenario(columns=True))  # Its random numbers are drawn with all rules on.
    rule.set(BatchRunner, "have_failed", lambda self, rows: np.zeros(len(rows), bool))
    broken = Scenario(columns=True, broken=True)
    rule.is_missed(LIFECYCLE, saying="from Failed to Active", scenario=broken, interval_s=0.01)
