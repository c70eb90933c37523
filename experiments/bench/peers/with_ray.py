# mypy: disable-error-code="import-not-found, attr-defined, untyped-decorator"
"""Ray on two CPUs, with a chunk to a task. An actor is a process, so two hold all the keys."""

import os
import time
from pathlib import Path

import ray

from experiments.bench.peers import batching, chunking
from experiments.bench.peers.chunking import WARM_UP, chunks
from experiments.bench.report import Report, digest, serve

Shard = ray.remote(batching.Shard)
by_owner = ray.remote(num_returns=2)(batching.by_owner)
echo_all = ray.remote(chunking.echo_all)


def _counted(parts: list[range], shards: list) -> dict[int, int]:
    """Tasks make the batches, which reach the actors without passing through the driver."""
    for items in parts:
        for shard, batch in zip(shards, by_owner.remote(items), strict=True):
            shard.add_all.remote(batch)
    even, odd = ray.get([shard.read.remote() for shard in shards])
    return even | odd


def keyed_count(messages: int) -> Report:
    shards = [Shard.remote(), Shard.remote()]
    _counted([range(0)] * 20, shards)
    began = time.time()
    counts = _counted(chunks(messages), shards)
    return Report(time.time() - began, digest(counts))


def _total(parts: list[range]) -> int:
    return chunking.total(ray.get([echo_all.remote(items) for items in parts]))


def calls(count: int) -> Report:
    _total(WARM_UP)
    began = time.time()
    total = _total(chunks(count))
    return Report(time.time() - began, total)


if __name__ == "__main__":
    # Even with usage reports off, Ray asks the clouds' metadata services where it is running,
    # unless it finds this file in the home directory.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = os.environ["RAY_TMPDIR"] = str(Path.cwd())
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=1 << 30)
    serve(keyed_count, calls)
    ray.shutdown()
