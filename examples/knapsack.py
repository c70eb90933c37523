"""Branch and bound for the knapsack problem: tasks search, and one flow keeps the shared bound.

    mpirun -np 4 python -m smpdc_mpi run examples/knapsack.py -- --items 100

A task searches for a short while and hands back what it has not reached, so that no core works
for long against a stale bound. The best value is always the same; the way there depends on timing.
"""

import random
from functools import cache
from typing import NamedTuple

import smpdc_mpi as smp


class Item(NamedTuple):
    weight: int
    value: int


class Branch(NamedTuple):
    """The first `decided` items have been packed or left."""

    decided: int = 0
    weight: int = 0
    value: int = 0
    packed: tuple[int, ...] = ()


class Findings(NamedTuple):
    best: Branch
    unexplored: list[Branch]
    visited: int


@cache
def problem(count: int) -> tuple[list[Item], int]:
    """Items, densest first, and the capacity. Values that follow weights make it a hard one."""
    weights = random.Random(count).choices(range(1, 1001), k=count)
    return [Item(weight, weight + 100) for weight in sorted(weights)], sum(weights) // 2


def ceiling(branch: Branch) -> int:
    """The most that a branch could be worth if items could be cut."""
    items, capacity = problem(smp.args().items)
    room, value = capacity - branch.weight, branch.value
    for item in items[branch.decided :]:
        if item.weight > room:
            return value + item.value * room // item.weight
        room, value = room - item.weight, value + item.value
    return value


def explore(root: Branch, best: Branch) -> Findings:
    items, capacity = problem(smp.args().items)
    stack, visited = [root], 0
    while stack and visited < smp.args().stint:
        decided, weight, value, packed = branch = stack.pop()
        visited += 1
        if value > best.value:
            best = branch
        if ceiling(branch) > best.value:
            item = items[decided]
            stack.append(branch._replace(decided=decided + 1))
            if weight + item.weight <= capacity:
                stack.append(
                    Branch(
                        decided + 1, weight + item.weight, value + item.value, (*packed, decided)
                    )
                )
    return Findings(best, stack, visited)


class Search(smp.Flow[None]):
    best: Branch = Branch()
    waiting: list[Branch] = []
    running: int = 0
    visited: int = 0

    def begin(self) -> None:
        self.waiting = [Branch()]
        self._hand_out()

    def gather(self, findings: Findings) -> None:
        self.running -= 1
        self.visited += findings.visited
        if findings.best.value > self.best.value:
            self.best = findings.best
            smp.emit({"value": self.best.value, "packed": self.best.packed})
        self.waiting += findings.unexplored
        self._hand_out()

    def _hand_out(self) -> None:
        """Branches wait here and not as tasks, whose bound is fixed once they are submitted."""
        while self.waiting and self.running < smp.args().width:
            branch = self.waiting.pop()
            if ceiling(branch) > self.best.value:
                smp.submit(explore, branch, self.best, then=self.gather)
                self.running += 1


def start(*, items: int = 100, stint: int = 2_000, width: int = 64) -> None:
    """A task visits up to `stint` branches, and up to `width` tasks are out at once."""
    if min(items, stint, width) < 1:
        raise ValueError("--items, --stint and --width must be at least 1.")
    Search.at().begin()


def best_by_table(items: list[Item], capacity: int) -> int:
    """Dynamic programming, which small whole weights allow."""
    best = [0] * (capacity + 1)
    for item in items:
        for room in range(capacity, item.weight - 1, -1):
            best[room] = max(best[room], best[room - item.weight] + item.value)
    return best[capacity]


def finish(run: smp.Run) -> None:
    items, capacity = problem(smp.args().items)
    search = run.states(Search)[None]
    packed = [items[index] for index in search.best.packed]
    weight, value = sum(item.weight for item in packed), sum(item.value for item in packed)
    print(f"Packed {len(packed)} of {len(items)} items: weight {weight:,}, value {value:,}.")
    print(f"The search visited {search.visited:,} branches.")
    if weight > capacity or value != best_by_table(items, capacity):
        raise SystemExit("WRONG: dynamic programming disagrees.")
    print("Verified: dynamic programming finds the same value.")
