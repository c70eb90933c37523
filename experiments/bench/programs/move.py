"""A small flow that is moved to and fro, and what a move costs beside an ordinary commit."""

import os
import statistics

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report
from smpdc_mpi.core.placement import Proposal, Survey

LOOK_S = 0.002


class Traveller(smp.Flow[int]):
    pid: int = 0
    arrivals: int = 0

    def look_around(self, moves: int) -> None:
        self.arrivals += self.pid not in (0, os.getpid())
        self.pid = os.getpid()
        if self.arrivals < moves:
            smp.after(LOOK_S, self.look_around, moves)


def to_and_fro(survey: Survey) -> Proposal:
    return {slot: 1 - slot.rank for slot in survey.slots if slot.flows}


def start(moves: int) -> None:
    span.begin()
    Traveller.at(0).look_around(moves)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    trace = run.trace()
    pause_s = statistics.median(event.facts["pause_s"] for event in trace if event.kind == "M8")
    of_moves = {event.facts["token"] for event in trace if event.kind == "M6"}
    commit_s = statistics.median(
        event.facts["took_s"]
        for event in trace
        if event.kind == "commit"
        and "took_s" in event.facts
        and event.facts["number"] not in of_moves
    )
    metrics = {
        "pause_ms": 1000 * pause_s,
        "commit_ms": 1000 * commit_s,
        "pause_commits": pause_s / commit_s,
    }
    Report(span_s, run.states(Traveller)[0].arrivals, metrics).print()
