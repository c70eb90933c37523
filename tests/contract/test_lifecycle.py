"""The states that flows are seen to pass through, as the runtime runs, holds and moves them."""

from dataclasses import replace

import pytest
from stage import seat_on

ONE = "Tally.at(1)"


def seen_during(stage, flow, act):
    stage.steps.clear()
    act()
    stage.wait(0.2)
    return stage.path_of(flow)


def pause_and_resume(stage, meanwhile=lambda: None):
    stage.ask("pause")
    meanwhile()
    stage.ask("resume")


def test_a_job_without_flows_takes_no_step(stage):
    stage.start()
    stage.move("Tally", 1, 0)
    pause_and_resume(stage)
    stage.start(3)
    assert (dict(stage.steps), stage.events("transition", "illegal")) == ({}, [])


def test_a_flow_runs_sleeps_blocks_and_closes(stage):
    stage.start()
    for handler, *args in (("add", 1), ("add_later", 1), ("unlock",), ("end",)):
        stage.do("Tally", 1, handler, *args)
    assert stage.path_of(ONE).removeprefix("Created ") == (
        "Ready Active Dormant "
        "Ready Active Blocked "  # The guard.
        "Ready Active Ready Active Ready Active Dormant "  # `unlock`, the guard, `add_later`.
        "Ready Active Closed"
    )


@pytest.mark.parametrize(
    ("handler", "state", "moved"),
    [
        ("add", "Dormant", "Dormant Quiescent Migrating Dormant"),
        ("add_later", "Blocked", "Blocked Quiescent Migrating Ready Active Blocked"),
    ],
)
def test_a_waiting_flow_is_held_paused_moved_and_recovered(stage, handler, state, moved):
    stage.start()
    stage.do("Tally", 1, handler, 1)
    held = seen_during(stage, ONE, lambda: stage.move("Tally", 3, 0))
    assert held == f"{state} Quiescent {state}"
    assert seen_during(stage, ONE, lambda: pause_and_resume(stage)) == f"{state} Paused {state}"
    assert seen_during(stage, ONE, lambda: stage.move("Tally", 1, 0)) == moved
    recovered = seen_during(stage, ONE, lambda: stage.start(3))
    assert recovered.startswith(f"{state} Recovering")
    assert recovered.endswith(state)


def test_a_busy_flow_is_held_between_two_handlers_and_never_in_one(stage):
    stage.start(slice_rows=1)
    stage.send("Tally", 1, "spin", 10**9)
    stage.until(lambda: stage.steps[ONE])
    stage.move("Tally", 3, 0)
    pause_and_resume(stage)
    stage.move("Tally", 1, 0)
    stage.wait(0.01)
    path = stage.path_of(ONE)
    assert "Quiescent Ready Active" in path
    assert "Paused Ready Active" in path
    assert "Quiescent Migrating Ready Active" in path


def test_a_handler_that_raises_takes_all_flows_through_a_rollback(stage):
    stage.start()
    stage.do("Tally", 0, "add", 1)
    stage.do("Tally", 1, "add", 1)
    path = seen_during(stage, ONE, lambda: stage.do("Tally", 1, "fail"))
    assert path.startswith("Dormant Ready Active Recovering")
    assert path.endswith("Ready Active Failed")
    assert stage.path_of("Tally.at(0)").startswith("Dormant Recovering Dormant")


def test_a_failed_flow_gets_another_try_when_it_moves(stage):
    stage.start()
    stage.do("Tally", 1, "fail")
    assert seen_during(stage, ONE, lambda: pause_and_resume(stage)) == ""
    path = seen_during(stage, ONE, lambda: stage.move("Tally", 1, 0))
    assert path == "Failed Migrating Ready Active Failed"


def test_a_flow_is_paused_while_its_rank_lacks_its_cpus(stage):
    stage.start()
    stage.do("Fussy", 1, "add", "no number")
    lost, back = seat_on(0, generation=1), seat_on(1, generation=2)
    assert seen_during(stage, "Fussy.at(1)", lambda: stage.rebind(1, lost)) == "Failed Paused"
    path = seen_during(stage, "Fussy.at(1)", lambda: stage.rebind(1, back))
    assert path == "Paused Ready Active Failed"


def test_a_flow_whose_first_message_waits_is_created(stage):
    stage.start(1)
    stage.do("Fussy", 1, "add", 1)
    stage.rebind(0, seat_on(1, generation=1))
    stage.settle()
    assert stage.path_of("Fussy.at(1)") == "Paused Created Ready Active Dormant"


def test_a_flow_of_columns_runs_moves_recovers_and_closes(columns):
    columns.start()
    columns.do("Sender", None, "add", [1, 3], 1)
    assert columns.path_of("Cell.at(1)").endswith("Ready Active Dormant")
    moved = seen_during(columns, "Cell.at(1)", lambda: columns.move("Cell", 1, 0))
    assert moved == "Dormant Quiescent Migrating Dormant"
    recovered = seen_during(columns, "Cell.at(1)", lambda: columns.start(3))
    assert recovered.startswith("Dormant Recovering Dormant")
    closed = seen_during(columns, "Cell.at(1)", lambda: columns.do("Sender", None, "end", [1]))
    assert closed == "Dormant Ready Active Closed"


def test_a_failed_flow_of_columns_gets_another_try_when_any_slot_leaves_its_rank(columns):
    columns.start()
    columns.do("Sender", None, "add", [1], -1)
    path = seen_during(columns, "Cell.at(1)", lambda: columns.move("Cell", 3, 0))
    assert path == "Failed Quiescent Ready Active Failed"


def test_a_rank_that_has_used_up_its_calls_runs_on_unobserved_until_it_recovers(stage):
    lifecycle = stage.cluster.lifecycle
    lifecycle.sampling = replace(lifecycle.sampling, most_calls=10)
    stage.start(slice_rows=1)
    stage.do("Tally", 1, "spin", 99)
    stage.move("Tally", 1, 0)
    assert stage.run.states("Tally")[1]["count"] == 100
    assert 10 <= stage.path_of(ONE).count("Active") < 20
    assert seen_during(stage, ONE, lambda: stage.start(3)) == ""
    stage.do("Tally", 1, "add", 1)
    assert stage.path_of(ONE).endswith("Ready Active Dormant")


@pytest.mark.parametrize(
    ("has_a_successor", "ending"),
    [(False, "Closed | Created Closed"), (True, "Active Ready Dormant")],
)
def test_copies_that_waited_for_a_closed_flow_run_no_handler(stage, has_a_successor, ending):
    stage.start(1, slice_rows=1)
    stage.do("Lamp", 1, "light")
    if has_a_successor:
        stage.do("Lamp", 1, "dust")
    for _ in range(3):
        stage.do("Lamp", 0, "dust_all")
    stage.do("Lamp", 1, "end")
    assert stage.path_of("Lamp.at(1)").endswith(ending)


@pytest.mark.parametrize("slots", [1, 8, 16])
def test_a_question_to_columns_waits_behind_one_that_has_failed(columns, slots):
    columns.start(1, slots=slots)
    columns.do("Sender", None, "add", [1], 1)
    columns.do("Sender", None, "ask_twice")
    assert columns.run.columns("Cell")["count"].tolist() == [1]
    assert columns.path_of("Cell.at(1)").endswith("Active Failed")
