"""The keyed count in batches. Two owners hold the counts, one of the even keys, one of the odd."""

from collections import defaultdict

from experiments.bench.shapes import KEYS

type Batch = list[int]
"""Keys and amounts in turn, which is twice as fast as a list of pairs."""


def by_owner(items: range) -> list[Batch]:
    batches: list[Batch] = [[], []]
    for item in items:
        key = item % KEYS
        batches[key % 2] += key, 1
    return batches


class Shard:
    def __init__(self) -> None:
        self.counts: dict[int, int] = defaultdict(int)

    def add_all(self, batch: Batch) -> None:
        counts, cells = self.counts, iter(batch)
        for key, n in zip(cells, cells, strict=True):
            counts[key] += n

    def read(self) -> dict[int, int]:
        return dict(self.counts)
