"""The contenders, options and numbers of rounds that several works share."""

import sys
from collections.abc import Callable

from experiments.bench.launchers import Launcher, local_peer, mpirun
from experiments.bench.model import Ratio

type Sizer = Callable[[int, int], int]
"""Chooses between a full size and the tiny one of a quick run."""

PRODUCT = "smpdc"  # The names of its variants begin with this, and no peer's does.
CHUNKED = "smpdc in chunks"
SUBMITTED = "smpdc, `submit`"
BATCHED = "mpi4py in batches"
EXECUTOR = "`ProcessPoolExecutor`"

# By default glibc returns a peer's temporary arrays to the kernel, which can halve its speed.
KEEPS_MEMORY = ("env", "MALLOC_TRIM_THRESHOLD_=1000000000", "MALLOC_MMAP_THRESHOLD_=30000000")
WORDS = 4_000_000, 30_000  # of the text for `words.py`, full and tiny
FEW_ROUNDS = 3  # for long samples, and for figures that hardly vary
CLOSE_ROUNDS = 15  # for differences of a few percent


def mpi_peer(module: str, work: str) -> Launcher:
    """The product binds its own ranks; a peer has the launcher do it."""
    return local_peer(module, work, mpirun(2, "--bind-to", "core"))


def python_peer(module: str, work: str, needs: str | None = None) -> Launcher:
    return local_peer(module, work, [sys.executable], needs)


def futures_peer(work: str) -> Launcher:
    """Two workers need a third rank to submit, which Open MPI has to be told to allow."""
    crowded = ["env", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"]
    # By default it sleeps between the pieces of a large message, which makes chunks far slower.
    settings = [*crowded, "MPI4PY_FUTURES_BACKOFF=0"]
    return local_peer("mpi_futures", work, [*settings, *mpirun(3), "-m", "mpi4py.futures"])


def beside(*others: str) -> list[Ratio]:
    return [Ratio(PRODUCT, other) for other in others]
