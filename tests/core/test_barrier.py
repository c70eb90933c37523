from smpdc_mpi.core.barrier import Barrier
from smpdc_mpi.flows.lifecycle import State


def test_a_rank_settles_once_after_a_recovery_a_hold_and_a_rerouting():
    barrier = Barrier()
    for event in (lambda: None, barrier.on_hold, barrier.on_rerouted):
        event()
        assert [barrier.on_all_acknowledged() for _ in range(2)] == [True, False]


def test_handlers_run_only_between_a_go_and_a_hold():
    barrier = Barrier()
    assert (barrier.hold, barrier.is_open) == (State.RECOVERING, False)
    barrier.on_go(paused=False)
    assert (barrier.hold, barrier.is_open) == (None, True)
    barrier.on_hold()
    assert (barrier.hold, barrier.is_open) == (State.QUIESCENT, False)


def test_a_resume_does_not_end_a_hold_nor_a_go_a_pause():
    barrier = Barrier()
    barrier.on_hold()
    barrier.on_pause(False)
    assert (barrier.hold, barrier.is_open) == (State.QUIESCENT, False)
    barrier.on_go(paused=True)
    assert (barrier.hold, barrier.is_open) == (State.PAUSED, False)
    barrier.on_pause(False)
    assert (barrier.hold, barrier.is_open) == (None, True)
