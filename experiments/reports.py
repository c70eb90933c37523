"""What the reports in artifacts/ share: tables, and the revision that they were made at."""

import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]


def table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(f'{c:,}' if type(c) is int else str(c) for c in cells)} |"

    return "\n".join([line(heads), line(["---"] * len(heads)), *map(line, rows)])


def revision() -> str:
    """The commit of this checkout, and whether its code has been changed since."""

    def git(*words: str) -> str:
        done = subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True)
        return done.stdout.strip()

    head = git("rev-parse", "--short=12", "HEAD") or "unknown"
    changes = git("status", "--porcelain", "smpdc_mpi", "experiments")
    return f"{head}, with changes" if changes else head
