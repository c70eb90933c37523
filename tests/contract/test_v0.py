"""The ten checks of Paper 01's V0, its four-flow example, and its counterexample."""

import cast_of_flows as cast
import pytest
from msgspec import structs
from stage import seat_on

from smpdc_mpi.core import messages
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.slot_sets import from_mask
from smpdc_mpi.flows.lifecycle import State
from smpdc_mpi.program.loader import adopt
from smpdc_mpi.runtime.actors.replay import replay
from smpdc_mpi.runtime.actors.table import FlowTable
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.store.reader.run import pinned_head
from smpdc_mpi.store.snapshot import Snapshot


def count(stage, key, cls="Tally"):
    return stage.run.states(cls)[key]["count"]


def test_v0_01_identity_outlives_epochs_moves_and_restarts_until_the_flow_closes(stage):
    stage.start()
    seen = []
    for disturb in (lambda: stage.move("Tally", 1, 0), lambda: stage.start(3), stage.settle):
        disturb()
        stage.do("Tally", 1, "add", 1)
        seen.append(stage.run.contract("Tally", 1))
    assert {(each.flow_id, each.flow_generation) for each in seen} == {("Tally.at(1)", 0)}
    assert seen[0].fencing_token < seen[1].fencing_token == seen[2].fencing_token
    stage.do("Tally", 1, "end")
    assert stage.run.contract("Tally", 1).current_state is State.CLOSED
    stage.do("Tally", 1, "add", 1)
    assert (stage.run.contract("Tally", 1).flow_generation, count(stage, 1)) == (1, 1)


def test_v0_02_a_wish_for_cpus_that_nobody_has_ends_the_run_unfinished(stage):
    stage.start(1)
    stage.do("Fussy", 1, "add", 1)
    stage.cluster.scheduler.wall_ahead_s += 2e6
    stage.until(lambda: stage.job.ended)
    assert stage.job.ended.code == 1
    assert "Fussy is Paused: no rank runs on its cpus=[1, 4]" in stage.job.ended.text
    stage.start(2, wait=False)
    stage.until(lambda: stage.job.ended)
    assert (stage.job.ended.code, count(stage, 1, "Fussy")) == (0, 1)


def test_v0_03_a_wrong_schema_an_old_incarnation_and_a_missing_right_are_refused(stage):
    stage.start()
    batches = []
    stage.tap(0, lambda _, sent: type(sent) is messages.Batch and batches.append(sent))
    stage.do("Tally", 0, "pass_on", 1, 1)
    stage.do("Tally", 2, "fail")  # The rollback makes a new incarnation.
    stage.inject(0, 1, structs.replace(batches[-1], incarnation=1, number=1))
    stage.do("Clerk", 0, "switch", False, 1)
    stage.do("Tally", 1, "add", 1, 2)
    causes = " ".join(error_group.detail for error_group in stage.head.error_groups)
    assert (count(stage, 1), stage.head.life.refused, stage.head.life.effects) == (1, 1, 0)
    assert "Clerk may not use switch_off" in causes
    assert "Tally.add() takes 2 positional arguments" in causes


def delay_a_seal_across_a_move(stage, move):
    """Rank 1's last seal before a move arrives in the epoch after it, ahead of its real one."""
    last = []

    def delay(to, sent):
        if type(sent) is not messages.Sealed:
            return False
        old, last[:] = last[0] if last else sent, [sent]
        if old.seal.token == sent.seal.token:
            return False
        late = structs.replace(sent, seal=structs.replace(old.seal, epoch=sent.seal.epoch))
        stage.cluster.scheduler.after(0.03, lambda: stage.inject(1, to, late))
        stage.cluster.scheduler.after(0.06, lambda: stage.inject(1, to, sent))
        return True

    stage.tap(1, delay)
    stage.settle()
    move()


def test_v0_04_a_delayed_write_under_the_old_lease_is_refused_and_counted(stage):
    stage.start()
    stage.do("Tally", 1, "add", 35)
    delay_a_seal_across_a_move(stage, lambda: stage.move("Tally", 1, 0))
    stage.do("Tally", 1, "add", 1)
    assert (count(stage, 1), stage.head.life.refused) == (36, 1)


def test_v0_05_no_commit_of_a_moving_flow_has_two_writers(stage):
    stage.start(3, slice_rows=1)
    stage.send("Tally", 1, "spin", 5000)
    writers = []
    for rank in (0, 2, 1):
        stage.move("Tally", 1, rank)
        head = stage.head
        stage.until(lambda head=head: stage.head is not head)
        [cls] = [c for c, spec in stage.parts(0).codes.specs.items() if spec.name == "Tally"]
        writers += {
            seal.rank
            for seal in Snapshot(stage.cluster.volume, stage.head).seals
            for layer in seal.layers
            if layer.cls == cls and from_mask(layer.slots) >> 1 & 1
        }
    stage.settle()
    assert (writers, count(stage, 1)) == ([0, 2, 1], 5001)


def send_to_all_as_one_closes(stage):
    """The copy for Tally 1 waits behind a guard until the handler that closes the flow."""
    stage.start()
    stage.do("Tally", 1, "add", 1)
    stage.do("Tally", 0, "add_to_all_later")
    stage.do("Tally", 1, "unlock_and_end")


def test_v0_06_a_closed_flow_is_never_active_again(stage):
    send_to_all_as_one_closes(stage)
    assert stage.run.contract("Tally", 1).current_state is State.CLOSED
    stage.do("Tally", 1, "add", 5)
    assert (stage.run.contract("Tally", 1).flow_generation, count(stage, 1)) == (1, 5)
    lives = stage.path_of("Tally.at(1)").split(" | ")
    assert lives[0].endswith("Blocked Ready Active Closed")
    assert lives[-1].endswith("Ready Active Dormant")
    stage.notes += lives


def test_v0_06_the_counterexample_a_closed_flow_that_runs_again_is_caught(stage, monkeypatch):
    close = FlowTable.close

    def close_and_keep_the_generation(table, address):
        close(table, address)
        table.generations[table.slot_of(address)] -= 1

    monkeypatch.setattr(FlowTable, "close", close_and_keep_the_generation)
    send_to_all_as_one_closes(stage)
    with pytest.raises(Violation, match=r"Tally.at\(1\) went from Closed to Ready") as caught:
        stage.do("Tally", 1, "add", 5)
    stage.notes.append(f"The checker: {caught.value}")


def test_v0_07_a_mailbox_cannot_grow_past_its_budget_unnoticed(stage):
    stage.start()
    for _ in range(3):
        stage.do("Clerk", 1, "wait")
    assert stage.run.contract("Clerk", 1).current_state is State.BLOCKED
    stage.do("Clerk", 1, "wait")
    contract = stage.run.contract("Clerk", 1)
    assert (contract.current_state, contract.inbox["waiting"]) == (State.FAILED, 4)


def test_v0_08_the_same_events_give_the_same_state_across_a_move_and_a_kill(stage):
    stage.start(record=True)
    for disturb in (lambda: stage.move("Tally", 1, 0), lambda: stage.start(3, record=True)):
        for handler, *args in (("draw",), ("add_later", 5), ("unlock",), ("end",), ("draw",)):
            stage.send("Tally", 1, handler, *args)
        stage.settle()
        disturb()
    stage.do("Tally", 1, "look_at_the_clock")
    stage.close()
    found = replay(*pinned_head(stage.cluster.volume), adopt(cast))
    assert found.messages == 11
    assert found.difference.startswith("Tally.at(1) differs")
    assert "Tally.look_at_the_clock" in found.difference


def test_v0_09_a_withdrawn_cpu_pauses_its_flow_and_a_kill_leaves_it_recovering(stage):
    stage.start()
    stage.rebind(1, seat_on(0, generation=1))
    stage.do("Fussy", 1, "add", 1)
    assert stage.run.contract("Fussy", 1).current_state is State.PAUSED
    stage.job.kill()
    job = stage.start(wait=False)
    stage.until(lambda: stage.head.job == job.id)
    assert stage.run.contract("Fussy", 1).current_state is State.RECOVERING
    assert not stage.run.states("Fussy")


def test_v0_10_nothing_in_the_program_gives_a_revoked_right_back(stage):
    stage.start()
    stage.do("Clerk", 0, "switch", True, 1)
    stage.revoke("Clerk", "switch_on")
    stage.do("Clerk", 1, "switch", True, 2)
    stage.job.kill()
    stage.start(3, placement=cast.greedy.__name__)
    stage.do("Clerk", 2, "switch", True, 3)
    assert stage.run.contract("Clerk", 0).allowed_actions["revoked"] == ["switch_on"]
    assert (stage.head.life.effects, stage.head.gauges.failed) == (1, 2)
    assert "has been revoked" in stage.head.error_groups[0].detail


def test_the_four_flows_of_section_16_2(stage):
    flows = {"A": 0, "B": 1, "C": 2, "D": 3}
    note = stage.notes.append
    stage.start(5)
    stage.do("A", 0, "receive", 7)
    before = {name: stage.run.contract(name, key) for name, key in flows.items()}
    note(f"T00 created {', '.join(each.flow_id for each in before.values())}")
    for number, each in enumerate(before.values(), 1):
        cpus = each.observed_processing_unit["cpus"]
        assert cpus == [number - 1]
        note(f"T0{number} {each.flow_id} is on CPU {cpus[0]} under token {each.fencing_token}")
    states = {name: stage.run.states(name)[key] for name, key in flows.items()}
    assert list(states.values()) == [
        {"version": 1},
        {"version": 1},
        {"batches": 1},
        {"candidate": 7},
    ]
    assert list(stage.run.results()) == []
    note(f"T05-T09 by epoch {before['A'].logical_epoch}: {states}; no result yet")

    seen = len(stage.run.trace())
    delay_a_seal_across_a_move(stage, lambda: stage.rebind(1, seat_on(None, generation=1)))
    stage.until(lambda: stage.head.life.refused)
    stage.settle()
    steps = {"seat": "T10", "M2": "T11", "M4": "T12", "M6": "T13", "M8": "T14", "refused": "T15"}
    events = [event for event in stage.run.trace()[seen - 1 :] if event.kind in steps]
    assert [event.kind for event in events] == list(steps)
    for event in events:
        note(f"{steps[event.kind]} {event.kind} on rank {event.rank}: {event.facts}")
    after = stage.run.contract("B", 1)
    assert (after.flow_id, after.observed_processing_unit["cpus"]) == (before["B"].flow_id, [4])
    assert events[-1].facts["token"] < after.fencing_token == events[3].facts["token"]
    assert stage.run.states("B")[1] == {"version": 1}

    stage.do("D", 3, "submit")
    assert list(stage.run.results()) == [7]
    note(f"T16 D's result is committed by commit {stage.head.number}")
    stage.do("A", 0, "await_input")
    stage.do("C", 2, "await_batch")
    final = [stage.run.contract(name, key).current_state for name, key in flows.items()]
    assert final == [State.BLOCKED, State.DORMANT, State.BLOCKED, State.DORMANT]
    note(f"T17 {dict(zip(flows, map(str, final), strict=True))}")


def test_the_counterexample_of_section_16_3_without_fencing_there_are_two_writers(
    stage, monkeypatch
):
    monkeypatch.setattr(Leases, "permits", lambda leases, seal: True)
    stage.start()
    stage.do("Tally", 1, "add", 35)
    with pytest.raises(Violation, match="one writer") as caught:
        delay_a_seal_across_a_move(stage, lambda: stage.move("Tally", 1, 0))
        stage.do("Tally", 1, "add", 1)
    seals = pinned_head(stage.cluster.volume)[0].seals
    holders = [
        (seal.rank, seal.token)
        for seal in seals
        if any(from_mask(layer.slots) >> 1 & 1 for layer in seal.layers)
    ]
    assert [rank for rank, _ in holders] == [0, 1]
    stage.notes += [f"The checker: {caught.value}", f"(rank, token) of the writers: {holders}"]
