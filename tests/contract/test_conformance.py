"""PWN-C01 to C16 of Paper 01's appendix, on the real runtime in the simulator."""

from dataclasses import fields

import cast_of_flows as cast
import pytest
from msgspec import structs
from stage import seat_on

from smpdc_mpi.core import messages
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.lifecycle import State
from smpdc_mpi.runtime.actors import replay
from smpdc_mpi.runtime.actors.handlers import caller
from smpdc_mpi.store.reader.run import pinned_head


def count(stage, key, cls="Tally"):
    return stage.run.states(cls)[key]["count"]


def test_pwn_c01_a_flow_that_wakes_again_and_again_keeps_its_identity(stage):
    stage.start()
    seen = []
    for _ in range(3):
        stage.do("Tally", 1, "add", 1)
        seen.append(stage.run.contract("Tally", 1))
    assert {(each.flow_id, each.flow_generation) for each in seen} == {("Tally.at(1)", 0)}
    assert seen[0].logical_epoch < seen[1].logical_epoch < seen[2].logical_epoch
    assert count(stage, 1) == 3
    assert len(fields(seen[0])) == 30


def test_pwn_c02_a_rank_that_the_system_moves_does_not_change_its_flows_identity(stage):
    stage.start()
    stage.do("Tally", 1, "add", 1)
    before = stage.run.contract("Tally", 1)
    stage.rebind(1, seat_on(4, generation=1))
    stage.do("Tally", 1, "add", 1)
    after = stage.run.contract("Tally", 1)
    assert [each.observed_processing_unit["cpus"] for each in (before, after)] == [[1], [4]]
    assert (before.topology_generation, after.topology_generation) == (0, 1)
    assert (after.flow_id, after.flow_generation) == (before.flow_id, before.flow_generation)
    assert count(stage, 1) == 2


def test_pwn_c03_flows_share_a_single_core_and_are_shown_to(stage):
    stage.start(2, [seat_on(0, shared=True)] * 2)
    for key in range(4):
        stage.do("Tally", key, "spin", 9)
    cores = [stage.run.contract("Tally", key).observed_physical_core for key in range(4)]
    assert [count(stage, key) for key in range(4)] == [10] * 4
    assert {(each["core"], each["shared"]) for each in cores} == {(0, True)}


def test_pwn_c04_smt_siblings_are_reported_as_one_shared_core(stage):
    stage.start(2, [seat_on(cpu, core=0, shared=True) for cpu in (0, 1)])
    stage.do("Tally", 0, "pass_on", 1, 1)
    one, other = (stage.run.contract("Tally", key) for key in (0, 1))
    assert one.observed_processing_unit["cpus"] != other.observed_processing_unit["cpus"]
    assert one.observed_physical_core == other.observed_physical_core
    assert one.observed_physical_core["shared"]


def test_pwn_c05_a_flow_with_no_eligible_cpu_never_becomes_active(stage):
    stage.start(2, [seat_on(0), seat_on(2)])
    stage.do("Fussy", 1, "add", 1)
    contract = stage.run.contract("Fussy", 1)
    assert contract.current_state is State.PAUSED
    assert (contract.desired_cpu_set, contract.eligible_cpu_set) == ([1, 4], [])
    assert not stage.run.states("Fussy")
    assert stage.head.gauges.paused == 1


def test_pwn_c06_a_seal_of_an_earlier_version_is_refused(stage):
    stage.start()
    seals = []
    stage.tap(1, lambda _, sent: type(sent) is messages.Sealed and seals.append(sent))
    stage.do("Tally", 1, "add", 1)
    old = seals[-1]
    stage.do("Tally", 1, "add", 1)
    stage.inject(1, 0, old)
    stage.settle()
    assert (count(stage, 1), stage.head.life.refused) == (2, 1)


def test_pwn_c07_a_job_whose_lease_is_over_cannot_write(stage):
    old = stage.start()
    stage.do("Tally", 1, "add", 1)
    for thread in old.threads:
        thread.frozen_until_s = stage.cluster.scheduler.now_s + 2
    new = stage.start(3)
    stage.do("Tally", 1, "add", 1)
    stage.until(lambda: old.ended)
    stage.settle()
    assert (old.ended.code, stage.head.job, count(stage, 1)) == (77, new.id, 2)


def test_pwn_c08_a_batch_that_arrives_twice_counts_once(stage):
    stage.start()
    batches = []
    stage.tap(0, lambda _, sent: type(sent) is messages.Batch and batches.append(sent))
    stage.do("Tally", 0, "pass_on", 1, 5)
    stage.inject(0, 1, batches[-1])
    stage.settle()
    assert count(stage, 1) == 5


def test_pwn_c09_an_illegal_transition_keeps_the_state_and_is_traced(stage):
    stage.start()
    stage.do("Tally", 1, "fail")

    def wake_it(rank):
        engine = rank.incarnation.engine._parts
        [table] = [a.table for a in engine.state_layers.values() if a.table.spec.name == "Tally"]
        engine.mailboxes.wake(table, 1)

    stage.on(1, wake_it)
    stage.settle()
    assert stage.run.contract("Tally", 1).current_state is State.FAILED
    [refused] = stage.events("illegal")
    assert refused.facts == {"flow": "Tally.at(1)", "source": "Failed", "target": "Ready"}
    assert count(stage, 1) == 0


def test_pwn_c10_a_full_mailbox_spills_and_loses_nothing(stage):
    budget_bytes, held = 1 << 14, []
    stage.start(memory_bytes=budget_bytes)
    stage.tap(1, lambda *_: held.append(stage.parts(1).pool.resident_bytes))
    stage.do("Tally", 0, "flood", 1, 8000)
    contract = stage.run.contract("Tally", 1)
    assert (contract.current_state, contract.inbox["waiting"]) == (State.BLOCKED, 8000)
    assert "self.open" in contract.dependency_view["waits_for"]
    assert held[-1] <= budget_bytes
    stage.do("Tally", 1, "unlock")
    assert count(stage, 1) == 8000


def test_pwn_c11_a_flow_whose_cpu_goes_is_paused_and_not_done(stage):
    stage.start()
    stage.do("Fussy", 1, "add", 1)
    stage.rebind(1, seat_on(None, generation=1))
    stage.do("Fussy", 1, "add", 1)
    contract = stage.run.contract("Fussy", 1)
    assert (contract.current_state, count(stage, 1, "Fussy")) == (State.PAUSED, 1)
    assert not contract.binding_lease["bound"]
    assert contract.observed_physical_core is None
    stage.rebind(1, seat_on(1, generation=2))
    stage.until(lambda: not stage.head.gauges.paused)
    stage.settle()
    assert count(stage, 1, "Fussy") == 2


def test_pwn_c12_a_record_with_a_hole_is_not_replayed(stage):
    stage.start(record=True)
    stage.do("Tally", 1, "add", 1)
    replay.check_record(*pinned_head(stage.cluster.volume))
    stage.job.kill()
    stage.start(record=False)
    stage.do("Tally", 1, "add", 1)
    assert not stage.run.contract("Tally", 1).replay_policy["complete"]
    with pytest.raises(Refused, match="has a hole"):
        replay.check_record(*pinned_head(stage.cluster.volume))


def test_pwn_c13_a_policy_only_proposes(stage):
    stage.start(placement=cast.greedy.__name__)
    for cls, key in (("Tally", 1), ("Tally", 3), ("Fussy", 1)):
        stage.do(cls, key, "add", 1)
    stage.wait(3)
    ranks = [
        stage.run.contract(*flow).binding_lease["rank"]
        for flow in (("Tally", 1), ("Tally", 3), ("Fussy", 1))
    ]
    assert ranks == [0, 1, 1]
    assert {(e.facts["cls"], e.facts["to"]) for e in stage.events("declined")} == {
        ("Tally", "99"),
        ("Fussy", "0"),
    }


def test_pwn_c14_a_flow_without_input_sleeps(stage):
    stage.start()
    stage.do("Tally", 1, "add", 1)
    steps = stage.cluster.steps
    stage.wait(2)
    assert stage.cluster.steps == steps
    assert stage.run.contract("Tally", 1).current_state is State.DORMANT


def test_pwn_c15_repeated_moves_show_their_number_and_cost(stage):
    stage.start()
    stage.do("Tally", 1, "add", 1)
    stage.settle()
    moves, tokens, loads = stage.head.life.moves, [], len(stage.events("M7"))
    for rank in (0, 1, 0):
        assert stage.move("Tally", 1, rank).done
        stage.do("Tally", 1, "add", 1)
        tokens.append(stage.run.contract("Tally", 1).fencing_token)
    assert (stage.head.life.moves - moves, count(stage, 1)) == (3, 4)
    assert tokens == sorted(set(tokens))
    assert [each.facts["bytes"] > 0 for each in stage.events("M7")[loads:]] == [True] * 3
    assert all(each.facts["pause_s"] > 0 for each in stage.events("M8"))


def test_pwn_c16_a_flow_that_keeps_the_core_shows_in_the_trace_as_starving_others(stage):
    stage.start()

    def hog(rank):
        handlers = rank.incarnation.engine._parts.dispatcher._handlers.values()
        for handler in (each for each in handlers if each.name == "Tally.draw"):

            def slowly(flow, draw=handler.function):
                stage.cluster.scheduler.current.sleep(3)
                current.interrupt = True  # As the host's ticker does.
                draw(flow)

            handler.function, handler.call = slowly, caller(slowly, handler.form)
        rank.incarnation.engine._parts.dispatcher.rewire()

    stage.on(1, hog)
    stage.send("Tally", 1, "draw")
    for key in (3, 5):
        stage.send("Tally", key, "add", 1)
    stage.settle()
    [starvation] = stage.events("starvation")
    assert (starvation.facts["by"], starvation.facts["waiting"]) == ("Tally.at(1)", 2)
    assert starvation.facts["took_s"] >= 3


def test_a_late_seal_is_refused_for_its_token_alone(stage):
    stage.start()
    seals = []
    stage.tap(1, lambda _, sent: type(sent) is messages.Sealed and seals.append(sent))
    stage.do("Tally", 3, "add", 1)
    token = seals[-1].seal.token
    assert stage.move("Tally", 1, 0).done
    head = stage.head
    stage.until(lambda: stage.head is not head)
    stage.wait(0.005)
    late = structs.replace(seals[-1].seal, epoch=stage.head.epoch + 1, token=token)
    stage.inject(1, 0, structs.replace(seals[-1], seal=late))
    stage.settle()
    assert stage.head.life.refused == 1
