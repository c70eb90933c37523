"""`smpdc replay`: runs a run's recorded messages again, and compares the states."""

import os
import sys
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.flows.errors import Halt
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.program.loader import load
from smpdc_mpi.runtime.actors import replay as replaying
from smpdc_mpi.runtime.control.exit_messages import counted
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.reader.run import pinned_head


@click.command()
@options.directory
@click.option("--program", help="The run's program, if it has moved.  [default: where it was]")
def replay(directory: Path, program: str | None) -> None:
    """Replay a run made with --record, and compare the states.

    It imports and runs the program's handlers. Exits 1 if a flow differs, and 2 if a job of the
    run worked without --record or with other code.

    A class of columns is replayed in the run's own batches, and must fit in this process's memory.
    Its messages are counted after they were combined, and the lowest key that differs is named.
    """
    disk = RealDisk(directory)
    snapshot, origin = pinned_head(disk)
    replaying.check_record(snapshot, origin)
    job_options = Ledger(disk).read(snapshot.commit.owner or snapshot.commit.refence).job_options
    assert job_options is not None
    sys.argv[:] = list(map(os.fsdecode, job_options.argv)) or sys.argv
    loaded = load(program or os.fsdecode(job_options.program))
    replays = [replaying.replay]
    if any(schema.columns is not None for schema in origin.schema.classes):
        from smpdc_mpi.runtime.columns.replay import replay_columns  # Only columns need NumPy.

        replays.append(replay_columns)
    messages = flows = 0
    for each in replays:
        found = each(snapshot, origin, loaded)
        if found.difference:
            raise Halt(found.difference)
        messages, flows = messages + found.messages, flows + found.flows
    click.echo(
        f"The replay of {counted(messages, 'message')} matches all "
        f"{counted(flows, 'flow')} at commit {snapshot.commit.number}."
    )
