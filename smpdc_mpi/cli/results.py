"""`smpdc results`: prints a run's results as JSON Lines."""

import json
import sys
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.flows.values import DecodeMode, to_json
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.store.reader.run import Run

_JSON = {
    "list, tuple, deque, array": "a list",
    "set": "a sorted list",
    "dict, dataclass, named tuple": "an object; a key that is not text becomes its JSON text",
    "bytes": "base64",
    "NaN": "null",
    "infinities": '"Infinity", "-Infinity"',
    "complex": '{"real": 1.0, "imag": 2.0}',
    "date, time": "ISO 8601 text",
    "timedelta": "seconds",
    "enum member, Decimal, Fraction": "text",
    "Path, reference, target": "text",
    "int of over 14,000 bits": "its digits, as text",
}


@click.command(epilog=options.listing("How values are written, here and by `export`:", _JSON))
@options.directory
def results(directory: Path) -> None:
    """Print the results that the program gave to smp.emit, a line of JSON for each."""
    sys.set_int_max_str_digits(0)
    for record in Run(RealDisk(directory), DecodeMode.PLAIN).results():
        sys.stdout.write(json.dumps(to_json(record)) + "\n")
    sys.stdout.flush()
