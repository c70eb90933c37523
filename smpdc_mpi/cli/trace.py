"""`smpdc trace`: writes a run's trace for Perfetto, or as a picture."""

import json
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from smpdc_mpi.cli import options
from smpdc_mpi.cli.traced_jobs import TracedJob, jobs_of
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.store.reader.run import Run
from smpdc_mpi.store.trace import Event

_PICTURES = (".png", ".svg")
_LISTED_JOBS = 20
# Perfetto shows these in place of the kinds of events that do not explain themselves.
_NAMES = {
    "seat": "bound to CPUs",
    "M0": "move: asked for",
    "M5": "move: destinations checked",
    "M1": "move: handlers stop",
    "M2": "move: messages delivered",
    "M4": "move: states stored",
    "M3": "move: old leases end",
    "M6": "move: new leases begin",
    "M9": "move: messages handed over",
    "M7": "move: states loaded",
    "M8": "move: work goes on",
}


@click.command()
@options.directory
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def trace(directory: Path, file: Path) -> None:
    """List a run's jobs, and draw a timeline (.png, .svg) or write a trace for Perfetto (.json).

    Drawing needs matplotlib, which the extra `plot` brings.
    """
    suffix = file.suffix.lower()
    if suffix not in (".json", *_PICTURES):
        raise Refused(f"{file} must end in .json, for Perfetto, or in .png or .svg.")
    events = Run(RealDisk(directory)).trace()
    jobs = jobs_of(events)
    if len(jobs) > _LISTED_JOBS:
        click.echo(f"The last {_LISTED_JOBS} of {len(jobs):,} jobs:")
    for job in jobs[-_LISTED_JOBS:]:
        click.echo(_describe(job))
    if suffix in _PICTURES and not find_spec("matplotlib"):
        raise Refused(
            f"Drawing {file} needs matplotlib, which is not installed.\n"
            "Install the extra `plot`, with `pip install '.[plot]'` in a clone, or just "
            "`pip install matplotlib`.\n"
            f"Or name {file.with_suffix('.json')}, which needs neither, and open that in Perfetto."
        )
    draft = file.with_name(f".{file.stem}.{os.getpid()}{suffix}")
    try:
        if suffix in _PICTURES:
            from smpdc_mpi.cli.timeline import draw

            draw(events, directory.name).savefig(draft)
        else:
            draft.write_text(json.dumps(for_perfetto(events)))
        draft.replace(file)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise Refused(f"{file} cannot be written: {error.strerror}. Name another place.") from None
    finally:
        draft.unlink(missing_ok=True)
    click.echo(f"Wrote {file}.")


def _describe(job: TracedJob) -> str:
    rollbacks = f", rolled back {len(job.rollbacks):,} times" if job.rollbacks else ""
    rollbacks = ", rolled back once" if len(job.rollbacks) == 1 else rollbacks
    return f"Job {job.number}: {job.size}{rollbacks}{', killed' if job.was_killed else ''}."


def for_perfetto(events: list[Event]) -> dict[str, Any]:
    """The Trace Event Format: a process for each rank, and a thread for each kind of span."""
    first_s = min(event.time_s - event.facts.get("took_s", 0) for event in events)
    names = (
        {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": f"rank {rank}"}}
        for rank in sorted({event.rank for event in events})
    )
    entries = (entry for event in events for entry in _entries(event, first_s))
    return {"displayTimeUnit": "ms", "traceEvents": [*names, *entries]}


def _name(event: Event) -> str:
    if event.kind == "refence":
        return "rollback" if event.facts["rollback"] else "job starts"
    return _NAMES.get(event.kind, event.kind)


def _entries(event: Event, first_s: float) -> Iterator[dict[str, Any]]:
    facts = event.facts
    took_us, ended_us = 1e6 * facts.get("took_s", 0), 1e6 * (event.time_s - first_s)
    entry = {"name": _name(event), "pid": event.rank, "tid": 0, "ts": ended_us - took_us}
    if event.kind == "load":
        shares = {name: facts[name] for name in ("flows", "tasks")}
        yield entry | {"ph": "C", "args": shares}
        yield entry | {"ph": "C", "ts": ended_us - 1, "args": dict.fromkeys(shares, 0)}
        return
    entry["args"] = facts | {"incarnation": event.incarnation}
    if "took_s" in facts:  # Spans of one thread must nest, and these overlap.
        lane = {"commit": 1, "starvation": 2, "M7": 3, "M9": 3}.get(event.kind, 4)
        yield entry | {"ph": "X", "tid": lane, "dur": took_us}
    else:
        yield entry | {"ph": "i", "s": "g" if event.kind in ("kill", "refence") else "p"}
