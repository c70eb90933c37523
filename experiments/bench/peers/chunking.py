"""The no-op calls, cut into chunks as the peers' own manuals advise."""

from collections.abc import Callable, Iterable

import numpy as np

from experiments.bench.shapes import CHUNK

WARM_UP = [range(first, first + 10) for first in range(-200, 0, 10)]


def chunks(count: int) -> list[range]:
    return [range(first, min(first + CHUNK, count)) for first in range(0, count, CHUNK)]


def echo(item: int) -> int:
    return item


def echo_all(items: range) -> np.ndarray:
    """A call for each item. All peers pass an array faster than a list, and Dask far faster."""
    return np.fromiter(map(echo, items), np.int64, len(items))


def total(results: Iterable[np.ndarray]) -> int:
    return sum(int(each.sum()) for each in results)


def total_by(map_: Callable[..., Iterable[np.ndarray]], parts: list[range]) -> int:
    """With an executor's `map`, this is faster than its own `chunksize`."""
    return total(map_(echo_all, parts))
