"""Groups the events of a trace by the job that they belong to."""

from dataclasses import dataclass, field
from itertools import groupby

from smpdc_mpi.store.trace import Event


@dataclass
class TracedJob:
    """One job of a run, from its first event to its last. The first job is number 1."""

    number: int
    ranks: int
    first: Event
    last: Event
    was_killed: bool = False
    rollbacks: list[Event] = field(default_factory=list)

    @property
    def size(self) -> str:
        return "1 rank" if self.ranks == 1 else f"{self.ranks:,} ranks"


def jobs_of(events: list[Event]) -> list[TracedJob]:
    jobs: list[TracedJob] = []
    for _, group in groupby(events, lambda event: event.incarnation):
        some = list(group)
        start = next((event for event in some if event.kind == "refence"), None)
        if start and start.facts["rollback"]:
            jobs[-1].rollbacks.append(start)
        else:
            # A purge may have taken the record of the job's start.
            ranks = start.facts["ranks"] if start else max(event.rank for event in some) + 1
            jobs.append(TracedJob(len(jobs) + 1, ranks, some[0], some[-1]))
        jobs[-1].last = some[-1]
        jobs[-1].was_killed = any(event.kind == "kill" for event in some)
    return jobs
