"""The first job stalls in the link of its first refence, while a second one works for weeks."""

import errno

import pytest

from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.disk import SimDisk
from smpdc_mpi.sim.trial import Scenario, Trial
from smpdc_mpi.store.numbered_files import NumberedFiles

WAKES_AT_COMMIT = 18


@pytest.fixture
def play(monkeypatch):
    def play(is_purged, link_fails):
        trial = Trial(0, faults=(), scenario=Scenario(purged=is_purged, asks=True, skewed=True))
        trial.options = lambda: Options(commit_interval_s=0)
        cluster, link, jobs = trial.cluster, SimDisk.link, []

        def link_and_stall(disk, *names):
            link(disk, *names)
            if not jobs:
                jobs.extend([trial.jobs[0], trial.start(2)])
                while len(cluster.checkers.history) < WAKES_AT_COMMIT:
                    cluster.scheduler.current.sleep(1e-4)
                assert (1 in NumberedFiles(cluster.volume, "ledger").numbers()) != is_purged
                if link_fails:
                    raise OSError(errno.EIO, "The reply was lost")

        monkeypatch.setattr(SimDisk, "link", link_and_stall)
        trial.run()
        return [job.ended.code for job in jobs]

    return play


@pytest.mark.parametrize(
    ("is_purged", "link_fails"), [(False, False), (False, True), (True, False)]
)
def test_one_that_learns_that_its_link_won_is_fenced(play, is_purged, link_fails):
    assert play(is_purged, link_fails) == [Exit.FENCED, Exit.FINISHED]


def test_one_that_can_no_longer_learn_it_takes_over_as_a_new_job_would(play):
    assert play(is_purged=True, link_fails=True) == [Exit.FINISHED, Exit.FENCED]


def test_the_checker_catches_one_that_takes_over_again_while_its_refence_is_there(
    play, monkeypatch
):
    monkeypatch.setattr(NumberedFiles, "_outcome", lambda *_: False)
    with pytest.raises(Violation, match="a fenced job came back"):
        play(is_purged=False, link_fails=True)
