"""mpi4py, batched by hand: each rank fills a list for each owner, and all swap them at once."""

import time
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mpi4py import MPI

from experiments.bench.peers.batching import Shard, by_owner
from experiments.bench.report import Report, digest, serve
from experiments.bench.shapes import TURN

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
CHUNK_BYTES = 1 << 16


def gathered[Key: (int, str)](began: float, counts: dict[Key, int]) -> Report | None:
    """The span ends when every owner has its counts; the product does not gather in it either."""
    WORLD.Barrier()
    span_s = time.time() - began
    parts = WORLD.gather(counts)
    if parts is None:
        return None
    return Report(span_s, digest({key: n for part in parts for key, n in part.items()}))


def keyed_count(messages: int) -> Report | None:
    shard = Shard()
    WORLD.Barrier()
    began = time.time()
    for first in range(0, messages, TURN * RANKS):
        mine = first + RANK * TURN
        for batch in WORLD.alltoall(by_owner(range(mine, min(mine + TURN, messages)))):
            shard.add_all(batch)
    return gathered(began, shard.counts)


def my_chunks(path: Path) -> Iterator[str]:
    """Whole lines, dealt round the ranks. Every rank gets as many chunks, so that they can swap."""
    with path.open("rb") as file:

        def line_start(offset: int) -> int:
            file.seek(offset)
            return offset and offset + len(file.readline())

        for turn in range(0, path.stat().st_size, CHUNK_BYTES * RANKS):
            offset = turn + RANK * CHUNK_BYTES
            first, end = line_start(offset), line_start(offset + CHUNK_BYTES)
            file.seek(first)
            yield file.read(end - first).decode()


def word_index(path: str) -> Report | None:
    """Every occurrence of a word travels to the word's owner."""
    counts: Counter[str] = Counter()
    WORLD.Barrier()
    began = time.time()
    for chunk in my_chunks(Path(path)):
        batches: list[list[str]] = [[] for _ in range(RANKS)]
        for word in chunk.split():
            batches[zlib.crc32(word.encode()) % RANKS].append(word)
        for batch in WORLD.alltoall(batches):
            counts.update(batch)
    return gathered(began, counts)


def word_index_counted(path: str) -> Report | None:
    """Each rank counts its own text first, and only the totals travel."""
    local: Counter[str] = Counter()
    WORLD.Barrier()
    began = time.time()
    for chunk in my_chunks(Path(path)):
        local.update(chunk.split())
    batches: list[dict[str, int]] = [{} for _ in range(RANKS)]
    for word, n in local.items():
        batches[zlib.crc32(word.encode()) % RANKS][word] = n
    counts: Counter[str] = Counter()
    for batch in WORLD.alltoall(batches):
        counts.update(batch)
    return gathered(began, counts)


if __name__ == "__main__":
    serve(keyed_count, word_index, word_index_counted)
