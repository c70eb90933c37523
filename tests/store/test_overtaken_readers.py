"""Readers of a run whose job deletes the packs that they still have to read."""

import gc
import weakref
from contextlib import suppress

import pytest
from msgspec.structs import replace

from smpdc_mpi.runtime.options import Options
from smpdc_mpi.sim.trial import Scenario, Trial
from smpdc_mpi.store.reader import run
from smpdc_mpi.store.script_record import CALLS, ScriptRecord


def results(volume, _):
    return run.Run(volume).results


def stored_calls(volume, commit):
    record = ScriptRecord(volume, replace(commit, incarnation=2, owner=commit.owner or 1))
    return lambda: record.frames(CALLS)


@pytest.mark.parametrize("open_reader", [results, stored_calls])
def test_one_iterator_that_catches_up_does_not_make_the_other_see_damage(open_reader, monkeypatch):
    monkeypatch.setattr(run, "_PINNED_PACKS", 1)
    trial = Trial(0, faults=(), scenario=Scenario(script=True))
    trial.options = lambda: Options(commit_interval_s=0)
    volume, begun = trial.cluster.volume, []

    def begin_two(commit):
        read = open_reader(volume, commit)
        pair = read(), read()
        with suppress(StopIteration):
            begun.append([(next(each), each) for each in pair])

    trial.cluster.checkers.on_commit.append(lambda it: it.is_refence or begin_two(it))
    trial.run()
    whole = list(open_reader(volume, trial.cluster.checkers.history[-1])())
    caught_up = 0
    for (first, one), (second, other) in begun:
        for found in ([first, *one], [second, *other]):
            assert found == whole[: len(found)]
            caught_up += found == whole
    assert caught_up > 2


def test_a_reader_that_is_dropped_lets_go_of_its_files_without_a_garbage_collection():
    trial = Trial(0, faults=(), scenario=Scenario())
    trial.run()
    gc.disable()
    try:
        reader = run.Run(trial.cluster.volume)
        assert list(reader.results())
        assert len(reader.states("Listener"))
        files = weakref.ref(reader._snapshot.pack_reader)
        del reader
        assert files() is None
    finally:
        gc.enable()
