"""mpi4py with one message at a time between two ranks: in a buffer, or as a pickled object."""

import time
from array import array

from mpi4py import MPI

from experiments.bench.report import Report, serve

WORLD = MPI.COMM_WORLD
RANK, OTHER = WORLD.rank, 1 - WORLD.rank


def buffers(trips: int) -> Report | None:
    send, recv, ball = WORLD.Send, WORLD.Recv, array("q", [0])
    message = [ball, MPI.INT64_T]
    WORLD.Barrier()
    if RANK == 1:
        for _ in range(trips):
            recv(message, OTHER)
            ball[0] += 1
            send(message, OTHER)
        return None
    began = time.time()
    for _ in range(trips):
        send(message, OTHER)
        recv(message, OTHER)
    return Report(time.time() - began, ball[0])


def objects(trips: int) -> Report | None:
    send, recv = WORLD.send, WORLD.recv
    WORLD.Barrier()
    if RANK == 1:
        for _ in range(trips):
            send(recv(None, OTHER) + 1, OTHER)
        return None
    began = time.time()
    ball = 0
    for _ in range(trips):
        send(ball, OTHER)
        ball = recv(None, OTHER)
    return Report(time.time() - began, ball)


if __name__ == "__main__":
    serve(buffers, objects)
