"""`smpdc revoke`: takes a right away from a flow class."""

import time
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.cli.send import find_class, owner_of
from smpdc_mpi.cli.steer import PATIENCE_S, POLL_S
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.host.clock import RealClock
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.store import inbox


@click.command()
@options.directory
@click.argument("name", metavar="CLASS")
@click.argument("right")
def revoke(directory: Path, name: str, right: str) -> None:
    """Take a right away from CLASS, for the rest of the run.

    RIGHT names a class that it sends to, a function that it runs as an effect or task, or
    `publish`. A handler that uses it from then on fails; what was sent before still happens. It
    works on an ended run too, and cannot be undone.
    """
    disk = RealDisk(directory)
    origin, _ = owner_of(disk)
    find_class(origin, name)
    known = sorted({*(s.name for s in origin.schema.classes if "." not in s.name), "publish"})
    if right not in known and right not in origin.functions:
        raise Refused(
            f"The program has no class or function {right}. "
            f"It has: {', '.join([*known, *origin.functions])}."
        )
    row = pack_rows([rows.REVOKE, name, right])
    number = inbox.append(disk, RealClock().nonce(), origin.run, row)
    give_up_s = time.monotonic() + PATIENCE_S
    while (status := status_of(disk)).head.inbox < number:
        if status.state != "running" or time.monotonic() > give_up_s:
            click.echo("No job has taken it yet. It is stored, and holds before the next one runs.")
            return
        time.sleep(POLL_S)
    click.echo(f"{name} may no longer use {right}, as of commit {status.head.number}.")
