"""`smpdc retry`: gives parked tasks new tries and a new timeout, or gives them up."""

import math
import time
from collections import Counter
from pathlib import Path

import click
import msgspec

from smpdc_mpi.cli import options
from smpdc_mpi.cli.steer import PATIENCE_S, POLL_S
from smpdc_mpi.core.task_reports import Retry
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.host.clock import RealClock
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.runtime.control.exit_messages import counted
from smpdc_mpi.store import inbox
from smpdc_mpi.store.reader.run import pinned_head
from smpdc_mpi.store.reader.tasks import parked_tasks
from smpdc_mpi.store.snapshot import Snapshot

_EFFECTS_STAY = (
    "An effect cannot be skipped, since later requests for its key would wait for ever. "
    "Correct it, or make it return, and run with --accept-changes."
)


@click.command()
@options.directory
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--timeout", type=options.Seconds(), metavar="S", help="Their new timeout; inf for none."
)
@click.option("--skip", is_flag=True, help="Give them up: they never run, nor does their `then`.")
def retry(directory: Path, ids: tuple[str, ...], timeout: float | None, skip: bool) -> None:
    """Try parked tasks again, or give them up, in a live or ended run.

    A parked task is one that is out of tries. It gets them all again, and goes on from its last
    checkpoint. Without an ID this means all that `smpdc tasks DIR --failed` lists. Until a job has
    acted on --skip, another `retry` takes it back.
    """
    if skip and timeout is not None:
        raise click.UsageError("A task that is skipped needs no --timeout. Give one or the other.")
    disk = RealDisk(directory)
    snapshot, origin = pinned_head(disk)
    count = _count(snapshot, set(ids), skip)
    request = Retry(
        snapshot.seals[0].incarnation,
        snapshot.commit.number,
        dict.fromkeys(ids),
        0.0 if timeout == math.inf else timeout,
        skip,
    )
    row = pack_rows([rows.TASK, None, msgspec.msgpack.encode(request)])
    number = inbox.append(disk, RealClock().nonce(), origin.run, row)
    who = "The job" if _is_taken_by_a_live_job(disk, number) else "Stored. The next `run`"
    click.echo(f"{who} {'skips' if skip else 'retries'} {counted(count, 'task')}.", err=True)


def _count(snapshot: Snapshot, ids: set[str], skips: bool) -> int:
    """How many tasks the request is about. Raises unless it can be carried out."""
    label, kinds, missing = snapshot.disk.label, Counter[str](), set(ids)
    for task in parked_tasks(snapshot):
        if not ids or task.report.id in ids:
            kinds[task.report.kind] += 1
            missing.discard(task.report.id)
    if missing:
        raise Refused(
            f"{label} has no parked task {', '.join(sorted(missing))}. "
            f"`smpdc tasks {label} --failed` lists those that it has."
        )
    if not kinds:
        raise Refused(f"{label} has no parked task. `smpdc status {label}` shows what it holds.")
    if skips and kinds["effect"]:
        if ids or not kinds["task"]:
            raise Refused(_EFFECTS_STAY)
        click.echo(_EFFECTS_STAY, err=True)
    return kinds["task"] if skips else kinds.total()


def _is_taken_by_a_live_job(disk: RealDisk, number: int) -> bool:
    give_up_s = time.monotonic() + PATIENCE_S
    while (status := status_of(disk)).head.inbox < number:
        if status.state != "running" or time.monotonic() > give_up_s:
            return False
        time.sleep(POLL_S)
    return True
