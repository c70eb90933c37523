"""joblib with two workers: its own backend for a search, and `Memory`, which stores results."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import joblib

from experiments.bench.peers.chunking import WARM_UP, chunks, echo, echo_all, total
from experiments.bench.report import Report, serve


def search(fits: int) -> Report:
    """On `multiprocessing`, which is a little faster here than the default backend."""
    from experiments.bench import searching

    with joblib.parallel_config(backend="multiprocessing"):
        searching.warm_up()
        began = time.time()
        answer = searching.search(fits)
        return Report(time.time() - began, answer)


def _cached(
    function: Callable[[Any], Any], warm_up: Iterable[object], items: Sequence[object]
) -> tuple[float, list[Any]]:
    """When the calls began, and their results."""
    call = joblib.delayed(joblib.Memory("cache", verbose=0).cache(function))
    with joblib.Parallel(n_jobs=2) as parallel:
        parallel(map(call, warm_up))
        return time.time(), parallel(map(call, items))


def calls(count: int) -> Report:
    began, results = _cached(echo_all, WARM_UP, chunks(count))
    answer = total(results)
    return Report(time.time() - began, answer)


def single_calls(count: int) -> Report:
    began, results = _cached(echo, range(-20, 0), range(count))
    return Report(time.time() - began, sum(results))


if __name__ == "__main__":
    serve(search, calls, single_calls)
