"""One simulated run: jobs are started and hurt until the faults are spent, and then it must end."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.runtime.ending import Ended
from smpdc_mpi.runtime.loading import Loaded, adopt, load
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.cluster import Cluster
from smpdc_mpi.sim.faults import FAULTS, Fault, draw_options, draw_weather
from smpdc_mpi.sim.job import Job
from smpdc_mpi.sim.scheduler import Thread
from smpdc_mpi.store.run import Run

_MOST_FAULTS = 8
_LOOK_S = 0.005
# With tiny slices a large program would take for ever, so a job of real sizes takes over.
_SMALL_STEPS = 10_000
_STUCK_S = 20.0


class RunFailed(RuntimeError):
    """The simulated program has failed, as a real job would with this exit code."""

    def __init__(self, ended: Ended) -> None:
        super().__init__(ended.text)
        self.code = ended.code


class Simulation:
    def __init__(
        self,
        loaded: Loaded,
        arguments: Sequence[Any],
        ranks: int,
        seed: int,
        faults: Sequence[Fault] = FAULTS,
        workers_per_master: int | None = None,
    ) -> None:
        self.cluster = cluster = Cluster(loaded, arguments, seed)
        self.jobs: list[Job] = []
        self.bystanders: list[Thread] = []
        """Threads of no job, such as readers. A power cut ends them too."""
        self.happened = Counter[str]()
        self._ranks = ranks
        self._workers_per_master = workers_per_master
        self._faults = faults
        chance = cluster.scheduler.random
        self._faults_left = chance.randint(2, _MOST_FAULTS) if faults else 0
        self._gap_s = chance.choice([0.005, 0.03, 0.1])
        self._small = bool(faults)
        self._finished = False
        self._progress = 0, 0.0
        if faults:
            draw_weather(cluster.scheduler, cluster.weather)

    def run(self) -> Run:
        scheduler = self.cluster.scheduler
        try:
            self.start(self._ranks)
            scheduler.after(_LOOK_S, self._look)
            self._plan_a_fault()
            # Old jobs are let run to their end, since they may yet do harm.
            while self.jobs or not self._finished:
                scheduler.advance()
        finally:
            for job in list(self.jobs):
                self.remove(job)
            for thread in self.bystanders:
                thread.kill()
            self.cluster.interpreters.restore()
        return Run(self.cluster.volume)

    def start(self, ranks: int | None = None, options: Options | None = None) -> Job:
        scheduler = self.cluster.scheduler
        ranks = ranks or scheduler.random.randint((self._ranks + 2) // 3, self._ranks + 2)
        if options is None and self._small:
            options = draw_options(scheduler, self._workers_per_master)
        options = options or Options(workers_per_master=self._workers_per_master or 90)
        self.jobs.append(job := Job(self.cluster, ranks, options))
        self.cluster.note(f"job {job.id} starts on {ranks} ranks")
        return job

    def remove(self, job: Job) -> None:
        if job in self.jobs:
            self.jobs.remove(job)
            job.kill()

    def _plan_a_fault(self) -> None:
        scheduler = self.cluster.scheduler
        if self._faults_left:
            scheduler.after(scheduler.about(self._gap_s), self._inflict)
        else:
            scheduler.after(scheduler.about(0.2), self.cluster.weather.calm)

    def _inflict(self) -> None:
        chance = self.cluster.scheduler.random
        if self.jobs and not self._finished:
            fault = chance.choice(self._faults)
            self._faults_left -= 1
            self.happened[fault.__name__] += 1
            self.cluster.note(fault.__name__)
            fault(self, self.jobs[-1] if chance.random() < 0.8 else chance.choice(self.jobs))
        self._plan_a_fault()

    def _look(self) -> None:
        cluster = self.cluster
        for job in [job for job in self.jobs if job.over]:
            self.remove(job)
            self._judge(job)
        if self._small and cluster.steps > _SMALL_STEPS * self._ranks:
            self._small = False
            for job in list(self.jobs):
                self.remove(job)
        if not self.jobs and not self._finished:
            self.start()
        self._skip_to_the_next_timer()
        if cluster.steps != self._progress[0]:
            self._progress = cluster.steps, cluster.scheduler.now_s
        elif cluster.scheduler.now_s - self._progress[1] > _STUCK_S:
            raise Violation("progress", f"nothing has run for {_STUCK_S:g} simulated seconds")
        cluster.scheduler.after(_LOOK_S, self._look)

    def _judge(self, job: Job) -> None:
        ended, history = job.ended, self.cluster.checkers.history
        assert ended is not None
        self.happened[f"exit {ended.code}"] += 1
        self.cluster.note(f"job {job.id} exits {ended.code}")
        match ended.code:
            case Exit.FINISHED:
                if history[-1].state == "finished":
                    self._finished = True
                elif history[-1].job == job.id:
                    raise Violation("nothing early", "a job exited 0 with its run unfinished")
            case Exit.FAILED | Exit.REFUSED:
                raise RunFailed(ended)
            case Exit.DAMAGED:
                raise Violation("nothing named is missing", ended.text)
            case Exit.STORAGE if not self.happened["fill_the_disk"]:
                raise Violation("progress", f"storage failed without a fault: {ended.text}")
            case Exit.FENCED if history[-1].job == job.id:
                raise Violation("progress", "the newest job took itself for fenced")

    def _skip_to_the_next_timer(self) -> None:
        ranks = [process.rank for job in self.jobs[-1:] for process in job.processes]
        engines = [rank.incarnation.engine for rank in ranks if rank and rank.incarnation]
        due_s = [engine.timers.heap[0][0] for engine in engines if engine.timers.heap]
        if due_s and len(engines) == len(ranks):
            channels = [engine.exchange.channels for engine in engines]
            if not any(e.busy for e in engines) and not any(c.unacknowledged for c in channels):
                wait_s = min(due_s) - self.cluster.clock.wall_s()
                self.cluster.scheduler.wall_ahead_s += max(wait_s, 0.0)


def simulate(
    program: ModuleType | str | os.PathLike[str],
    arguments: Sequence[Any],
    ranks: int,
    seed: int,
    faults: bool,
) -> Run:
    if ranks < 1:
        raise ValueError(f"A job needs at least one rank, not {ranks}.")
    loaded = _loaded(program)
    try:
        return Simulation(loaded, arguments, ranks, seed, FAULTS if faults else ()).run()
    except (RunFailed, Violation) as failure:
        given = ", ".join(map(repr, [loaded.module.__file__, *arguments]))
        call = f"smp.simulate({given}, ranks={ranks}, seed={seed}, faults={faults})"
        repeat = f"To repeat it: python -c {shlex.quote(f'import smpdc_mpi as smp; {call}')}"
        if isinstance(failure, Violation):
            raise AssertionError(f"The runtime broke an invariant, {failure}\n{repeat}") from None
        failure.args = (f"{failure}\n{repeat}",)
        raise failure from None


def _loaded(program: ModuleType | str | os.PathLike[str]) -> Loaded:
    """A program that the caller has imported stays that module, so its classes fit the results."""
    if isinstance(program, ModuleType):
        return adopt(program)
    path = Path(program)
    module = sys.modules.get(path.stem if path.is_file() else os.fspath(program))
    file = getattr(module, "__file__", None)
    if module and file and (not path.is_file() or Path(file).resolve() == path.resolve()):
        return adopt(module)
    return load(os.fspath(program))
