"""Runs the workload for one seed, and checks its outcome.

python -m smpdc_mpi.sim.trial SEED [RANKS [WORKERS_PER_MASTER]]
"""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from random import Random
from types import ModuleType

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import Damaged, Exit
from smpdc_mpi.program.loader import Loaded, adopt
from smpdc_mpi.runtime.control.shutdown import Ended
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.sim import (
    asking,
    column_scripting,
    column_workload,
    large_workload,
    occurrences,
    scripting,
    workload,
    world,
)
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.clients import InboxSenders, Reader
from smpdc_mpi.sim.faults import FAULTS, Fault
from smpdc_mpi.sim.interpreter import copies
from smpdc_mpi.sim.job import Job
from smpdc_mpi.sim.process_state import as_a_job
from smpdc_mpi.sim.purge import Purge
from smpdc_mpi.sim.scheduler import Thread
from smpdc_mpi.sim.simulation import RunFailed, Simulation
from smpdc_mpi.store import inbox
from smpdc_mpi.store.reader.run import Run
from smpdc_mpi.store.reader.verification import verify

_SENDERS = 3
_SLOTS = (1, 2, 4, 8, 64, 256, 2048, 32768)
_LONGEST_S = 60.0


@dataclass(frozen=True)
class Scenario:
    """What the workload and its clients do in a trial, apart from the injected faults."""

    raises: bool = False
    """Handlers raise now and then, which rolls the job back."""
    crashes: bool = False
    """Tasks and effects fail, and are tried again."""
    broken: bool = False
    """Some things fail until a job has exited 1."""
    flood: bool = False
    """One call sends more than a batch, and fills a blocked mailbox."""
    inbox_messages: int = 0
    """How many messages clients append to the inbox."""
    replaced: bool = False
    """Some job comes with `--fresh` and another `--seed`."""
    raises_first: bool = False
    """The very first handler raises, when only `start` has been committed."""
    payers: bool = False
    """Slow effects overlap, and a handler that gets the result of one raises. The source's
    target is large, so that its parts share rows."""
    skewed: bool = False
    """Slow flows all begin on the first rank, for the policies to move."""
    asks: bool = False
    """Questions to flows stay open for a while, and their answers are checked to the bit."""
    script: bool = False
    """A script's `main` sends the first messages, asks those questions and has a pool."""
    columns: bool = False
    """Classes of columns get messages of each kind. With `raises` or `broken`, some flows fail."""
    slots: int | None = None
    """`--slots`, which only some later jobs repeat. A run that replaces it has twice as many."""
    large: bool = False
    """Blobs are tiny, and states and rows hold large values. Not with asks, script or columns."""
    purged: bool = False
    """Each commit takes a day, and the site deletes every file that is two weeks old."""

    @classmethod
    def of(cls, seed: int) -> "Scenario":
        draw = (random := Random(f"scenario {seed}")).random
        return cls(
            raises=draw() < 0.35,
            crashes=draw() < 0.3,
            broken=draw() < 0.15,
            flood=draw() < 0.1,
            inbox_messages=14 if draw() < 0.2 else 0,
            replaced=draw() < 0.15,
            raises_first=draw() < 0.2,
            payers=draw() < 0.25,
            skewed=draw() < 0.25,
            asks=draw() < 0.3,
            script=draw() < 0.2,
            columns=draw() < 0.3,
            slots=random.choice(_SLOTS) if draw() < 0.4 else None,
            large=draw() < 0.5,
            purged=draw() < 0.2,
        )

    @property
    def modules(self) -> tuple[ModuleType, ...]:
        """The program, and the workloads that it imports."""
        if self.columns:
            script = (column_scripting, scripting) if self.script else ()
            return *script, column_workload, asking, workload
        if self.script:
            return scripting, asking, workload
        if self.asks:
            return asking, workload
        return (large_workload, workload) if self.large else (workload,)

    @property
    def has_voters(self) -> bool:
        return self.asks or self.script

    @property
    def arguments(self) -> list[object]:
        arguments = workload.arguments(self.flood, self.payers, self.skewed)
        return [*arguments, self.asks] if self.modules[0] is column_workload else arguments

    @property
    def failures(self) -> Counter[str]:
        places = ["listener", "listener", "talker"] * self.raises
        places += ["task", "task", "task's process", "effect"] * self.crashes
        places += ["first handler"] * self.raises_first + ["payer"] * self.payers
        places += ["voter"] * (self.raises and self.has_voters)
        places += ["cell"] * (self.crashes and self.columns)
        return Counter(places + ["grinder"] * (self.raises and self.skewed))


@cache
def _loaded(modules: tuple[ModuleType, ...] = (workload,)) -> Loaded:
    own = adopt(modules[0])
    if not modules[1:]:
        return own
    # The loader takes no module of this package for a part of the program, except the first.
    rest = _loaded(modules[1:])
    code = {name: replace(each, is_program=False) for name, each in rest.code.items()}
    return replace(own, modules=rest.modules | own.modules, code=code | own.code)


@cache
def _copy(modules: tuple[ModuleType, ...], number: int) -> Loaded:
    """Copying a program costs more than all else in a trial, so trials share the copies."""
    copy = copies(_loaded(modules))()
    for module in modules:  # Importing the copies has put them in the originals' place.
        setattr(sys.modules[__package__], module.__name__.rpartition(".")[2], module)
    return copy


def _run_undisturbed(scenario: Scenario, run_seed: int) -> Run:
    world.current = world.World()
    simulation = Simulation(_loaded(scenario.modules), scenario.arguments, 1, 0, ())
    simulation.cluster.interpreters.copy = map(partial(_copy, scenario.modules), count()).__next__
    simulation.options = lambda: Options(seed=run_seed)  # type: ignore[method-assign]
    return simulation.run()


@cache
def _undisturbed(run_seed: int) -> list[object]:
    return sorted(_run_undisturbed(Scenario(), run_seed).results())


@cache
def _undisturbed_luck(run_seed: int) -> dict[int, list[float]]:
    return column_workload.luck_of(_run_undisturbed(Scenario(columns=True), run_seed))


class Trial(Simulation):
    """A simulation of the workload, with a scenario, clients and checks of the results."""

    def __init__(
        self,
        seed: int,
        faults: Sequence[Fault] = FAULTS,
        ranks: int | None = None,
        workers_per_master: int | None = None,
        scenario: Scenario | None = None,
    ) -> None:
        self.scenario = scenario = scenario or Scenario.of(seed)
        self._command_line = " ".join(map(str, [seed, *filter(None, [ranks, workers_per_master])]))
        ranks = ranks or 2 + seed % 3
        super().__init__(
            _loaded(scenario.modules), scenario.arguments, ranks, seed, faults, workers_per_master
        )
        self.cluster.interpreters.copy = map(partial(_copy, scenario.modules), count()).__next__
        self._expected = _undisturbed(int(scenario.replaced))
        self._luck = _undisturbed_luck(int(scenario.replaced)) if scenario.columns else {}
        self._run_seed = 0
        self.world = world.World(scenario.failures, scenario.broken, self._running_job, self._spend)
        self.world.broken_columns = scenario.columns and (scenario.raises or scenario.broken)
        self.cluster.checkers.on_commit.append(
            lambda commit: self.happened.update(occurrences.at(commit, self, self.world))
        )
        self._reader = Reader(self.cluster)
        self._senders = InboxSenders(self.cluster, scenario.inbox_messages)
        if scenario.purged:
            Purge(self.cluster)
        if scenario.replaced:
            self.cluster.scheduler.after(self.cluster.scheduler.about(0.1), self._replace)

    def _running_job(self) -> str:
        thread = self.cluster.scheduler.current
        return next(job.id for job in self.jobs if thread in job.threads)

    def _spend(self, typical_s: float) -> None:
        scheduler = self.cluster.scheduler
        scheduler.current.sleep(scheduler.about(typical_s))
        current.interrupt = True  # As a real rank's ticker would have it by now.

    def run(self) -> Run:
        """Run the trial. A `Violation` gets a note with the command that repeats it."""
        world.current = self.world
        try:
            with as_a_job([workload.__name__]):  # A refence holds `sys.argv`.
                return self._checked()
        except Violation as violation:
            violation.add_note(f"To repeat it: python -m smpdc_mpi.sim.trial {self._command_line}")
            raise

    def _checked(self) -> Run:
        try:
            run = super().run()
            self._check(run)
            verify(self.cluster.volume)
        except RunFailed as failure:
            invariant = "exactly once" if failure.code == Exit.FAILED else "progress"
            raise Violation(invariant, str(failure)) from None
        except Damaged as damage:
            raise Violation("nothing named is missing", str(damage)) from None
        except Exception as error:
            raise Violation("progress", f"a rank crashed with {error!r}") from error
        return run

    def _check(self, run: Run) -> None:
        checkers, results, scenario = self.cluster.checkers, list(run.results()), self.scenario
        self.world.check()
        if scenario.slots and run._origin.slots != scenario.slots << scenario.replaced:
            raise Violation("one history", f"the run has ended with {run._origin.slots} slots")
        workload.check(run, scenario.flood, scenario.payers, scenario.skewed)
        if scenario.has_voters:
            asking.check(run)
        if scenario.columns:
            column_workload.check(run, self._luck)
        if large_workload in scenario.modules:
            large_workload.check(run)
        if sorted(results) != self._expected:
            raise Violation("exactly once", "the results differ from an undisturbed run's")
        self._reader.check(run._origin.run, results)
        self._senders.check(run._origin.run, run.states(workload.Total)[None].numbers)
        first = checkers.takeovers
        for job, ticket in self.world.tries:
            if (ticket.run, ticket.token) != (checkers.run_of(first[job]), first[job].number):
                raise Violation("one writer", f"{ticket} lacks its job's first refence")

    def _replace(self) -> None:
        self._run_seed = 1
        self.happened["start_afresh"] += 1
        self.start()

    def options(self) -> Options:
        options = super().options()
        if self.scenario.flood:
            options = replace(options, tuning=replace(options.tuning, slice_rows=128))
        if large_workload in self.scenario.modules:
            tuning = replace(options.tuning, blob_bytes=large_workload.BLOB_BYTES)
            options = replace(options, tuning=tuning)
        owner = self.cluster.checkers.owner
        fresh = self._run_seed == 1 and not (owner and owner.seed == 1)
        # A job without `--fresh` may come while a fresh one has not committed its `start` yet.
        if fresh and self.jobs[1:] and self.cluster.scheduler.chance(0.5):
            return options
        slots = self.scenario.slots and self.scenario.slots << self._run_seed
        if slots and owner and not fresh and self.cluster.scheduler.chance(0.5):
            slots = None
        return replace(options, seed=self._run_seed, fresh=fresh, slots=slots)

    def check_exit(self, job: Job, ended: Ended) -> None:
        is_other_run = "--seed" in ended.text or "--slots" in ended.text
        if ended.code == Exit.FAILED and workload.InjectedError.__name__ in ended.text:
            self.world.broken = self.world.broken_columns = False
        elif not (ended.code == Exit.REFUSED and self.scenario.replaced and is_other_run):
            super().check_exit(job, ended)

    def on_poll(self) -> None:
        scheduler, checkers = self.cluster.scheduler, self.cluster.checkers
        if not self.clients:
            senders = [self._senders.send_some] * (_SENDERS if self.scenario.inbox_messages else 0)
            self.clients += [Thread(scheduler, each) for each in (self._reader.read_on, *senders)]
        if self.finished and not self.jobs:
            head, owner = checkers.history[-1], checkers.owner
            self.finished = (
                head.state == "finished"
                and owner is not None
                and owner.seed == self._run_seed == self.scenario.replaced
                and all(sender.over for sender in self.clients[1:])
                and not any(r for _, r in inbox.unread(self.cluster.volume, head.inbox, owner.run))
            )
        if scheduler.now_s > _LONGEST_S:
            raise Violation("progress", f"the run is not over after {_LONGEST_S:g} simulated s")


if __name__ == "__main__":
    seed, *sizes = map(int, sys.argv[1:])
    trial = Trial(seed, FAULTS, *sizes)  # type: ignore[arg-type]
    try:
        trial.run()
    finally:
        print(trial.scenario, *trial.cluster.log, sep="\n")
