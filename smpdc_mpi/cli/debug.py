"""`smpdc debug`: runs one of a run's tasks in this process, where a debugger works."""

import os
import pdb
import sys
import time
from bdb import BdbQuit
from pathlib import Path

import click
from msgspec import structs

from smpdc_mpi.cli import options
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.errors import Exit, Refused
from smpdc_mpi.flows.permit import end_if_forked
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.program.definition import specs_of
from smpdc_mpi.program.loader import load
from smpdc_mpi.program.schema_migration import evolved, fits
from smpdc_mpi.runtime.ports import Checkpoint, Crash
from smpdc_mpi.runtime.work.task_executor import TaskExecutor
from smpdc_mpi.runtime.work.task_retries import format_task
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.reader.run import pinned_head
from smpdc_mpi.store.reader.tasks import find_task


class _NoCheckpoints:
    """A channel that never asks for a checkpoint."""

    now_s = staticmethod(time.monotonic)

    def is_wanted(self, is_affordable: bool) -> bool:
        return False

    def send(self, checkpoint: Checkpoint) -> None:
        raise AssertionError("No checkpoint was asked for.")


class _Executor(TaskExecutor):
    """Opens the debugger where a task has raised."""

    def crashed(self, error: BaseException) -> Crash:
        end_if_forked(error)
        crash = super().crashed(error)
        if not isinstance(error, BdbQuit):
            click.echo(crash.traceback, err=True)
            pdb.post_mortem(error.__traceback__)
        return crash


@click.command()
@options.directory
@click.argument("task_id", metavar="ID")
@click.option("--program", help="The run's program, if it has moved.  [default: where it was]")
def debug(directory: Path, task_id: str, program: str | None) -> None:
    """Run one task in the foreground, and open pdb if it raises.

    It runs the program's code as it is now, in the job's working directory, with the task's
    arguments, random numbers and last checkpoint, and no timeout. `breakpoint()` works. Nothing
    that it sends is committed. Exits 1 if the task raises.
    """
    disk = RealDisk(directory.absolute(), str(directory))
    snapshot, origin = pinned_head(disk)
    if (row := find_task(snapshot, task_id)) is None:
        raise Refused(f"{directory} has no task {task_id}. `smpdc tasks {directory}` lists them.")
    if row[0] == rows.EFFECT:
        raise Refused(
            f"{task_id} is an effect, which would change the outside world with no record in the "
            "run. Call its function from a test, with a resource of its own."
        )
    refence = Ledger(disk).read(snapshot.commit.owner or snapshot.commit.refence)
    assert refence.job_options is not None
    if program is None and origin.home and Path(os.fsdecode(origin.home)).is_dir():
        os.chdir(origin.home)
    sys.argv[:] = list(map(os.fsdecode, refence.job_options.argv)) or sys.argv
    loaded = load(program or os.fsdecode(refence.job_options.program))
    if not fits(origin.schema, specs := specs_of(loaded)):
        origin = structs.replace(origin, schema=evolved(origin.schema, specs, lambda _: False))
    refence = structs.replace(refence, origin=origin)
    executor = _Executor(loaded, refence, disk, time.time, lambda *_: None, _NoCheckpoints())
    executor.enter()
    click.echo(f"Running {format_task(row)[1]}.", err=True)
    ((_, run),) = executor.tries(list(row))
    has_failed = isinstance(run(row), Crash)
    click.echo(
        f"The task {'failed' if has_failed else 'returned'}. The run is unchanged.", err=True
    )
    sys.exit(Exit.FAILED if has_failed else 0)
