"""`smpdc status`."""

import json
import time
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.status import Status, status_of
from smpdc_mpi.runtime import accounts


@click.command()
@options.directory
@click.option("--json", "as_json", is_flag=True, help="One JSON object, for scripts.")
def status(directory: Path, as_json: bool) -> None:
    """Show where a run stands, and what is failed, blocked or slow."""
    found = status_of(RealDisk(directory))
    click.echo(json.dumps(_fields(found)) if as_json else _text(str(directory), found))


def _fields(found: Status) -> dict[str, str | int]:
    head = found.head
    fields: dict[str, str | int] = {
        "state": found.state,
        "commit": head.number,
        "incarnation": found.incarnation,
        "ranks": head.ranks,
        "masters": head.masters,
        "flows": head.stock.flows,
        "handled": head.life.handled,
        "pending": head.stock.pending + found.unread,
        "results": head.life.results,
        "failed": head.stock.failed,
        "blocked": head.stock.blocked,
        "moves": head.life.moves,
        "refused": head.life.refused,
    }
    if found.sign and found.sign.exit is not None:
        fields["exit"] = found.sign.exit
    return fields


def _text(label: str, found: Status) -> str:
    fields, sign = _fields(found), found.sign
    paused = " (paused)" if sign and sign.paused and found.state == "running" else ""
    rows = {"program": f"{found.origin.program} {found.origin.spelled}"[:200].strip()}
    rows |= {name: f"{value:,}" for name, value in fields.items() if name != "state"}
    lines = [f"{label}: {found.state}{paused}"]
    lines += [f"  {name:<12} {value}" for name, value in rows.items()]
    lines += [
        f"Slow: rank {slow.rank} has been in {slow.what} for {time.time() - slow.since_s:.0f} s, "
        "which holds up the commit."
        for slow in found.slow
    ]
    if sign and sign.message:
        lines.append(f"The last job said:\n{sign.message}")
    elif troubles := [
        each for each in found.head.troubles if each.kind != "running" or found.state == "running"
    ]:
        lines.append(accounts.troubles(troubles))
    return "\n".join(lines)
