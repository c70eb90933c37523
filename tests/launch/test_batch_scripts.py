"""The scripts of launch/, against stand-ins for the schedulers."""

import os
import signal
import sys

import pytest
from jobs import ROOT, Live, state_of, until

SLURM = ["slurm-srun.sh", "slurm-mpirun.sh"]
SCRIPTS = [*SLURM, "pbs.sh", "lsf.sh"]
REAL_SMPDC = f'exec "{sys.executable}" -m smpdc_mpi "$@"'
# A launcher that runs one copy of what follows its own options.
PASS_THROUGH = 'while [ "$1" != smpdc ]; do shift; done; exec "$@"'
# A launcher whose ranks take their time over a last commit.
UNTIL_TOLD = """
trap '' INT TERM
touch started
until [ -e told ]; do sleep 0.02; done
touch committed
exit 75
"""


class Batch:
    def __init__(self, shell, script):
        self.shell, self.script = shell, ROOT / "launch" / script
        self.live = None

    def start(self, launcher, smpdc="exit 0", state="RUNNING None"):
        commands = {"srun": launcher, "mpirun": launcher, "smpdc": smpdc}
        commands |= {"squeue": f"echo {state}", "scontrol": "", "qsub": ""}
        for name, body in commands.items():
            text = f'#!/bin/sh\necho "{name} $*" >>calls\n{body}\n'
            self.shell.write(f"bin/{name}", text).chmod(0o755)
        folder = self.shell.folder
        variables = {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "SLURM_JOB_ID": "41",
            "SLURM_NTASKS": "3",
            "PBS_O_WORKDIR": str(folder),
            "PBS_NODEFILE": str(self.shell.write("nodes", "a\na\nb\n")),
            "LSB_JOBID": "41",
            "LSB_DJOB_NUMPROC": "3",
        }
        # PBS starts a job in the home directory.
        home = folder / "bin" if self.script.name == "pbs.sh" else folder
        self.live = Live([self.script], home, os.environ | variables)
        return self.live

    @property
    def calls(self):
        return (self.shell.folder / "calls").read_text().splitlines()

    @property
    def requeued(self):
        if self.script.name == "lsf.sh":
            return f'#BSUB -Q "{self.live.process.returncode}"' in self.script.read_text()
        return "scontrol requeue 41" in self.calls or f"qsub {self.script}" in self.calls

    def has(self, name):
        return (self.shell.folder / name).exists()


@pytest.fixture
def batch(shell, script):
    batch = Batch(shell, script)
    yield batch
    batch.live.close()


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_real_job_that_stops_with_work_left_is_requeued(batch, shell):
    shell.write(
        "program.py",
        """
        import os, signal
        import smpdc_mpi as smp

        def start():
            smp.after(3600, smp.emit, 1)
            os.kill(os.getpid(), signal.SIGTERM)
        """,
    )
    result = batch.start(PASS_THROUGH, REAL_SMPDC).wait()
    assert "smpdc resumable program.run --exit 75" in batch.calls, result
    assert batch.requeued, result


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("code", [0, 74, 137])
def test_a_job_that_is_not_resumable_ends_with_its_launchers_code(batch, code):
    batch.start(f"exit {code}", smpdc="exit 1").wait(code)
    assert f"smpdc resumable program.run --exit {code}" in batch.calls
    assert not batch.requeued


@pytest.mark.parametrize("script", ["slurm-mpirun.sh", "pbs.sh", "lsf.sh"])
def test_mpirun_starts_as_many_ranks_as_the_scheduler_gave(batch):
    batch.start("exit 0").wait()
    assert batch.calls[0].startswith("mpirun -np 3 smpdc run program.py ")


@pytest.mark.parametrize(
    ("script", "number"),
    [*((script, signal.SIGTERM) for script in SCRIPTS), ("lsf.sh", signal.SIGINT)],
)
def test_a_cancelled_job_lets_its_ranks_commit_and_stays_out_of_the_queue(batch, shell, number):
    live = batch.start(UNTIL_TOLD, state="COMPLETING None")
    until(lambda: batch.has("started"))
    # `timeout` exits at once if a signal comes before it has got back from its fork.
    until(lambda: all(state_of(pid) == "S" for pid in live.processes()[:2]))
    os.killpg(live.process.pid, number)
    shell.write("told", "")
    live.wait()
    assert batch.has("committed")
    assert not batch.requeued


@pytest.mark.parametrize("script", SLURM)
def test_a_slurm_job_that_hangs_into_its_limit_requeues_before_it_is_killed(batch):
    live = batch.start(UNTIL_TOLD, state="COMPLETING TimeLimit")
    until(lambda: batch.has("started"))
    until(lambda: live.process.send_signal(signal.SIGTERM) or "squeue" in "".join(batch.calls))
    until(lambda: batch.requeued)
    assert live.running
