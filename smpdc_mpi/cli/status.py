"""`smpdc status`: shows a run's state and counts, or one flow's contract."""

import dataclasses
import json
import time
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.cli.send import find_flow
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.runtime.control import exit_messages
from smpdc_mpi.store.ages import DAY_S
from smpdc_mpi.store.reader.run import Run
from smpdc_mpi.store.reader.status import Status, oldest_file_s, unhashed_bytes

_COUNTS = {
    "commit": "the number of the newest commit",
    "incarnation": "jobs so far, plus rollbacks after a handler raised",
    "ranks": "in the newest job",
    "masters": "ranks that also gather commits",
    "slots": "groups into which each class's flows are divided",
    "flows": "in all classes",
    "handled": "messages, items, tasks and effects committed, and `start`",
    "pending": "waiting to be handled; an unread part of a source is one",
    "results": "emitted records",
    "failed": "flows, items and tasks that need a correction or a retry",
    "blocked": "pending messages whose guard is false",
    "moves": "slots moved to another rank",
    "refused": "late writes and messages from before a move or restart",
    "exit": "the last job's exit code, if it ended by itself",
}
_KEYS = {
    "state": "running, interrupted, failed or finished",
    **_COUNTS,
    "oldest_file_days": "the age of the oldest file that the run needs",
    "unhashed_bytes": "how much of the input files is not hashed yet",
}


@click.command(epilog=options.listing("The keys of --json, all integers but the first:", _KEYS))
@options.directory
@click.option("--json", "as_json", is_flag=True, help="One JSON object, for scripts.")
@click.option(
    "--flow", metavar="CLASS[:KEY]", help="Show one flow's state of work, rank and rights instead."
)
def status(directory: Path, as_json: bool, flow: str | None) -> None:
    """Show where a run stands, and what is failed, blocked or slow."""
    found = status_of(disk := RealDisk(directory))
    if flow is None:
        now_s = time.time()
        days = int(max(now_s - (oldest_file_s(disk, found) or now_s), 0) / DAY_S)
        unhashed = unhashed_bytes(disk)
        facts = _fields(found) | {"oldest_file_days": days, "unhashed_bytes": unhashed}
        click.echo(json.dumps(facts) if as_json else _text(str(directory), found, days, unhashed))
        return
    schema, key = find_flow(found.origin, flow)
    try:
        fields = dataclasses.asdict(Run(RealDisk(directory)).contract(schema.name, key))
    except KeyError as error:
        raise Refused(error.args[0]) from None
    lines = (f"{name:<25} {_plain(value)}" for name, value in fields.items())
    click.echo(json.dumps(fields) if as_json else "\n".join(lines))


def _plain(value: object) -> str:
    if isinstance(value, dict) and value:
        return ", ".join(f"{name}={json.dumps(each)}" for name, each in value.items())
    return "none" if value is None else str(value)


def _fields(found: Status) -> dict[str, str | int]:
    head = found.head
    fields: dict[str, str | int] = {
        "state": found.state,
        "commit": head.number,
        "incarnation": found.incarnation,
        "ranks": head.ranks,
        "masters": head.masters,
        "slots": head.slots,
        "flows": head.gauges.flows,
        "handled": head.life.handled,
        "pending": head.gauges.pending + found.unread,
        "results": head.life.results,
        "failed": head.gauges.failed,
        "blocked": head.gauges.blocked,
        "moves": head.life.moves,
        "refused": head.life.refused,
    }
    if found.heartbeat and found.heartbeat.exit is not None:
        fields["exit"] = found.heartbeat.exit
    return fields


def _progress(found: Status) -> str:
    """The line of progress counts. Only the last survives a kill; the others are live."""
    committed = found.head.life
    live = found.heartbeat.life if found.heartbeat and found.state == "running" else committed
    work = live if live.handled >= committed.handled else committed
    return (
        f"{work.sent:,} sent, {work.received:,} received, {work.started:,} started, "
        f"{work.handled:,} handled, {committed.handled:,} committed"
    )


def _text(label: str, found: Status, oldest_file_days: int, unhashed: int) -> str:
    fields, heartbeat = _fields(found), found.heartbeat
    paused = " (paused)" if heartbeat and heartbeat.paused and found.state == "running" else ""
    rows = {"program": f"{found.origin.program} {found.origin.spelled}"[:200].strip()}
    rows |= {
        name: f"{fields[name]:<13,} {says}" for name, says in _COUNTS.items() if name in fields
    }
    age = exit_messages.counted(oldest_file_days, "day") if oldest_file_days else "under a day"
    rows["oldest file"] = f"{age} old"
    lines = [f"{label}: {found.state}{paused}"]
    lines += [f"  {name:<12} {value}" for name, value in rows.items()]
    lines.append(f"  {'progress':<12} {_progress(found)}")
    if unhashed:
        lines.append(
            f"Not hashed: {max(unhashed / 1e9, 0.1):,.1f} GB of inputs. "
            "If such a file is touched, copied or moved, the run needs --trust-inputs to go on."
        )
    lines += [
        f"Slow: rank {slow.rank} has been in {slow.what} for {time.time() - slow.since_s:.0f} s, "
        "which holds up the commit."
        for slow in found.slow
    ]
    is_running = found.state == "running"
    groups = [each for each in found.head.error_groups if is_running or each.kind != "running"]
    if heartbeat and heartbeat.message:
        lines.append(f"The last job said:\n{heartbeat.message}")
    elif groups:
        lines.append(exit_messages.error_groups(groups))
    return "\n".join(lines)
