"""The README's timeline, from real jobs: `python -m experiments.picture` writes docs/timeline.png.

It is also the program. Its busy flows all start on rank 0, and tasks follow in a second phase. The
first job has two ranks and is killed, and the second has three.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import smpdc_mpi as smp
from experiments.reports import ROOT
from experiments.waiting import until
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.launch.mpiexec import find_mpiexec
from smpdc_mpi.store.ledger import Ledger

WALKERS, STEPS, TASKS = 8, 350, 14


def compute(seconds: float) -> None:
    until_s = time.thread_time() + seconds
    while time.thread_time() < until_s:
        pass


class Walker(smp.Flow[int]):
    steps: int = 0

    def step(self) -> None:
        compute(0.003)
        self.steps += 1
        if self.steps < STEPS:
            Walker.at(self.key).step()


def start() -> None:
    for number in range(WALKERS):
        Walker.at(2 * number).step()
    smp.when_idle(submit_tasks)


def submit_tasks() -> None:
    for _ in range(TASKS):
        smp.submit(compute, 0.15)


def committed_steps(run: Path) -> int:
    head = Ledger(RealDisk(run)).head()
    return head.life.messages if head else 0


def main() -> None:
    smpdc = [sys.executable, "-m", "smpdc_mpi"]
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "skewed.run")
        program = [*smpdc, "run", __file__, "--dir", str(run)]
        with subprocess.Popen(find_mpiexec().command(2, program)) as first:
            try:
                until(lambda: committed_steps(run) > WALKERS * STEPS // 3)
            finally:
                first.kill()
        subprocess.run(find_mpiexec().command(3, program), check=True)
        subprocess.run([*smpdc, "trace", run, ROOT / "docs/timeline.png"], check=True)


if __name__ == "__main__":
    main()
