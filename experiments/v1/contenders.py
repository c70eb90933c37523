"""Who runs what, and by which command."""

import sys
from dataclasses import dataclass
from pathlib import Path

from experiments.bench.launchers import mpirun
from experiments.bench.processes import isolated
from experiments.v1 import census
from experiments.v1.folder import RUN

B0, B1, B2, B3, B4, B5 = BASICS = tuple(f"paper01_B{number}" for number in range(6))
BUSY, BLOCK = f"{B5} busy", f"{B5} block"
WAITS = {"busy": BUSY, "hybrid": B5, "block": BLOCK}
FAMILIES = tuple("ABCDEFG")
WAIT_FAMILIES = ("A", "E")
STEADY_FAMILIES = ("B", "E", "C")  # In the order of a job: C's tables come last.
MODELS = (B0, B1, B2, B5)
"""One contender for each model. Only these have a steady state and a cancellation."""
WORKERS = 2

_ONE_THREAD = ["OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"]
# glibc sets these by what a process has happened to free, which decides if F's arrays page-fault.
_SAME_MALLOC = [f"MALLOC_MMAP_THRESHOLD_={16 << 20}", f"MALLOC_TRIM_THRESHOLD_={32 << 20}"]


def short(name: str) -> str:
    """As the report has it. The data keep the prefix, which tells them from other papers'."""
    return name.removeprefix("paper01_")


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    model: str
    options: tuple[str, ...] = ()
    workloads: tuple[str, ...] = FAMILIES

    @property
    def is_product(self) -> bool:
        return self.model == "flows"

    @property
    def uses_mpi(self) -> bool:
        return self.is_product or self.model == "resident"

    @property
    def needs(self) -> str | None:
        """The optional package, which also opens sockets."""
        return "distributed" if self.model == "stealing_pool" else None

    def command(self, peers_python: str) -> list[object]:
        python: list[object] = [peers_python if self.needs else sys.executable]
        if self.uses_mpi:
            python = mpirun(WORKERS, "--bind-to", "none")
        program: list[object] = ["-m", f"experiments.v1.models.{self.model}"]
        if self.is_product:
            path = Path(__file__).parent / "models" / "flows.py"
            program = ["-m", "smpdc_mpi", "run", path, "--dir", RUN, "--quiet", *self.options]
        rooted = ["sh", "-c", f'export {census.ROOT_VARIABLE}=$$ && exec "$@"', "sh"]
        command = [*rooted, "env", *_ONE_THREAD, *_SAME_MALLOC, *python, *program]
        return isolated(command) if self.needs else command


CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender(B0, "the standard pool: `ProcessPoolExecutor`, in chunks", "standard_pool"),
        Contender(B1, "a work-stealing pool: Dask distributed, in chunks", "stealing_pool"),
        Contender(B2, "resident workers: pinned mpi4py ranks, batched by hand", "resident"),
        Contender(B3, "flows, `--placement unpinned`", "flows", ("--placement", "unpinned")),
        Contender(
            B4, "flows, `--placement pinned`", "flows", ("--placement", "pinned"), (*FAMILIES, "E0")
        ),
        Contender(B5, "flows, default options: pinned, with moves", "flows"),
        Contender(BUSY, "B5 with `--wait busy`", "flows", ("--wait", "busy"), WAIT_FAMILIES),
        Contender(BLOCK, "B5 with `--wait block`", "flows", ("--wait", "block"), WAIT_FAMILIES),
    )
}
