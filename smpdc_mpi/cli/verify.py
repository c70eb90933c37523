"""`smpdc verify`: checks a run directory for damage."""

from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.runtime.control.exit_messages import counted
from smpdc_mpi.store.reader import verification


@click.command()
@options.directory
def verify(directory: Path) -> None:
    """Check the run's commits and data files against their hashes. Exits 70 on damage."""
    found = verification.verify(RealDisk(directory))
    click.echo(
        f"{directory} is sound at commit {found.head}: {counted(found.commits, 'commit')} and "
        f"{counted(found.objects, 'data file')} of {found.size_bytes:,} bytes match their hashes."
    )
