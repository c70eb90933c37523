"""Run both Slurm scripts of launch/ on a real local Slurm, and write artifacts/slurm.md.

`python experiments/slurm.py` installs each MPI wheel with uv, and takes about ten minutes for
each, most of them spent waiting. For what else it needs, see local_slurm.py and namespaces.py.
"""

import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from environments import mpi_of, on_each_mpi
from local_slurm import CPUS, Slurm, local_slurm
from namespaces import Cluster, cluster_in
from ranks import is_rank
from reports import ROOT
from waiting import until

from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.store.ledger import Ledger

SCRIPTS = ("slurm-srun.sh", "slurm-mpirun.sh")
STEP_S = 0.25
WAIT_TIME_S = 2
_INTRODUCTION = f"""\
# Batch jobs on a real Slurm

`python experiments/slurm.py` wrote this page on one machine. Each job was submitted once. As
expected means that a cancelled job stayed cancelled, and that any other went on by itself, through
the queue only where it had to, and took each step of its run exactly once. One that outlives its
limit must also have stopped by itself ahead of it.

In each first table, Slurm has one node on loopback and a job has two ranks. In each second one, the
nodes are three network namespaces with a rank each. Slurm's `WaitTime` is {WAIT_TIME_S} s, and its
`MpiDefault` alone tells `srun` what the MPI needs. The seconds count from the loss to the first
commit of new work. They include the scripts' lease of 30 s if nobody reports the loss. Slurm itself
would mark a node as down after `SlurmdTimeout`; here `scontrol` does so at once. \
The load average is
that of the whole machine, which has {os.cpu_count()} cores. Between nodes, jobs run with
`MALLOC_PERTURB_=255`, without which the `mpich` wheel failed to start under `srun` in one try.
"""
_HEADING = """\
| The job | Script | Limit | Work | Requeues | Slurm's last word | The run | As expected |
| --- | --- | --- | --- | --- | --- | --- | --- |"""
_LOSS_HEADING = """\
| The job | Script | Requeues | Ranks afterwards | Seconds | Load average | As expected |
| --- | --- | --- | --- | --- | --- | --- |"""
# It takes the place of squeue and scontrol, and fails the first time that the script needs it.
_FAILS_ONCE = """\
#!/bin/sh
case "$*" in *%T* | requeue*) mkdir "$0.failed" 2>/dev/null && echo timed out >&2 && exit 1 ;; esac
exec {real} "$@"
"""


@dataclass(frozen=True)
class Case:
    name: str
    limit_minutes: int = 10
    work_s: int = 30
    mishap: Callable[["Job"], object] | None = None
    """What happens to the job once it has committed some work."""
    ends: tuple[str, str] = ("COMPLETED", "finished")
    says: str = ""
    is_requeued: bool = True
    options: tuple[str, ...] = ("--ntasks=2",)
    finish_s: int = 0
    failing: tuple[str, ...] = ()


PREEMPTED = Case("Preempted by an urgent job")
# Each group runs side by side.
CASES = (
    (
        Case("Outlives its time limit", 1, 75, says="the deadline is near"),
        Case("Hangs into its time limit", 1, 30, lambda job: job.signal_pythons(signal.SIGSTOP)),
        Case("All its processes are killed", mishap=lambda job: job.signal_pythons(signal.SIGKILL)),
        Case(
            "Cancelled by its owner",
            mishap=lambda job: job.cancel(),
            ends=("CANCELLED", "interrupted"),
            is_requeued=False,
        ),
    ),
    (
        Case(
            "Stops, and `squeue` and `scontrol` each fail once",
            mishap=lambda job: job.signal_first_rank(signal.SIGUSR1),
            says="scontrol failed",
            failing=("squeue", "scontrol"),
        ),
        Case(
            "Stops as the last element of an array, whose other element goes on",
            mishap=lambda job: job.signal_first_rank(signal.SIGUSR1),
            options=("--ntasks=2", "--array=1-2"),
        ),
    ),
    (
        Case(
            "A rank is killed",
            mishap=lambda job: job.signal_first_rank(signal.SIGKILL),
            says="Starting again",
            is_requeued=False,
        ),
        Case("Its `finish` outlasts `WaitTime`", work_s=2, finish_s=10, is_requeued=False),
        Case(
            "Its first rank is killed in `finish`",
            work_s=2,
            mishap=lambda job: job.kill_in_finish(),
            says="Starting again",
            is_requeued=False,
            finish_s=20,
        ),
    ),
)


@dataclass(frozen=True)
class Loss:
    name: str
    node: str
    is_reported: bool
    """Whether the node crashes and is marked as down, or is only cut off."""


LOSSES = (
    Loss("A node is cut off, and Slurm has not noticed", "node2", is_reported=False),
    Loss("A node crashes, and is marked as down", "node2", is_reported=True),
    Loss("The node of the script and the first rank does so", "node1", is_reported=True),
)


class Job:
    def __init__(self, slurm: Slurm, script: str, case: Case, scratch: Path) -> None:
        folder = self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.slurm, self.script, self.case = slurm, script, case
        self.steps = int(case.work_s / STEP_S)
        shutil.copy(ROOT / "experiments" / "steps.py", folder / "program.py")
        text = (ROOT / "launch" / script).read_text()
        (folder / script).write_text(text.replace(" --)", f" -- {self.steps})"))
        for name in case.failing:
            (folder / name).write_text(_FAILS_ONCE.format(real=shutil.which(name)))
            (folder / name).chmod(0o755)
        variables = (
            f"PATH={folder}{os.pathsep}{os.environ['PATH']}",
            f"STEP_FINISH_S={case.finish_s}",
        )
        options = f"--time={case.limit_minutes}", "--output=log", *case.options
        # An array's own number is that of its last element.
        self.id = slurm.ask("env", *variables, "sbatch", "--parsable", *options, script, cwd=folder)
        self.is_array = "--array=1-2" in options
        self.disk = RealDisk(folder / ("program.run.2" if self.is_array else "program.run"))

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def has_worked(self, incarnation: int = 1) -> bool:
        ledger = Ledger(self.disk)
        if not (head := ledger.head()) or head.is_refence or head.incarnation < incarnation:
            return False
        return head.life.results > ledger.read(head.refence).life.results

    def await_work(self) -> None:
        until(self.has_worked, "a commit", 300, pause_s=0.2)

    def cancel(self) -> None:
        self.slurm.ask("scancel", self.id)

    def processes(self) -> list[int]:
        listing = self.slurm.ask("scontrol", "listpids", self.id)
        return sorted(map(int, re.findall(r"^\d+", listing, re.MULTILINE)), reverse=True)

    def signal_pythons(self, number: int) -> None:
        """`launch`, the ranks and their helper processes, so that nothing is left to tidy up."""
        for pid in self.processes():
            with suppress(OSError):
                if Path(f"/proc/{pid}/exe").samefile(sys.executable):
                    os.kill(pid, number)

    def signal_first_rank(self, number: int) -> None:
        (first,) = (
            pid
            for pid in filter(is_rank, self.processes())
            if re.search(rb"\bPMIX?_RANK=0\0", Path(f"/proc/{pid}/environ").read_bytes())
        )
        os.kill(first, number)

    def kill_in_finish(self) -> None:
        until(lambda: "In finish." in self.log, "`finish`", pause_s=0.2)
        self.signal_first_rank(signal.SIGKILL)

    def shown(self, element: int = 2) -> dict[str, str]:
        job = f"{self.id}_{element}" if self.is_array else self.id
        return dict(re.findall(r"(\w+)=(\S*)", self.slurm.ask("scontrol", "show", "job", job)))

    def verdict(self) -> str:
        fields, state = self.shown(), status_of(self.disk).state
        finished = (state == "finished") * (2 if self.is_array else 1)
        right = (
            (fields["JobState"], state) == self.case.ends
            and self.case.says in self.log
            and (fields["Restarts"] != "0") == self.case.is_requeued
            and self.log.count(f"Each of {self.steps} steps was taken once.") == finished
            and not (self.is_array and self.shown(1)["Restarts"] != "0")
        )
        if not right:
            print(f"{self.case.name}, {self.script}:\n{fields}\n{self.log}", file=sys.stderr)
        return "yes" if right else "NO"

    def row(self, *cells: object) -> str:
        cells = self.case.name, f"`{self.script}`", *cells, self.verdict()
        return f"| {' | '.join(map(str, cells))} |"


def play(slurm: Slurm, scratch: Path) -> list[str]:
    jobs = [Job(slurm, script, PREEMPTED, scratch) for script in SCRIPTS]
    for job in jobs:
        job.await_work()
    slurm.ask(
        "srun", "--quiet", "--partition=urgent", f"--cpus-per-task={CPUS}", "--mpi=none", "true"
    )
    for cases in CASES:
        group = [Job(slurm, script, case, scratch) for case in cases for script in SCRIPTS]
        jobs += group
        for job in group:
            if job.case.mishap:
                job.await_work()
                job.case.mishap(job)
        _await_an_empty_queue(slurm)
    return [
        job.row(
            *(f"{job.case.limit_minutes} min", f"{job.case.work_s} s", job.shown()["Restarts"]),
            *(job.shown()["JobState"], status_of(job.disk).state),
        )
        for job in jobs
    ]


def lose_a_node(slurm: Slurm, cluster: Cluster, loss: Loss, scratch: Path) -> list[str]:
    # A job whose script is gone is requeued, and the two nodes that are left must do.
    is_requeued = loss.node == "node1"
    case = Case(loss.name, is_requeued=is_requeued, options=("--ntasks=3", "--nodes=2-3"))
    jobs = [Job(slurm, script, case, scratch) for script in SCRIPTS]
    for job in jobs:
        job.await_work()
        assert (job.shown()["NumNodes"], job.shown()["BatchHost"]) == ("3", "node1")
    lost_s, cost_s = time.monotonic(), {}
    if loss.is_reported:
        cluster.crash(loss.node)
        slurm.ask("scontrol", "update", f"nodename={loss.node}", "state=down", "reason=crash")
    else:
        cluster.cut_off(loss.node)

    def all_work_again() -> bool:
        for job in jobs:
            if job not in cost_s and job.has_worked(2):
                cost_s[job] = f"{time.monotonic() - lost_s:.0f}"
        return len(cost_s) == len(jobs)

    try:
        until(all_work_again, "the jobs to go on", 300, pause_s=0.2)
        load = f"{os.getloadavg()[0]:.0f}"
        until(lambda: not slurm.ask("squeue", "--noheader", "--states=R"), "the end", pause_s=2)
    except TimeoutError as error:
        error.add_note("\n".join(job.log for job in jobs))
        raise
    finally:
        cluster.reconnect(loss.node)
    _await_an_empty_queue(slurm)
    return [
        job.row(job.shown()["Restarts"], status_of(job.disk).head.ranks, cost_s[job], load)
        for job in jobs
    ]


def _await_an_empty_queue(slurm: Slurm) -> None:
    until(lambda: not slurm.ask("squeue", "--noheader"), "the queue to empty", 1200, pause_s=2)


def _prepare() -> list[str]:
    """Set the jobs' environment, and give the site's settings."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["STEP_PAUSE_S"] = str(STEP_S)
    plugin = "pmix" if mpi_of(sys.executable).startswith("Open MPI") else "pmi2"
    return [f"MpiDefault={plugin}", f"WaitTime={WAIT_TIME_S}"]


def _play_here(scratch: Path) -> None:
    settings = _prepare()
    with local_slurm(settings) as slurm:
        print(f"\n## {mpi_of(sys.executable)} under {slurm.ask('sbatch', '--version')}\n")
        print(_HEADING, *play(slurm, scratch), "", _LOSS_HEADING, sep="\n")
    for number, loss in enumerate(LOSSES):
        with cluster_in(scratch / str(number)) as cluster, local_slurm(settings, cluster) as slurm:
            print(*lose_a_node(slurm, cluster, loss, scratch), sep="\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["--here"]:
        with tempfile.TemporaryDirectory() as name:
            _play_here(Path(name))
    else:
        report = _INTRODUCTION + on_each_mpi(__file__, "--here")
        (ROOT / "artifacts" / "slurm.md").write_text(report)
        print(report)
        sys.exit("| NO |" in report)
