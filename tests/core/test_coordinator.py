"""Short scripts of events for the coordinator's state machine."""

import pytest
from records import commit

from smpdc_mpi.core.coordinator import CommitCall, CoordinatorState, Instruction, Phase
from smpdc_mpi.core.counts import Gauges
from smpdc_mpi.core.messages import IdleReply
from smpdc_mpi.core.pacing import CommitCost
from smpdc_mpi.flows.errors import Exit

MOVES = [(0, 5, 1)]
ORDINARY = CommitCall([], is_last=False, gives_up=False)


def all_settle(state):
    assert state.on_settled() is Instruction.NOTHING
    return state.on_settled()


def committed(state, now_s=0.0, /, **changes):
    return state.on_committed(
        commit(number=2, epoch=1, owner=1, **changes), now_s, CommitCost(0.0, 0)
    )


@pytest.fixture
def running():
    """A resumed job on two ranks, which commits every ten seconds."""
    state = CoordinatorState(commit(owner=1), 0.0, 10.0)
    assert all_settle(state) is Instruction.GO
    return state


def test_a_new_run_commits_start_before_it_lets_handlers_go():
    state = CoordinatorState(commit(), 0.0, 10.0)
    assert state.on_free_to_seal(20.0, stopping=True) is None
    assert all_settle(state) is Instruction.RUN_START
    assert state.on_move_wanted(MOVES, stopping=False) is Instruction.NOTHING
    assert state.on_free_to_seal(0.0, stopping=False) == ORDINARY
    assert committed(state) is Instruction.GO


def test_a_commit_waits_for_its_interval_and_the_policy_for_the_commit(running):
    assert running.on_free_to_seal(9.0, stopping=False) is None
    assert running.on_free_to_seal(10.0, stopping=False) == ORDINARY
    assert committed(running, 11.0) is Instruction.ASK_POLICY
    assert running.on_free_to_seal(20.0, stopping=False) is None


def test_a_move_holds_then_commits_then_goes(running):
    assert running.on_move_wanted(MOVES, stopping=False) is Instruction.HOLD
    assert running.on_move_wanted([(0, 6, 1)], stopping=False) is Instruction.NOTHING
    assert running.on_free_to_seal(20.0, stopping=False) is None
    assert all_settle(running) is Instruction.TRACE_STILL
    assert running.on_free_to_seal(0.0, stopping=False).moves == MOVES
    assert committed(running) is Instruction.NOTHING
    assert running.on_free_to_seal(20.0, stopping=False) is None
    assert all_settle(running) is Instruction.GO
    assert running.on_free_to_seal(20.0, stopping=False) == ORDINARY


def test_a_commit_that_was_under_way_does_not_end_a_hold(running):
    running.on_free_to_seal(10.0, stopping=False)
    running.on_move_wanted(MOVES, stopping=False)
    assert committed(running) is Instruction.NOTHING
    assert running.phase is Phase.HOLDING


def test_a_stop_lets_a_move_end_and_begins_no_other(running):
    running.on_move_wanted(MOVES, stopping=False)
    all_settle(running)
    assert not running.on_free_to_seal(0.0, stopping=True).is_last
    committed(running)
    all_settle(running)
    assert running.on_move_wanted(MOVES, stopping=True) is Instruction.NOTHING
    assert running.on_free_to_seal(0.0, stopping=True).is_last
    assert committed(running) is Exit.STOPPED


@pytest.mark.parametrize(("state", "code"), [("finished", Exit.FINISHED), ("failed", Exit.FAILED)])
def test_an_idle_job_fires_its_calls_then_reads_the_inbox_then_ends(running, state, code):
    idle = [IdleReply(0, 0, False, False)]
    assert running.on_idle(idle, True, 0.0) is Instruction.FIRE_IDLE_CALLS
    assert running.on_idle(idle, False, 0.0) is Instruction.READ_INBOX
    running.on_inbox_read(brought_work=True)
    assert running.on_free_to_seal(0.0, stopping=False) is None
    running.on_inbox_read(brought_work=False)
    assert running.on_free_to_seal(0.0, stopping=False) == ORDINARY
    assert committed(running, state=state) is code


def test_no_idle_call_is_fired_past_a_failure(running):
    assert running.on_idle([IdleReply(0, 0, True, False)], True, 0.0) is Instruction.READ_INBOX


@pytest.mark.parametrize("is_new", [True, False])
def test_only_a_new_idle_call_ends_the_rest_among_timers(running, is_new):
    """An old one waits behind a failure, and probing for it would keep the ranks awake."""
    running.on_idle([IdleReply(0, 0, not is_new, True)], not is_new, 1.0)
    assert not running.idle_detector.begin(1.0)
    running.on_idle_call()
    assert running.idle_detector.begin(1.0) == is_new


@pytest.mark.parametrize("failed", [0, 1])
def test_timers_alone_keep_a_job_alive_unless_it_has_a_failure(running, failed):
    committed(running, gauges=Gauges(failed=failed, timers=1))
    among_timers = [IdleReply(0, 0, bool(failed), True)]
    running.on_idle(among_timers, False, 1.0)
    assert running.on_free_to_seal(1.0, stopping=False) is None
    running.on_idle(among_timers, False, 4.0)
    gives_up = CommitCall([], is_last=False, gives_up=True)
    assert running.on_free_to_seal(4.0, stopping=False) == (gives_up if failed else None)
