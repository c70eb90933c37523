"""What a job yields, worked out from what it left in its folder."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from experiments.v1.census import Usage
from experiments.v1.folder import Reading
from experiments.v1.workloads import KEYS, Answer, Stage, answer_to
from smpdc_mpi.store.trace import Event

type States = Mapping[int, Mapping[str, Any]]


@dataclass(frozen=True)
class Repetition:
    span_s: float
    cpu_s: float
    switches: int
    migrations: int
    peak_bytes: int
    latencies_s: list[float]
    """Of the timed events. In a steady state, how long each lap took."""
    laps: int = 1
    commits: int = 0


@dataclass(frozen=True)
class Move:
    pause_s: float
    slots: int
    size_bytes: int


@dataclass
class Counts:
    """Of these, `wrong` sums the ones that have to be zero."""

    lost: int = 0
    doubled: int = 0
    wrong_states: int = 0
    refused_writes: int = 0
    kills: int = 0
    redone: int = 0

    @property
    def wrong(self) -> int:
        return self.lost + self.doubled + self.wrong_states


@dataclass
class Sample:
    """One stage of one job. The first repetition is the cold one."""

    contender: str
    stage: Stage
    round: int
    start_up_s: float
    job_s: float
    repetitions: list[Repetition]
    counts: Counts
    moves: list[Move] = field(default_factory=list)


def marks_of(number: int, states: States) -> list[tuple[int, float]]:
    """The timed events of one stage, and when each was handled."""
    own = (state for name, state in states.items() if name // KEYS == number)
    return [mark for state in own for mark in state["marks"]]


def compare(answer: Answer, number: int, states: States) -> Counts:
    counts = Counts()
    for key, (count, total) in answer.items():
        state = states.get(KEYS * number + key, {"count": 0, "total": 0})
        counts.lost += max(count - state["count"], 0)
        counts.doubled += max(state["count"] - count, 0)
        counts.wrong_states += (state["count"], state["total"]) != (count, total)
    return counts


def compare_cancelled(
    stage: Stage, states: States, spans_s: Sequence[tuple[float, float]], started: int
) -> Counts:
    """For a job of one stage. Each event that was `started` must have had its whole effect, once,
    and before its repetition was said to have stopped."""
    marks = marks_of(0, states)
    ran = [{event for event, at_s in marks if first <= at_s <= last} for first, last in spans_s]
    counts = compare(answer_to(stage, itertools.chain(*ran)), 0, states)
    counts.lost += max(started - len(marks), 0)
    return counts


def repetition(
    stage: Stage, number: int, readings: list[Reading], states: States, commits_s: Iterable[float]
) -> Repetition:
    """From the first reading of one step to its last, with whatever restarts lie between."""
    first, last = readings[0], readings[-1]
    latest = {pid: usage for reading in readings for pid, usage in reading.usage.items()}
    cpu_s, switches, migrations = (
        sum(
            max(usage[index] - first.usage.get(pid, Usage(0, 0, 0, 0))[index], 0)
            for pid, usage in latest.items()
        )
        for index in range(3)
    )
    peak_bytes = max(sum(each.peak_bytes for each in found.usage.values()) for found in readings)
    laps_s = [first.at_s, *(each.at_s for each in readings if each.moment == "lap"), last.at_s]
    if stage.steady_s:
        latencies_s = [end_s - began_s for began_s, end_s in itertools.pairwise(laps_s)]
    else:
        latencies_s = [
            at_s - first.at_s - stage.due_s(event)
            for event, at_s in marks_of(number, states)
            if first.at_s <= at_s <= last.at_s
        ]
    return Repetition(
        last.at_s - first.at_s,
        cpu_s,
        int(switches),
        int(migrations),
        peak_bytes,
        latencies_s,
        laps=len(laps_s) - 1,
        commits=sum(first.at_s <= at_s <= last.at_s for at_s in commits_s),
    )


def moves_in(trace: Iterable[Event]) -> list[Move]:
    """A move ends with M8, and the M7s before it say what was loaded."""
    moves, size_bytes = [], 0
    for event in trace:
        if event.kind == "M7":
            size_bytes += event.facts["bytes"]
        elif event.kind == "M8":
            moves.append(Move(event.facts["pause_s"], event.facts["slots"], size_bytes))
            size_bytes = 0
    return moves
