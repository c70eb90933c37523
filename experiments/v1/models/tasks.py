"""What the two pools share: the coordinator owns the states, and tasks return what to add.

Events go in chunks, and a worker keeps every table that it has built.
"""

import functools
import itertools
import mmap
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from experiments.v1.faults import handler_with_faults
from experiments.v1.folder import Meter, Plan, write_states
from experiments.v1.workloads import KEYS, Handler, Letter, PlainState, Stage

type Chunk = range | list[Letter]
type Outcome = tuple[dict[int, PlainState], list[Letter]]

_tables: dict[tuple[int, int], object] = {}
_cancelled = mmap.mmap(-1, 1)  # Shared with forked workers.


class Pool(Protocol):
    def outcomes(self, number: int, chunks: Iterable[Chunk]) -> list[Outcome]:
        """Submit `serve(number, chunk)` for each chunk as it comes, and wait for them all."""

    def set_cancelled(self, is_cancelled: bool) -> None:
        """Have `set_cancelled` take effect in every worker, busy or not."""


def set_cancelled(is_cancelled: bool) -> None:
    _cancelled[0] = is_cancelled


@functools.cache
def _prepared(number: int) -> tuple[Stage, Handler]:
    plan = Plan.read()
    return plan.stages[number], handler_with_faults(plan, plan.stages[number])


def serve(number: int, chunk: Chunk) -> Outcome:
    stage, handle = _prepared(number)
    if _cancelled[0]:
        return {}, []
    letters = stage.letters(chunk) if isinstance(chunk, range) else chunk
    keys = {key for key, _ in letters}
    changes = {key: PlainState(table=_tables.get((number, key))) for key in keys}
    wanted: Iterable[Letter] = letters
    if stage.workload.cancel_s:
        wanted = itertools.takewhile(lambda _: not _cancelled[0], letters)
    onward = [letter for key, event in wanted if (letter := handle(changes[key], key, event))]
    for key, change in changes.items():
        _tables[number, key], change.table = change.table, None
    return changes, onward


def _paced(stage: Stage, began_s: float) -> Iterator[Chunk]:
    for event in stage.inputs:
        time.sleep(max(began_s + stage.due_s(event) - time.monotonic(), 0))
        yield range(event, event + 1)


def _cut(ready: Chunk, pieces: int) -> Sequence[Chunk]:
    length = -(-len(ready) // pieces) or 1
    return [ready[first : first + length] for first in range(0, len(ready), length)]


def _lap(
    pool: Pool, number: int, stage: Stage, began_s: float, states: dict[int, PlainState]
) -> None:
    workload = stage.workload
    chunks = _paced(stage, began_s) if workload.gap_s else _cut(stage.inputs, workload.chunks)
    while chunks:
        ready: list[Letter] = []
        for changes, onward in pool.outcomes(number, chunks):
            ready += onward
            for key, change in changes.items():
                state = states[KEYS * number + key]
                state.count += change.count
                state.total += change.total
                state.marks += change.marks
        chunks = _cut(ready, workload.chunks)


def coordinate(pool: Pool) -> None:
    states: dict[int, PlainState] = defaultdict(PlainState)
    meter = Meter()
    for step, (number, stage, lasts_s) in enumerate(Plan.read().steps):
        began_s, request = meter.begin(step), None
        if cancel_s := stage.workload.cancel_s:
            left_s = began_s + cancel_s - time.monotonic()
            request = threading.Timer(left_s, pool.set_cancelled, [True])
            request.start()
        _lap(pool, number, stage, began_s, states)
        while meter.goes_on(step, began_s, lasts_s):
            _lap(pool, number, stage, began_s, states)
        meter.end(step)
        if request:
            request.join()
            pool.set_cancelled(False)
    write_states(states)
