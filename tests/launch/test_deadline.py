"""A time limit counts from the start of `smpdc launch`, however often that starts a job."""

import pytest
from click.testing import CliRunner

from smpdc_mpi.cli.launch import launch
from smpdc_mpi.host import job
from smpdc_mpi.host.launch import restart
from smpdc_mpi.runtime.options import Options

LOST_AFTER_S = 400


@pytest.fixture
def seconds_left(monkeypatch, tmp_path):
    """What each job makes of a deadline of 1,000 s. Each loses a rank, on a clock of our own."""
    left, now_s = [], [0.0]

    class Lost:
        returncode = 137

        def wait(self, _within_s):
            now_s[0] += LOST_AFTER_S

    def start(_jobs, _command, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        other_hosts_clock_s = 7e6
        request = job.JobRequest("a.py", [], None, Options(), deadline_s=1000)
        left.append(job._deadline(request, other_hosts_clock_s).at_s - other_hosts_clock_s)
        return Lost()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(restart, "STOP_SIGNALS", ())
    monkeypatch.setattr(restart._Jobs, "_start", start)
    monkeypatch.setattr(restart, "time", type("Clock", (), {"monotonic": lambda: now_s[0]}))
    return left


@pytest.mark.parametrize(
    "command", ["run a.py --deadline 1000 -- b", "farm --wall-timeout=1000 -i seeds -- ./target"]
)
def test_restarts_share_the_time_and_end_with_it(seconds_left, command):
    ended = CliRunner().invoke(launch, f"-n 2 --restarts 9 {command}")
    assert seconds_left == [1000, 600, 200]
    assert ended.exit_code == 75
    assert "the deadline is too near" in ended.output


def test_an_argument_of_the_program_is_no_deadline(seconds_left):
    ended = CliRunner().invoke(launch, "-n 2 --restarts 4 run a.py -- --deadline 1000")
    assert (ended.exit_code, len(seconds_left)) == (137, 5)
