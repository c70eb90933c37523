"""The fields of a contract are the flow's own, or are named as its rank's or the run's."""

import pytest
from stage import seat_on

from smpdc_mpi.flows.lifecycle import State


def check_that_only_its_own_changes_count(stage, name, add):
    """`add(key)` changes a flow. Key 1025 shares a slot with key 1, and key 2 does not."""

    def contract():
        return stage.run.contract(name, 1)

    stage.start()
    assert contract().state_version is None
    add(1)
    first = contract()
    for _ in range(60):  # Until the layer that held its state has been folded.
        if contract().checkpoint_ref != first.checkpoint_ref:
            break
        add(1025)
        add(2)
    assert contract().checkpoint_ref != first.checkpoint_ref
    assert contract().state_version == first.state_version
    for disturb in (lambda: stage.move(name, 1, 0), lambda: stage.start(3), lambda: stage.start(1)):
        disturb()
        add(1025)
        assert contract().state_version == first.state_version
    before = contract().checkpoint_ref
    stage.cluster.scheduler.wall_ahead_s += 8 * 86_400  # Packs are renewed at a week.
    stage.until(lambda: contract().checkpoint_ref != before)
    assert contract().state_version == first.state_version
    add(1)
    assert contract().state_version not in (None, first.state_version)


def test_the_state_version_changes_with_the_flows_own_state_only(stage):
    def add(key):
        stage.do("Tally", key, "add", 1)

    check_that_only_its_own_changes_count(stage, "Tally", add)


def test_so_does_that_of_a_state_with_sets_and_random_numbers(stage):
    def add(key):
        stage.do("Bag", key, "draw")

    check_that_only_its_own_changes_count(stage, "Bag", add)


def test_so_does_that_of_a_flow_of_columns(columns):
    def add(key):
        columns.do("Sender", None, "add", [key], 1)

    check_that_only_its_own_changes_count(columns, "Cell", add)
    columns.do("Sender", None, "end", [1])
    contract = columns.run.contract("Cell", 1)
    assert (contract.state_version, contract.flow_generation) == (None, None)


def test_what_rises_with_other_flows_work_is_named_as_the_ranks_or_the_runs(stage):
    stage.start()
    stage.do("Tally", 1, "add_later", 1)
    before = stage.run.contract("Tally", 1)
    stage.do("Tally", 3, "pass_on", 2, 5)
    after = stage.run.contract("Tally", 1)
    assert after.progress_cursor["waiting"] == 1
    for field in ("outbox", "progress_cursor"):
        old, new = getattr(before, field), getattr(after, field)
        changed = [name for name in new if new[name] != old[name]]
        assert changed
        assert all(name.startswith(("rank_", "run_")) for name in changed)


def test_a_message_to_all_waits_for_a_flow_before_it_has_been_copied(stage):
    stage.start()
    stage.do("Fussy", 1, "add", 1)
    stage.rebind(1, seat_on(0, generation=1))
    stage.do("Tally", 0, "add_to_all_fussy")
    waiting = [stage.run.contract("Fussy", key).inbox["waiting"] for key in (1, 3)]
    assert waiting == [1, 0]


@pytest.mark.parametrize(
    ("name", "message", "revoked", "on_raise", "rollbacks"),
    [
        ("Tally", ("fail",), False, "roll the job back, then undo the handler", 1),
        ("Tally", ("fail",), True, "undo the handler", 0),
        ("Clerk", ("note", 1), False, "undo the handler", 0),
    ],
)
def test_the_failure_policy_is_what_happens(stage, name, message, revoked, on_raise, rollbacks):
    stage.start()
    if revoked:
        stage.revoke(name, "Clerk")
    policy = stage.run.contract(name, 1).failure_policy
    assert (policy["on_raise"], policy["failed_by"]) == (on_raise, None)
    stage.do(name, 1, *message)
    assert stage.head.incarnation == 1 + rollbacks
    assert stage.run.contract(name, 1).failure_policy["failed_by"].startswith(f"{name}.")


def test_the_failure_policy_of_columns_is_what_happens(columns):
    columns.start()
    columns.do("Sender", None, "add", [1], -1)
    contract = columns.run.contract("Cell", 1)
    assert (contract.current_state, columns.head.incarnation) == (State.FAILED, 1)
    assert contract.failure_policy["on_raise"] == "undo the batch"
    assert "ValueError" in contract.failure_policy["failed_by"]


def test_the_observation_policy_follows_the_job_and_the_lease(stage):
    stage.start()
    stage.do("Tally", 1, "add", 1)
    before = stage.run.contract("Tally", 1).observation_policy
    assert (before["traced_by_rank"], before["messages_recorded"]) == (1, False)
    stage.start(1, record=True)
    assert stage.run.contract("Tally", 1).observation_policy == {
        "as_of_commit": stage.head.number,
        "traced_by_rank": 0,
        "messages_recorded": True,
    }


def test_the_token_of_effects_outlasts_a_rollback_as_their_tickets_does(stage):
    stage.start()
    stage.do("Tally", 1, "fail")
    contract = stage.run.contract("Tally", 1)
    assert contract.external_effect_policy["token"] == 1 < contract.fencing_token
