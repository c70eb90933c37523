# mypy: disable-error-code="import-not-found"
"""Dask's distributed scheduler on two worker processes, with a chunk to a task."""

import pickle
import time

from distributed import Client, LocalCluster, get_client

from experiments.bench.peers.batching import Shard, by_owner
from experiments.bench.peers.chunking import WARM_UP, chunks, echo_all, total
from experiments.bench.report import Report, digest, serve


class PickledShard(Shard):
    def add_pickled(self, batch: bytes) -> None:
        self.add_all(pickle.loads(batch))


def send(items: range, shards: list[PickledShard]) -> None:
    """A batch is pickled by hand, since Dask is very slow at sending a long list."""
    batches = map(pickle.dumps, by_owner(items))
    for call in [shard.add_pickled(batch) for shard, batch in zip(shards, batches, strict=True)]:
        call.result()


def keyed_count(messages: int) -> Report:
    """An actor on each worker holds half of the keys, and tasks feed both with batches."""
    client = get_client()
    shards = [
        client.submit(PickledShard, actor=True, workers=[at]).result() for at in client.nthreads()
    ]
    client.gather(client.map(send, [range(0)] * 20, shards=shards, pure=False))
    began = time.time()
    client.gather(client.map(send, chunks(messages), shards=shards, pure=False))
    span_s = time.time() - began
    even, odd = (shard.read().result() for shard in shards)
    return Report(span_s, digest(even | odd))


def calls(count: int) -> Report:
    client = get_client()
    client.gather(client.map(echo_all, WARM_UP, pure=False))
    began = time.time()
    answer = total(client.gather(client.map(echo_all, chunks(count), pure=False)))
    return Report(time.time() - began, answer)


if __name__ == "__main__":
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        serve(keyed_count, calls)
