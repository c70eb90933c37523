"""The simulated cluster, on which jobs come and go."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from smpdc_mpi.flows import values
from smpdc_mpi.flows.errors import BadValue, Refused
from smpdc_mpi.program.definition import specs_of
from smpdc_mpi.program.loader import Loaded
from smpdc_mpi.sim.checkers import Checkers
from smpdc_mpi.sim.conditions import Conditions
from smpdc_mpi.sim.disk import SimDisk
from smpdc_mpi.sim.interpreter import Interpreters
from smpdc_mpi.sim.lifecycle import LifecycleChecker
from smpdc_mpi.sim.pacing import PacingChecker
from smpdc_mpi.sim.scheduler import Scheduler, SimClock, Thread
from smpdc_mpi.sim.volume import Volume


class Cluster:
    """What all jobs of a simulation share: time, the volume, the program and the checkers."""

    def __init__(self, loaded: Loaded, arguments: Sequence[Any], seed: int) -> None:
        try:
            self.arguments = values.encode(list(arguments))
            """The arguments of `start`, encoded, since each process has its own classes."""
        except BadValue as error:
            raise Refused(f"The arguments of `start` cannot be stored. {error}") from None
        self.wanted_cpus = [s.limits.cpus for s in specs_of(loaded).values() if s.limits.cpus]
        self.scheduler = Scheduler(seed)
        self.conditions = Conditions()
        self.clock = SimClock(self.scheduler, self.conditions)
        self.happened = Counter[str]()
        """How often each fault and each notable event has occurred."""
        self.volume = Volume(self.clock.wall_s)
        self.checkers = Checkers(self.volume)
        self.pacing = PacingChecker(self.clock, self.happened)
        self.checkers.on_commit.append(self.pacing.on_commit)
        self.lifecycle = LifecycleChecker(self.scheduler, self.happened, seed)
        self.interpreters = Interpreters(loaded)
        self.steps = 0
        """The number of steps in which a rank did some of the program's work."""
        self.log: list[str] = []

    def disk(self, rank_thread: Thread | None = None) -> SimDisk:
        return SimDisk(self.scheduler, self.volume, self.conditions, rank_thread)

    def note(self, line: str) -> None:
        self.log.append(f"{self.scheduler.now_s:9.4f}  {line}")
