"""emcee on a `ProcessPoolExecutor` with two workers."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from types import SimpleNamespace

from experiments.bench import sampling
from experiments.bench.report import Report, serve

# emcee maps over half of its walkers at a time, and each worker gets half of those at once.
CHUNK = sampling.WALKERS // 4


def chain(steps: int) -> Report:
    with ProcessPoolExecutor(2) as pool:
        in_chunks = SimpleNamespace(map=partial(pool.map, chunksize=CHUNK))
        sampling.warm_up(in_chunks)
        began = time.time()
        answer = sampling.chain(in_chunks, steps)
        return Report(time.time() - began, answer)


if __name__ == "__main__":
    serve(chain)
