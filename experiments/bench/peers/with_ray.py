# mypy: disable-error-code="import-not-found, attr-defined, untyped-decorator"
"""Ray on two CPUs. An actor is a process, so two actors hold the keys between them."""

import os
import time
from collections import defaultdict
from pathlib import Path

import ray

from experiments.bench.report import Report, digest, serve
from experiments.bench.shapes import KEYS


@ray.remote
class Shard:
    def __init__(self) -> None:
        self.counts: dict[int, int] = defaultdict(int)

    def add(self, key: int, n: int) -> None:
        self.counts[key] += n

    def read(self) -> dict[int, int]:
        return self.counts

    def bounce(self, ball: int) -> int:
        return ball + 1


@ray.remote
def echo(item: int) -> int:
    return item


def keyed_count(messages: int) -> Report:
    shards = [Shard.remote(), Shard.remote()]
    ray.get([shard.read.remote() for shard in shards])
    began = time.time()
    for item in range(messages):
        key = item % KEYS
        shards[key % 2].add.remote(key, 1)
    even, odd = ray.get([shard.read.remote() for shard in shards])
    return Report(time.time() - began, digest(even | odd))


def ping_pong(trips: int) -> Report:
    other = Shard.remote()
    ray.get(other.read.remote())
    began = time.time()
    ball = 0
    for _ in range(trips):
        ball = ray.get(other.bounce.remote(ball))
    return Report(time.time() - began, ball)


def tasks(count: int) -> Report:
    ray.get([echo.remote(item) for item in range(20)])
    began = time.time()
    total = sum(ray.get([echo.remote(item) for item in range(count)]))
    return Report(time.time() - began, total)


if __name__ == "__main__":
    # Even with usage reports off, Ray asks the clouds' metadata services where it is running,
    # unless it finds this file in the home directory.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = os.environ["RAY_TMPDIR"] = str(Path.cwd())
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
    serve(keyed_count, ping_pong, tasks)
    ray.shutdown()
