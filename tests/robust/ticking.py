"""A job that goes on for as long as a test needs it, and whose answer shows any loss or repeat."""

import textwrap

from jobs import ROOT, until

import smpdc_mpi as smp

ENDURING = ROOT / "experiments" / "enduring"
DIRECTORY = "ticking.run"
PROGRAM = """
import os
import time
from pathlib import Path

import smpdc_mpi as smp

class Counter(smp.Flow[int]):
    count: int = 0

    def tick(self, number: int) -> None:
        if self.key == 0:
            Counter.at(1).tick(number)
        else:
            on_rank_one(number)
            smp.emit([self.count, number])
            self.count += 1
            if not Path("enough").exists():
                smp.after(0.02, Counter.at(0).tick, number + 1)

def start() -> None:
    Counter.at(0).tick(0)

def on_rank_one(number):
    pass
"""


def write(shell, more=""):
    return shell.write("ticking.py", PROGRAM + textwrap.dedent(more))


def handled(shell):
    head = shell.head(DIRECTORY)
    return head.life.handled if head else 0


def wait_for_progress(shell, job):
    before = handled(shell)
    until(lambda: handled(shell) > before + 2 or not job.running, "a commit with new work")
    assert job.running, job.err


def begin(shell, *options, more="", np=2, env=None):
    """Start the job, and wait until it has committed some work."""
    write(shell, more)
    job = shell.start("run", "ticking.py", *options, np=np, env=env)
    wait_for_progress(shell, job)
    return job


def check(shell):
    results = list(smp.open(shell.folder / DIRECTORY).results())
    assert results
    assert results == [[number, number] for number in range(len(results))]


def finish(shell, job=None):
    """Let this job, or a new one, run to the end."""
    (shell.folder / "enough").touch()
    result = (job or shell.start("run", "ticking.py")).wait(0)
    check(shell)
    return result
