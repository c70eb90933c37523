"""`mpi4py.futures`, started as `mpirun python -m mpi4py.futures`."""

from mpi4py.futures import MPIPoolExecutor

from experiments.bench.peers.process_pool import in_chunks
from experiments.bench.report import Report, serve


def calls(count: int) -> Report:
    with MPIPoolExecutor() as pool:
        return in_chunks(pool, count)


if __name__ == "__main__":
    serve(calls)
