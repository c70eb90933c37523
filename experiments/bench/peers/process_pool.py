"""The standard library's `ProcessPoolExecutor`, with two workers."""

import time
from concurrent.futures import Executor, ProcessPoolExecutor

from experiments.bench.peers.chunking import WARM_UP, chunks, echo, total_by
from experiments.bench.report import Report, serve


def in_chunks(pool: Executor, count: int) -> Report:
    total_by(pool.map, WARM_UP)
    began = time.time()
    total = total_by(pool.map, chunks(count))
    return Report(time.time() - began, total)


def calls(count: int) -> Report:
    with ProcessPoolExecutor(2) as pool:
        return in_chunks(pool, count)


def single_calls(count: int) -> Report:
    with ProcessPoolExecutor(2) as pool:
        total_by(pool.map, WARM_UP)
        began = time.time()
        total = sum(pool.map(echo, range(count)))
        return Report(time.time() - began, total)


def pairs(count: int) -> Report:
    with ProcessPoolExecutor(2) as pool:
        total_by(pool.map, WARM_UP)
        began = time.time()
        total = sum(sum(pool.map(echo, (step, step))) for step in range(count))
        return Report(time.time() - began, total)


if __name__ == "__main__":
    serve(calls, single_calls, pairs)
