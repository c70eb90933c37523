"""The works' inputs, and their right answers worked out in one plain process."""

import itertools
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from experiments.bench import clustering, sampling, searching, stencil
from experiments.bench.report import digest
from experiments.bench.shapes import (
    ACTIVE_FLOWS,
    BUSY_FLOWS,
    FACTOR,
    KEYS,
    MODULUS,
    MULTIPLICATIONS,
)


def _library_lines() -> Iterator[str]:
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if "site-packages" not in path.relative_to(root).parts:
            # A few of the library's tests are deliberately not UTF-8.
            yield from path.read_text(encoding="utf-8-sig", errors="replace").split("\n")


def write_text(path: Path, words: int) -> None:
    """The first `words` words of the standard library, which is read again if it is too short."""
    with path.open("w", encoding="utf-8") as file:
        for line in itertools.cycle(_library_lines()):
            found = line.split()
            if len(found) >= words:
                print(*found[:words], file=file)
                return
            print(line, file=file)
            words -= len(found)


def write_seeds(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        (folder / f"seed{number}").write_text(str(number))


def _dealt(items: int, hands: int) -> dict[int, int]:
    return {hand: len(range(hand, items, hands)) for hand in range(min(items, hands))}


def keyed_count(messages: int) -> str:
    return digest(_dealt(messages, KEYS))


def word_index(path: Path) -> str:
    return digest(Counter(path.read_text(encoding="utf-8").split()))


def jacobi(steps: int, rows: int) -> list[int]:
    grid = stencil.initial_rows(0, rows)
    for _ in range(steps):
        stencil.relax(grid, stencil.cold_row(), stencil.cold_row())
    return stencil.checksums(grid, stencil.TILES)


def tasks(count: int) -> int:
    return count * (count - 1) // 2


def busy(messages: int, stride: int) -> str:
    return digest({flow * stride: n for flow, n in _dealt(messages, BUSY_FLOWS).items()})


def arithmetic(messages: int) -> str:
    factor, totals = pow(FACTOR, MULTIPLICATIONS, MODULUS), Counter[int]()
    for item in range(messages):
        totals[item % BUSY_FLOWS] += (item + 1) * factor % MODULUS
    return digest(totals)


def farm(seeds: Path) -> dict[str, int]:
    count = len(list(seeds.iterdir()))
    return {"runs": count, "inputs": count}


def few_active(messages: int, flows: int) -> dict[str, object]:
    return {"flows": flows, "active_counts": [2 + messages // ACTIVE_FLOWS]}


def pairs(count: int) -> int:
    return 2 * tasks(count)


def chain(steps: int) -> float:
    return sampling.chain(None, steps, lambda point: -0.5 * float(point @ point))


def search(fits: int) -> list[float]:
    return searching.search(fits, jobs=1)


def centres(path: Path, steps: int) -> list[list[float]]:
    points, found = clustering.shard_of(path, 0, 1), clustering.first_centres(path)
    for _ in range(steps):
        found = clustering.moved(clustering.sums_by_centre(points, found))
    return found.tolist()
