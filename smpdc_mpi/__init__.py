"""Durable flows on MPI: kill the job, run it again, get the same answer.

    import smpdc_mpi as smp

A program has a function `start`, or else it is a script with a function `main`. The words after
`--` are converted by their annotations: `str`, `int`, `float`, `complex`, `bool`, `bytes`, `Path`,
`Decimal`, `Fraction`, dates and times, enums, `Literal`s, and unions and lists of those. An
optional `finish(run)` is called on rank 0 when no work is left. MPI is alive there, but the other
ranks only wait for its exit code, so a collective call through mpi4py raises.

Every rank and task process imports the program, and all see the same: `sys.argv` is the program and
its arguments, and the working directory is the one that the import leaves. `hash()` is the same
too, since `smpdc` starts Python again with `PYTHONHASHSEED=0` unless you have set a number.
Standard input reaches rank 0 only, so read it in `start` or `main`.

`start` runs on one rank, with its own copy of its arguments. The job compares that process before
and after it, and refuses a change that the others would miss: to the program's globals, class
attributes and cached values, to logging, the environment, the working directory, `sys.path`, the
locale, the decimal context, NumPy's error handling, warnings as errors, Matplotlib's style, or a
library's attributes. A cache that is filled on first use is fine, and so is changing a container
that only `start` reads. State that a library keeps in C, or changes inside a function of its own,
is not seen.

`main` runs in a process of its own, on the first rank's core. It may compute for long, hold any
object, and change its own globals, which handlers and tasks do not see. What it sends, emits,
submits or feeds leaves when it next waits or returns, or when a few thousand have gathered. If a
flow fails, the job goes back to its last commit, and `main` starts again and prints again. `random`
and `numpy.random` are seeded for it from `--seed`, unless the import has seeded them.

A script that reads its own command line is entered through its block `if __name__ == "__main__":`,
as `python` would enter it. For any other script that block is not run, and one that does more than
call `main` is refused.

Nothing can be sent from a guard, `place`, a default factory, a cached property, `combine`, a
source's `read`, a placement policy, a pickling hook, a module's top level, or another thread or
process. A thread's attempt also fails the task, or ends the job, even if a future swallows the
error. `smp.args()` and `smp.input()` do work in threads and forks.
"""

# ruff: noqa: E402

import os
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from smpdc_mpi.host import interpreter as _interpreter

_interpreter.fix_hashes_if_command()  # First, since a restart repeats the imports before it.

from smpdc_mpi.core.placement import Survey
from smpdc_mpi.flows.actions import after, args, feed, when_idle
from smpdc_mpi.flows.checkpoints import checkpoint, restore
from smpdc_mpi.flows.effects import effect, publish
from smpdc_mpi.flows.errors import Damaged
from smpdc_mpi.flows.flow import Flow
from smpdc_mpi.flows.guards import when
from smpdc_mpi.flows.identity import rng
from smpdc_mpi.flows.inputs import input
from smpdc_mpi.flows.questions import ask
from smpdc_mpi.flows.script import wait
from smpdc_mpi.flows.sources import Source, files
from smpdc_mpi.flows.sqlite_fencing import Fenced, Ticket, fence, once
from smpdc_mpi.flows.targets import Target, emit
from smpdc_mpi.flows.tasks import Failure, submit
from smpdc_mpi.flows.text import lines
from smpdc_mpi.flows.values import Pickled
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.store.reader.run import Run

if TYPE_CHECKING:
    from smpdc_mpi.columns.annotations import Column, Max, Min, Ragged, Sum
    from smpdc_mpi.columns.declaration import Columns
    from smpdc_mpi.flows.chunks import Chunk, chunks
    from smpdc_mpi.pool.executor import Pool
else:
    # These import NumPy, and so wait for their first use.
    _HOMES = {
        **dict.fromkeys(("Column", "Max", "Min", "Ragged", "Sum"), "columns.annotations"),
        **dict.fromkeys(("Chunk", "chunks"), "flows.chunks"),
        "Columns": "columns.declaration",
        "Pool": "pool.executor",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = [
    "Chunk",
    "Column",
    "Columns",
    "Damaged",
    "Failure",
    "Fenced",
    "Flow",
    "Max",
    "Min",
    "Pickled",
    "Pool",
    "Ragged",
    "Run",
    "Source",
    "Sum",
    "Survey",
    "Target",
    "Ticket",
    "after",
    "args",
    "ask",
    "checkpoint",
    "chunks",
    "effect",
    "emit",
    "feed",
    "fence",
    "files",
    "input",
    "lines",
    "once",
    "open",
    "publish",
    "restore",
    "rng",
    "simulate",
    "submit",
    "wait",
    "when",
    "when_idle",
]


def open(directory: str | os.PathLike[str]) -> Run:
    """Open a run directory for reading, even while a job works on it.

    It gives the newest commit, needs no MPI, and imports nothing that the run names.
    """
    return Run(RealDisk(directory))


def simulate(
    program: ModuleType | str | os.PathLike[str],
    *args: object,
    ranks: int = 3,
    seed: int = 0,
    faults: bool = True,
) -> Run:
    """Run a program on a simulated cluster with kills, delays and moves, and return its run.

    `program` is a module or a path, and runs in this process. `args` go to `start` or `main`, and
    keyword-only parameters are given as on the command line: `"--top", 3`. One seed gives one order
    of events. If the run fails, it raises `RuntimeError` with the report that a real job would
    print.

    It does not call `finish`. A test can, if `finish` reads `run.args` instead of `smp.args()`.
    `hash()` is that of the calling process, so set `PYTHONHASHSEED=0` for the keys of a real job.
    """
    from smpdc_mpi.sim.programs import simulate

    return simulate(program, args, ranks, seed, faults)
