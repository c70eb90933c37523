"""The commands that steer a live job from another shell."""

import time
from pathlib import Path
from typing import Any

import click

from smpdc_mpi.cli import options
from smpdc_mpi.cli.send import find_flow
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.keys import address_of
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.host.clock import RealClock
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.store import requests
from smpdc_mpi.store.requests import Request

# NFS can hide a new file from the job for a minute.
PATIENCE_S = 75.0
POLL_S = 0.05


@click.command()
@options.directory
def stop(directory: Path) -> None:
    """Have a live job commit and exit 75."""
    steer(directory, "stop")


@click.command()
@options.directory
def pause(directory: Path) -> None:
    """Have a live job run nothing new until `resume`."""
    steer(directory, "pause")


@click.command()
@options.directory
def resume(directory: Path) -> None:
    """Let a paused job go on."""
    steer(directory, "resume")


@click.command()
@options.directory
@click.argument("flow", metavar="CLASS[:KEY]")
@click.argument("rank", type=click.IntRange(0, 1 << 30))
def move(directory: Path, flow: str, rank: int) -> None:
    """Move a flow, with the others of its slot, to RANK of a live job.

    A slot is a group of one class's flows that always share a rank. It stays on RANK for as long
    as the job runs.
    """
    schema, key = find_flow(status_of(RealDisk(directory)).origin, flow)
    steer(directory, "move", schema.name, pack_rows([address_of(key)]), rank)


@click.command()
@options.directory
@click.argument("rank", type=click.IntRange(0, 1 << 30))
@click.option("--undo", is_flag=True, help="Let the rank take work again.")
def drain(directory: Path, rank: int, undo: bool) -> None:
    """Move all flows, tasks, timers and sources off RANK of a live job, and keep them off."""
    steer(directory, "drain", rank, undo)


def steer(directory: Path, verb: str, *arguments: Any) -> None:
    disk = RealDisk(directory)
    status = status_of(disk)
    if status.state != "running":
        raise Refused(f"No job took the request: {directory} is {status.state}.")
    job, request = status.head.job, Request(RealClock().nonce(), verb, list(arguments))
    requests.ask(disk, job, request)
    give_up_s = time.monotonic() + PATIENCE_S
    try:
        while True:
            now = status_of(disk)
            if answer := requests.collect(disk, request.id):
                break
            gone = now.state != "running" or now.head.job != job
            if (gone or time.monotonic() > give_up_s) and requests.withdraw(disk, job, request.id):
                why = "the job has ended" if gone else "the job does not answer"
                raise Refused(f"No job took the request: {why}. See `smpdc status {directory}`.")
            if gone:
                raise Refused(f"The job ended before it answered. See `smpdc status {directory}`.")
            time.sleep(POLL_S)
    finally:
        requests.withdraw(disk, job, request.id)
    if not answer.done:
        raise Refused(answer.text)
    click.echo(answer.text)
