"""Workloads A to H: the one work logic that every model runs. It needs NumPy and nothing else.

An event is a number, addressed to a key. Handling it adds to the key's state, in any order with
the same result, and may pass a later event on to another key.
"""

import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

KEYS = 64
HOPS = 8
TIMED_EVENTS = 50
TABLES, TABLE_ROWS, LOOKUPS = 8, 1 << 15, 1 << 14
DENSE_ROWS = 1 << 17
LEAST_TERMS, MOST_TERMS, TAIL = 4000, 400_000, 1.2

type Letter = tuple[int, int]  # key, event


class State(Protocol):
    count: int
    total: int
    table: Any
    marks: list[tuple[int, float]]
    """When the timed events were handled."""


@dataclass(slots=True)
class PlainState:
    count: int = 0
    total: int = 0
    table: Any = None
    marks: list[tuple[int, float]] = field(default_factory=list)


def mixed(number: int) -> int:
    number = (number + 1) * 0x9E3779B1 & 0xFFFFFFFF
    return (number ^ number >> 15) * 0x85EBCA6B >> 8 & 0xFFFFFF


@functools.cache
def _scattered(rows: int) -> Any:
    return np.arange(rows, dtype=np.uint32) ** 2 * np.uint32(0x9E3779B1) >> 7


def _small(state: State, key: int, event: int) -> int:
    return event


def _look_up(state: State, key: int, event: int) -> int:
    if state.table is None:
        state.table = np.argsort(_scattered(TABLE_ROWS) * np.uint32(2 * key + 1), kind="stable")
        state.table = state.table.astype(np.uint32)
    rows = (_scattered(LOOKUPS) + np.uint32(event)) & np.uint32(TABLE_ROWS - 1)
    return int(state.table.take(rows).sum())


def _long_tailed(state: State, key: int, event: int) -> int:
    chance = (mixed(mixed(event)) + 1) / (1 << 24)
    return sum(range(min(int(LEAST_TERMS / chance ** (1 / TAIL)), MOST_TERMS)))


def _dense(state: State, key: int, event: int) -> int:
    return int(np.sort(_scattered(DENSE_ROWS) * np.uint32(2 * event + 1))[::64].sum())


def _medium(state: State, key: int, event: int) -> int:
    return event + sum(range(20_000))


def _mostly_even(event: int) -> int:
    """Nine in ten go to even keys, which a static split gives to one worker."""
    return mixed(event) % 16 * 2 + (event % 10 == 0)


def _neighbour(key: int, event: int) -> int:
    return mixed(4 * key + mixed(event) % 4) % KEYS


def _neighbour_at_home(key: int, event: int) -> int:
    return _neighbour(key, event) & ~1 | key & 1


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    work: Callable[[State, int, int], int]
    sizes: tuple[int, ...]
    tiny: int
    chunks: int
    """How many tasks a pool makes of the events that are ready."""
    key_of: Callable[[int], int] = lambda event: event % KEYS
    next_key: Callable[[int, int], int] | None = None
    gap_s: float = 0.0
    """Between two events. Without one, all are due at once."""
    has_faults: bool = False
    cancel_s: float = 0.0
    """When the rest of a repetition is cancelled, if it is."""


_WALKS = (2400, 9600, 38_400)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("A", "rare events", _small, (3, 8, 20), 3, 1, gap_s=0.01),
        Workload("B", "many small events", _small, (5000, 20_000, 80_000), 3000, 4),
        Workload(
            "C", "batches on a reused table", _look_up, (125, 500, 2000), 20, 4,
            key_of=lambda event: event % TABLES,
        ),
        Workload(
            "D", "long-tailed, skewed events", _long_tailed, (50, 200, 800), 20, 16,
            key_of=_mostly_even,
        ),
        Workload("E", "walks on a sparse graph", _small, _WALKS, 160, 2, next_key=_neighbour),
        Workload(
            "E0", "E with no edge between workers", _small, _WALKS, 160, 2,
            next_key=_neighbour_at_home,
        ),
        Workload("F", "independent dense batches", _dense, (8, 32, 128), 4, 4),
        Workload(
            "G", "a withdrawn core and a kill", _medium, (200, 800, 3200), 192, 16,
            has_faults=True,
        ),
        Workload("H", "cancellation", _medium, (20_000,), 10_000, 4, cancel_s=0.1),
    )
}  # fmt: skip


@dataclass(frozen=True)
class Stage:
    """A workload at one size. It begins with fresh states, which its repetitions keep."""

    name: str
    events: int
    repetitions: int
    steady_s: float = 0.0
    """For how long a warm repetition goes through the events again and again, in *laps*."""

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.name]

    @property
    def inputs(self) -> range:
        """The events that come from outside. In a walk, each of the others follows from one."""
        return range(self.events // HOPS if self.workload.next_key else self.events)

    def due_s(self, event: int) -> float:
        return (event + 1) * self.workload.gap_s

    def letters(self, events: Iterable[int]) -> list[Letter]:
        key_of = self.workload.key_of
        return [(key_of(event), event) for event in events]

    def handler(self) -> "Handler":
        work, next_key = self.workload.work, self.workload.next_key
        walks, last_hop = len(self.inputs), self.events - len(self.inputs)
        # Odd, so that both workers' events are timed. All are, where it matters which ones ran.
        stride = 1 if self.workload.cancel_s else self.events // TIMED_EVENTS | 1
        is_timed = not self.steady_s  # The marks of hundreds of laps would swell the states.

        def handle(state: State, key: int, event: int) -> Letter | None:
            state.total += work(state, key, event)
            state.count += 1
            if not event % stride and is_timed:
                state.marks.append((event, time.monotonic()))
            if next_key and event < last_hop:
                return next_key(key, event), event + walks
            return None

        return handle


type Handler = Callable[[State, int, int], Letter | None]


type Answer = dict[int, tuple[int, int]]
"""Each key's count and total."""


def answer_to(stage: Stage, events: Iterable[int]) -> Answer:
    """From one plain loop."""
    states, handle = [PlainState() for _ in range(KEYS)], stage.handler()
    letters = stage.letters(events)
    for key, event in letters:
        if letter := handle(states[key], key, event):
            letters.append(letter)
    return {key: (state.count, state.total) for key, state in enumerate(states)}


@functools.cache
def _one_lap(stage: Stage) -> Answer:
    return answer_to(stage, stage.inputs)


def right_answer(stage: Stage, laps: int) -> Answer:
    return {key: (laps * count, laps * total) for key, (count, total) in _one_lap(stage).items()}
