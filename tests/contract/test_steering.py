"""Rights, budgets, pauses, drains and policies, beyond the paper's own checks."""

import cast_of_flows as cast
import pytest

import smpdc_mpi as smp
from smpdc_mpi.runtime.control.load_balancer import LoadBalancer


def count(stage, key):
    return stage.run.states("Tally")[key]["count"]


@pytest.mark.parametrize(
    "way", ["directly", "all", "by timer", "by task", "by source", "by effect"]
)
def test_a_send_that_oversteps_fails_the_handler_and_leaves_no_trace(stage, way):
    stage.start()
    stage.do("Clerk", 1, "tell_tally")
    stage.do("Clerk", 1, "tell_fussy", way)
    assert (count(stage, 0), stage.run.states("Clerk")[1]) == (1, {"notes": "told "})
    assert "Clerk may not use" in stage.head.error_groups[0].detail
    assert stage.head.incarnation == 1, "it takes no rollback"


def test_a_state_past_its_budget_fails_the_handler(stage):
    stage.start()
    stage.do("Clerk", 1, "note", "x" * 900)
    stage.do("Clerk", 1, "note", "x" * 900)
    assert len(stage.run.states("Clerk")[1]["notes"]) == 900
    assert "max_state_bytes=1000" in stage.head.error_groups[0].detail


def test_a_class_that_declares_nothing_can_lose_a_right_too(stage):
    stage.start()
    stage.do("A", 0, "receive", 1)
    stage.revoke("A", "B")
    stage.do("A", 0, "receive", 2)
    assert (stage.run.states("A")[0], stage.head.gauges.failed) == ({"version": 1}, 1)


@pytest.mark.parametrize(
    "keywords", [{"cpus": []}, {"sends_to": "Tally"}, {"max_mailbox": -1}, {"cpu": [0]}]
)
def test_a_wrong_declaration_is_refused_by_name(keywords):
    with pytest.raises(TypeError, match=f"{next(iter(keywords))}="):
        type(smp.Flow)("Wrong", (smp.Flow,), {}, **keywords)


def test_a_move_takes_the_mailbox_along_in_order_and_gives_a_failed_flow_another_try(stage):
    stage.start()
    stage.do("Tally", 0, "flood", 1, 3000)
    stage.do("Tally", 3, "fail")
    assert stage.move("Tally", 1, 0).done
    assert stage.move("Tally", 3, 0).done
    stage.do("Tally", 1, "unlock")
    assert (count(stage, 1), stage.head.gauges.failed, stage.head.gauges.pending) == (3000, 1, 2)


def test_a_move_shows_its_phases_in_the_order_in_which_they_happen(stage):
    stage.start()
    stage.do("Tally", 1, "add", 1)
    phases = [f"M{number}" for number in range(10)]
    seen = len(stage.events(*phases))
    stage.move("Tally", 1, 0)
    stage.settle()
    order = list(dict.fromkeys(event.kind for event in stage.events(*phases)[seen:]))
    assert order[:7] == ["M0", "M5", "M1", "M2", "M4", "M3", "M6"]
    assert (set(order[7:9]), order[9:]) == ({"M7", "M9"}, ["M8"])


def test_a_move_to_a_rank_that_may_not_have_the_flow_is_refused(stage):
    stage.start()
    answers = [stage.move("Fussy", 1, 0), stage.move("Tally", 1, 2)]
    assert [answer.done for answer in answers] == [False, False]
    assert "none of the class's CPUs" in answers[0].text
    assert "no rank 2" in answers[1].text


def test_a_paused_job_commits_and_moves_but_runs_nothing(stage):
    stage.start(slice_rows=1)
    stage.do("Tally", 0, "flood", 3, 1)
    stage.send("Tally", 1, "spin", 5000)
    stage.until(lambda: stage.head.life.messages > 100)
    stage.ask("pause")
    stage.wait(0.2)
    before = count(stage, 1)
    assert stage.move("Tally", 1, 0).done
    stage.wait(0.5)
    assert count(stage, 1) == before < 5001
    stage.ask("resume")
    stage.settle()
    assert count(stage, 1) == 5001


def test_a_drained_rank_keeps_no_flow_and_no_timer_until_that_is_undone(stage):
    stage.start(3)
    for key in range(6):
        stage.do("Tally", key, "add", 1)
    assert stage.ask("drain", 0, False).done
    stage.do("Tally", 3, "add", 1)
    emptied = stage.parts(0).counts()[1]
    assert (emptied.flows, emptied.timers, stage.head.gauges.timers) == (0, 0, 1)
    assert not stage.move("Tally", 3, 0).done
    assert stage.ask("drain", 2, False).done
    assert "last one left" in stage.ask("drain", 1, False).text
    assert stage.ask("drain", 0, True).done
    assert stage.move("Tally", 3, 0).done
    stage.settle()
    assert [count(stage, key) for key in range(6)] == [1, 1, 1, 2, 1, 1]


def test_a_flow_that_keeps_itself_busy_starves_nobody(stage):
    stage.start(1, slice_rows=4)
    stage.send("Tally", 0, "spin", 10**9)
    stage.until(lambda: stage.head.life.messages > 100)
    stage.send("Tally", 1, "add", 1)
    stage.until(lambda: stage.head.gauges.flows == 2)
    assert count(stage, 1) == 1


def test_pinned_1to1_gives_each_flow_a_rank_of_its_own(stage):
    stage.start(3, placement="pinned-1to1")
    for key in (0, 3, 6):
        stage.do("Tally", key, "add", 1)
    stage.wait(3)
    assert {stage.run.contract("Tally", key).binding_lease["rank"] for key in (0, 3, 6)} == {
        0,
        1,
        2,
    }


def test_a_policy_that_raises_is_switched_off_and_the_job_goes_on(stage):
    stage.start(placement=cast.broken.__name__)
    stage.wait(3)
    stage.do("Tally", 1, "add", 1)
    assert count(stage, 1) == 1
    assert sum("no idea" in line for line in stage.cluster.log) == 1


def test_the_trace_stays_bounded_and_keeps_the_rare_events(stage, monkeypatch):
    monkeypatch.setattr("smpdc_mpi.runtime.engine.parts._TRACE_BYTES", 2500)
    monkeypatch.setattr("smpdc_mpi.runtime.engine.parts._LEAST_TRACE_BYTES", 2500)
    stage.start(1, commit_interval_s=0.001)
    stage.until(lambda: stage.head.number > 120)
    commits = [event.facts["number"] for event in stage.events("commit")]
    assert 10 < len(commits) < 60
    assert commits == list(range(commits[0], stage.head.number + 1))
    assert stage.events("seat")


def test_a_rank_that_has_been_idle_since_the_recovery_is_asked_for_its_load(stage):
    stage.start(3)
    load_balancer = stage.on(
        0, lambda rank: LoadBalancer(rank.config, rank.operator, rank.incarnation.engine)
    )
    assert (load_balancer.idle_and_unheard(), load_balancer.idle_and_unheard()) == ([0, 1, 2], [])
