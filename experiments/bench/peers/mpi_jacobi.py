"""Jacobi in mpi4py by hand: one slab for each rank, halos in buffers, nothing stored."""

import time

from mpi4py import MPI

from experiments.bench.report import Report, serve
from experiments.bench.stencil import TILES, checksums, cold_row, initial_rows, relax


def jacobi(steps: int, rows: int) -> Report | None:
    line = MPI.COMM_WORLD.Create_cart([MPI.COMM_WORLD.size])
    up, down = line.Shift(0, 1)
    height = rows // line.size
    line.Barrier()
    began = time.time()
    slab = initial_rows(line.rank * height, height)
    above, below = cold_row(), cold_row()
    for _ in range(steps):
        line.Sendrecv(slab[0], up, recvbuf=below, source=down)
        line.Sendrecv(slab[-1], down, recvbuf=above, source=up)
        relax(slab, above, below)
    line.Barrier()
    span_s = time.time() - began
    parts = line.gather(checksums(slab, TILES // line.size))
    return None if parts is None else Report(span_s, [crc for part in parts for crc in part])


if __name__ == "__main__":
    serve(jacobi)
