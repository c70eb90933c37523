# mypy: disable-error-code="import-not-found"
"""Dask's distributed scheduler with two worker processes, and an actor on each for the keys."""

import time
from collections import defaultdict

from distributed import Client, LocalCluster, get_client

from experiments.bench.report import Report, digest, serve
from experiments.bench.shapes import KEYS

WINDOW = 50  # Every call in flight takes a connection of its own.


class Shard:
    def __init__(self) -> None:
        self.counts: dict[int, int] = defaultdict(int)

    def add(self, key: int, n: int) -> None:
        self.counts[key] += n

    def read(self) -> dict[int, int]:
        return dict(self.counts)


def echo(item: int) -> int:
    return item


def keyed_count(messages: int) -> Report:
    client = get_client()
    shards = [client.submit(Shard, actor=True, workers=[at]).result() for at in client.nthreads()]
    began = time.time()
    for first in range(0, messages, WINDOW):
        keys = (item % KEYS for item in range(first, min(first + WINDOW, messages)))
        for call in [shards[key % 2].add(key, 1) for key in keys]:
            call.result()
    span_s = time.time() - began
    even, odd = (shard.read().result() for shard in shards)
    return Report(span_s, digest(even | odd))


def tasks(count: int) -> Report:
    """`map` still makes a task of each item, and submits them faster than a loop does."""
    client = get_client()
    client.gather(client.map(echo, range(20), pure=False))
    began = time.time()
    total = sum(client.gather(client.map(echo, range(count), pure=False)))
    return Report(time.time() - began, total)


if __name__ == "__main__":
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        serve(keyed_count, tasks)
