"""paper01_B2: a worker pinned to each core, which owns its keys and swaps events in batches.

It stores nothing, so after a kill it begins again.
"""

import os
import time

from mpi4py import MPI

from experiments.v1.faults import handler_with_faults
from experiments.v1.folder import Meter, Plan, write_states
from experiments.v1.workloads import KEYS, Handler, Letter, PlainState, Stage

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size


def paced(stage: Stage, handle: Handler, states: list[PlainState], began_s: float) -> None:
    for key, event in stage.letters(stage.inputs):
        owner = key % RANKS
        if RANK == 0:
            time.sleep(max(began_s + stage.due_s(event) - time.monotonic(), 0))
            if owner != 0:
                WORLD.send((key, event), owner)
        elif owner == RANK:
            key, event = WORLD.recv(source=0)
        if owner == RANK:
            handle(states[key], key, event)
    WORLD.Barrier()


def at_once(stage: Stage, handle: Handler, states: list[PlainState]) -> None:
    count = len(stage.inputs)
    ready = stage.letters(range(count * RANK // RANKS, count * (RANK + 1) // RANKS))
    while WORLD.allreduce(len(ready)):
        batches: list[list[Letter]] = [[] for _ in range(RANKS)]
        for letter in ready:
            batches[letter[0] % RANKS].append(letter)
        ready = [
            onward
            for batch in WORLD.alltoall(batches)
            for key, event in batch
            if (onward := handle(states[key], key, event))
        ]


def cancellable(stage: Stage, handle: Handler, states: list[PlainState], began_s: float) -> None:
    """The first rank makes the request. The others look for it before each event."""
    request_s, key_of = began_s + stage.workload.cancel_s, stage.workload.key_of
    for event in stage.inputs:
        if (key := key_of(event)) % RANKS == RANK:
            if time.monotonic() >= request_s if RANK == 0 else WORLD.Iprobe(source=0):
                break
            handle(states[key], key, event)
    if RANK == 0:
        for other in range(1, RANKS):
            WORLD.send("cancel", other)
    else:
        WORLD.recv(source=0)
    WORLD.Barrier()


def main() -> None:
    plan, meter = Plan.read(), Meter()
    os.sched_setaffinity(0, [plan.cpus[RANK]])
    handlers = [handler_with_faults(plan, stage) for stage in plan.stages]
    states = [[PlainState() for _ in range(KEYS)] for _ in plan.stages]
    WORLD.Barrier()
    for step, (number, stage, lasts_s) in enumerate(plan.steps):
        began_s = WORLD.bcast(meter.begin(step) if RANK == 0 else None)
        if stage.workload.gap_s:
            paced(stage, handlers[number], states[number], began_s)
        elif stage.workload.cancel_s:
            cancellable(stage, handlers[number], states[number], began_s)
        else:
            at_once(stage, handlers[number], states[number])
            while lasts_s and WORLD.bcast(RANK == 0 and meter.goes_on(step, began_s, lasts_s)):
                at_once(stage, handlers[number], states[number])
        if RANK == 0:
            meter.end(step)
    named = enumerate(state for some in states for state in some)
    if parts := WORLD.gather({name: state for name, state in named if state.count}):
        write_states({name: state for part in parts for name, state in part.items()})


if __name__ == "__main__":
    main()
