"""Parameters, and their types, that several commands share."""

import math
import re
from pathlib import Path
from typing import Any

import click

from smpdc_mpi.flows.rows import MOST_SLOTS
from smpdc_mpi.runtime.options import Options

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMGT])i?)?B?", re.IGNORECASE)
_LEAST_MEMORY_BYTES = 1 << 16

directory = click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))


def listing(heading: str, meanings: dict[str, str]) -> str:
    """A table for the end of a command's `--help`, which click does not wrap."""
    width = max(map(len, meanings))
    return "\n".join(["\b", heading, *(f"  {a:<{width}}  {b}" for a, b in meanings.items())])


class Seconds(click.ParamType[float]):
    """The type of an option that takes a positive number of seconds."""

    name = "seconds"

    def __init__(self, zero_is_fine: bool = False) -> None:
        self._zero_is_fine = zero_is_fine

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = float(value)
        except ValueError:
            seconds = math.nan
        if math.isnan(seconds) or seconds < 0 or (seconds == 0 and not self._zero_is_fine):
            self.fail(f"{value} is not a positive number of seconds.", param, ctx)
        return seconds


class Whole(click.ParamType[int]):
    """A `click.IntRange` that keeps its bounds out of `--help`."""

    name = "integer"

    def __init__(self, least: int, most: int | None = None) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return self._range.convert(click.INT.convert(value, param, ctx), param, ctx)


class Slots(click.ParamType[int]):
    """The type of `--slots`."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        count = click.INT.convert(value, param, ctx)
        if not 0 < count <= MOST_SLOTS or count.bit_count() != 1:
            near = min(1 << (max(count, 1) - 1).bit_length(), MOST_SLOTS)
            text = f"{count} is not a power of two from 1 to {MOST_SLOTS}. Use {near}, for example."
            self.fail(text, param, ctx)
        return count


class Size(click.ParamType[int]):
    """The type of an option that takes a size in bytes, such as 512M."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (found := _SIZE.fullmatch(str(value))):
            self.fail(f"{value} is not a size. Write it like 512M or 2G.", param, ctx)
        size_bytes = int(float(found[1]) * 1024 ** " KMGT".index((found[2] or " ").upper()))
        if size_bytes < _LEAST_MEMORY_BYTES:
            self.fail(f"{value} is less than 64K. Write it like 512M or 2G.", param, ctx)
        return size_bytes


workers_per_master = click.option(
    "--workers-per-master",
    type=Whole(1),
    default=Options.workers_per_master,
    metavar="W",
    show_default=True,
    help="One rank in W + 1 is a master: it works too, and gathers its group's part of a commit.",
)

cpus_per_rank = click.option(
    "--cpus-per-rank",
    type=Whole(1),
    metavar="N",
    help="Cores for each rank and its tasks.  [default: those asked of the launcher, or 1]",
)

gpus_per_rank = click.option(
    "--gpus-per-rank",
    type=Whole(1),
    metavar="N",
    help="GPUs for each rank and its tasks alone.  [default: all that the rank sees]",
)
