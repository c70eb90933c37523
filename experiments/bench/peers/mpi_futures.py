"""`mpi4py.futures`, started as `mpirun python -m mpi4py.futures`."""

from mpi4py.futures import MPIPoolExecutor

from experiments.bench.peers.process_pool import one_by_one
from experiments.bench.report import Report, serve


def tasks(count: int) -> Report:
    with MPIPoolExecutor() as pool:
        return one_by_one(pool, count)


if __name__ == "__main__":
    serve(tasks)
