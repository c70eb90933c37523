"""The bytes that large values cost on the disk."""

from experiments.bench.launchers import product, with_bytes_written
from experiments.bench.model import Contender, Quantity, Work
from experiments.bench.shapes import HOLDERS, PARTS
from experiments.bench.works.contenders import FEW_ROUNDS, PRODUCT, Sizer

# The kinds of `programs/large_values.py`: title, megabytes, and how many must see the value.
KINDS = {
    "constant": ("64 MB of unchanging state, committed ten times", 64, 1),
    "changing": ("The same, with a small change each time", 64, 1),
    "shared": (f"{HOLDERS} flows holding the same 4 MB", 4, HOLDERS),
    "parts": (f"A source of {PARTS:,} parts, whose target holds 2 MB", 2, PARTS),
}


def works(size: Sizer) -> list[Work]:
    return [
        Work(
            f"written-{kind}",
            title,
            "MB",
            lambda _, kind: KINDS[kind][2],
            [Contender(PRODUCT, with_bytes_written(product("large_values")), size(megabytes, 1))],
            [Quantity(PRODUCT, "written_mb", title=title)],
            FEW_ROUNDS,
            more_args=(kind,),
        )
        for kind, (title, megabytes, _) in KINDS.items()
    ]
