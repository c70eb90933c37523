"""`smpdc tasks`: lists a run's running and parked tasks."""

import json
import re
import textwrap
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from smpdc_mpi.cli import options
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.store.reader.run import pinned_head
from smpdc_mpi.store.reader.tasks import ListedTask, parked_tasks, running_tasks

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_KEYS = {
    "id": "the same on every try, and in every job",
    "state": "running, parked, or interrupted if its job has ended",
    "kind": "task or effect",
    "call": "the function and its arguments, with long ones cut short",
    "tries": "how many since it was submitted or last parked",
    "seconds": "how long the newest try ran in its last job",
    "timeout": "its limit in seconds, or null",
    "checkpoints": "how many it has stored",
    "rank, host": "where it ran",
    "cause": "why it is parked: exception, signal or timeout",
    "reason": "one line, which similar failures share",
    "traceback": "that of the last try",
    "output": "the last 2,000 bytes that its process printed",
}


@click.command(epilog=options.listing("The keys of --json:", _KEYS))
@options.directory
@click.option("--failed", is_flag=True, help="Only the parked ones.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, for scripts.")
def tasks(directory: Path, failed: bool, as_json: bool) -> None:
    """List the running tasks, and the parked ones that are out of tries, as of the last commit.

    Short tasks run in batches, so one's output can include its neighbours'. Of many that fail
    within 50 ms, only the first 16 keep any. A task that version 0.1.0 parked is listed once a job
    has tried it again.
    """
    disk = RealDisk(directory)
    is_live = status_of(disk).state == "running"
    snapshot, _ = pinned_head(disk)
    is_live &= not snapshot.commit.is_refence  # That still holds the seals of the job before.
    is_empty = True
    for task in chain(() if failed else running_tasks(snapshot), parked_tasks(snapshot)):
        fields, is_empty = _fields(task, is_live), False
        click.echo(json.dumps(fields) if as_json else _escaped("\n".join(_lines(fields))))
    if is_empty:
        click.echo(f"{directory} lists no {'' if failed else 'running or '}parked task.", err=True)


def _fields(task: ListedTask, is_live: bool) -> dict[str, Any]:
    report = task.report
    return {
        "id": report.id,
        "state": "interrupted" if task.state == "running" and not is_live else task.state,
        "kind": report.kind,
        "call": report.call,
        "tries": report.tries,
        "seconds": round(report.seconds, 3),
        "timeout": report.timeout_s,
        "checkpoints": report.checkpoints,
        "rank": task.rank,
        "host": task.host,
        "cause": report.cause,
        "reason": report.reason,
        "traceback": report.traceback,
        "output": report.output,
    }


def _lines(fields: dict[str, Any]) -> Iterator[str]:
    yield "{id}  {state} {kind}  {call}".format_map(fields)
    facts = "  try {tries}, {seconds:,.1f} s"
    facts += " of {timeout:g}" if fields["timeout"] else ""
    facts += ", checkpoint {checkpoints:,}" if fields["checkpoints"] else ""
    yield f"{facts}, rank {{rank}} on {{host}}".format_map(fields)
    if fields["cause"]:
        yield "  {cause}: {reason}".format_map(fields)
    if fields["traceback"]:
        yield textwrap.indent(fields["traceback"], "    ")
    if fields["output"].strip():
        yield "  end of the output:"
        yield textwrap.indent(fields["output"].rstrip(), "    ")


def _escaped(text: str) -> str:
    """What a task has printed must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)
