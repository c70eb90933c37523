"""`smpdc resumable`: tells a batch script whether to queue its job again."""

import sys
from functools import partial
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.launch import slurm
from smpdc_mpi.host.launch.requeue import decide


@click.command()
@options.directory
@click.option(
    "--exit",
    "exit_code",
    type=int,
    required=True,
    metavar="CODE",
    help="The exit code of the job's launcher.",
)
@click.option("--requeue", is_flag=True, help="If so, also requeue this Slurm job.")
def resumable(directory: Path, exit_code: int, requeue: bool) -> None:
    """Exit 0 if a batch job that has just ended should be queued again.

    It should while the run is unfinished and has not failed. It should not after exit 2, 70, 74
    or 77, after `stop`, or when three jobs in a row have committed no message, item, task, effect
    or checkpoint. That count is kept in DIR/requeue.json, so ask once for each job. A run whose
    `finish` was killed is unfinished.

    --requeue leaves a cancelled job alone, and keeps trying for two minutes if Slurm fails.

    \b
    Example:
      smpdc resumable words.run --exit $? --requeue
    """
    again, reason = decide(RealDisk(directory), exit_code)
    click.echo(f"{reason} {'Another job is due' if again else 'No job follows'}.", err=True)
    if again and requeue:
        again = slurm.requeue(say=partial(click.echo, err=True))
    sys.exit(0 if again else 1)
