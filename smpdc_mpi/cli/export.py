"""`smpdc export`: writes a run's states and results to a file for other programs."""

import os
import signal
import sys
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.runtime.control.exit_messages import counted


@click.command()
@options.directory
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--only", metavar="TABLE", help="One flow class by its name, or `results`.")
def export(directory: Path, file: Path, only: str | None) -> None:
    """Write states and results to a .h5, .csv or .jsonl file.

    FILE gets the newest commit, also while the job runs. It is replaced whole, or not at all.
    Only `kill -9` or a crash leaves a hidden .smpdc-*.part beside it.
    """
    # Imported here, so that `--help` need not wait for NumPy and HDF5.
    from smpdc_mpi.store.reader import export as exporting

    if Path(os.path.realpath(file)).is_relative_to(os.path.realpath(directory)):
        raise Refused(f"{file} is inside {directory}, which is the run's own. Export elsewhere.")
    sys.set_int_max_str_digits(0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Removes the draft.
    contents, remarks = exporting.export(RealDisk(directory), file, only)
    commit = contents.commit
    sizes = ", ".join(f"{each.name} ({counted(each.length, 'row')})" for each in contents.tables)
    if commit.state != "finished":
        remarks.append("The run has not finished, so these are not its final values.")
    click.echo("\n".join([f"Wrote commit {commit.number} to {file}: {sizes}.", *remarks]), err=True)
