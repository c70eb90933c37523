"""Observes the states of flows in the simulator, and checks each step against the lifecycle table.

Every handler and guard of an ordinary flow must find its flow Ready. A seeded sample of flows,
columns too, is also *followed*: observed at each of its calls, between its rank's steps, and on
both sides of every hold, pause, hand-over, change of CPUs and recovery. Two states that are seen
one after the other must be a row of the table; no state between them is assumed.

Observing takes no simulated time and none of the simulation's random numbers.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from smpdc_mpi.core.records import Commit
from smpdc_mpi.core.topology import CpuBinding
from smpdc_mpi.flows.lifecycle import RULE_FOR, State
from smpdc_mpi.runtime.engine.flow_states import FlowName, FlowStates
from smpdc_mpi.runtime.engine.job_state import JobConfig
from smpdc_mpi.runtime.ports import Receive
from smpdc_mpi.runtime.rank import Rank
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.scheduler import Scheduler

if TYPE_CHECKING:
    from smpdc_mpi.columns.casting import Keys

WENT = "flows went "
STEPS = {(source, target): f"{WENT}{source} → {target}" for source, target in RULE_FOR}
"""The name under which each step is counted in `happened`."""
# What a look costs apart from the rows, and what each followed flow adds, in rows.
_LOOK_ROWS, _FLOW_ROWS = 8, 4


@dataclass(frozen=True)
class Sampling:
    """How much is observed."""

    flows_per_class: int = 3
    chance: float = 0.3
    """That a flow which is met takes a free place in the sample."""
    rows_per_step: int = 16
    """Between steps, a rank's queue is read so seldom that each step pays for so many rows."""
    most_calls: int = 20_000
    """After so many handlers and guards, a rank runs at full speed until its next recovery."""


@dataclass(slots=True)
class _Life:
    """What was last seen of a followed flow. It has no state while none is known."""

    state: State | None = None
    generation: int | None = None
    closed: int | None = None
    """The generation that was last seen to close, which must never be seen again."""


class _Sample:
    """The flows that are followed in one incarnation. Each is observed by one rank at a time."""

    def __init__(self, inherited: dict[FlowName, _Life]) -> None:
        self.lives = inherited
        self.unclaimed = list(inherited)
        self.counts = Counter(cls for cls, _ in inherited)
        self.by_rank = defaultdict[int, dict[FlowName, _Life]](dict)


class LifecycleChecker:
    """Keeps the samples of all incarnations, counts the steps, and raises `Violation`."""

    def __init__(self, scheduler: Scheduler, happened: Counter[str], seed: int) -> None:
        self.sampling = Sampling()
        self.random = Random(f"lifecycle {seed}")
        self.on_step: Callable[[str, State, State], object] | None = None
        """Gets each step: the flow's label, and the two states."""
        self._scheduler, self._happened = scheduler, happened
        self._samples: dict[tuple[str, int], _Sample] = {}

    def sample_of(self, refence: Commit) -> _Sample:
        """A new incarnation goes on with the open flows of the newest before it."""
        if (key := (refence.job, refence.number)) not in self._samples:
            last = next(reversed(self._samples.values()), None)
            lives = last.lives if last and not refence.starts_afresh else {}
            inherited = {flow: _Life(life.state) for flow, life in lives.items() if life.state}
            self._samples[key] = _Sample(inherited)
        return self._samples[key]

    def step(self, states: FlowStates, flow: FlowName, source: State, target: State) -> None:
        if name := STEPS.get((source, target)):
            self._happened[name] += 1
        else:
            self.fail(states, flow, f"went from {source} to {target}")
        if self.on_step:
            self.on_step(states.label(flow), source, target)

    def fail(self, states: FlowStates, flow: FlowName, how: str) -> None:
        """The violation is raised outside the rank, where no user code can catch it."""
        violation = Violation("lifecycle", f"{states.label(flow)} {how} on rank {states.rank}")

        def throw() -> None:
            raise violation

        self._scheduler.after(0.0, throw)


class _Observer:
    """Observes one rank's flows in one incarnation."""

    def __init__(self, checker: LifecycleChecker, states: FlowStates, sample: _Sample) -> None:
        self._checker, self._states, self._sample = checker, states, sample
        self._own = sample.by_rank[states.rank]
        self._paid_rows = self._calls = 0
        self._is_on = True
        states.on_calls(self._on_call, self._on_batch)

    def on_restored(self) -> None:
        """A flow that no commit holds has never been, so its steps begin anew."""
        sample, states = self._sample, self._states
        for flow in [each for each in sample.unclaimed if states.holder(each) == states.rank]:
            sample.unclaimed.remove(flow)
            life = self._own[flow] = sample.lives[flow]
            state, generation = states.state(flow, has_arrivals=False)
            if state is State.CLOSED:
                life.state = None
            elif state is State.RECOVERING:
                self._see(flow, life, state, generation)
            else:
                self._checker.fail(states, flow, f"was loaded as {state}")

    def on_step(self) -> None:
        if not self._is_on:
            return
        sampling = self._checker.sampling
        self._paid_rows += sampling.rows_per_step
        if self._calls >= sampling.most_calls:
            self._is_on = False
            self._states.off_calls()
            for life in self._own.values():
                life.state = None
        elif self._paid_rows >= _LOOK_ROWS + _FLOW_ROWS * len(self._own) + self._states.size:
            self.look()

    def look(self) -> None:
        """Observe all followed flows of this rank. It must be between two slices."""
        if not self._is_on:
            return
        states, self._paid_rows = self._states, 0
        flows, columns, is_complete = states.arrivals()
        for flow in (*flows, *((cls, int(keys[0])) for cls, keys in columns.items() if len(keys))):
            self._meet(flow)
        for flow, life in self._own.items():
            has_arrivals = flow in flows or (flow[0] in columns and flow[1] in columns[flow[0]])
            seen = states.state(flow, has_arrivals)
            if has_arrivals or is_complete or seen == states.state(flow, has_arrivals=True):
                self._see(flow, life, *seen)
            else:  # Its state depends on rows that lie on disk.
                life.state = life.generation = None

    def on_moved(self) -> None:
        """The new holders observe the flows that have left."""
        self.look()
        for flow in list(self._own) if self._is_on else ():
            self._sample.by_rank[self._states.holder(flow)][flow] = self._own.pop(flow)

    def _meet(self, flow: FlowName) -> None:
        sample, sampling = self._sample, self._checker.sampling
        if (
            sample.counts[flow[0]] < sampling.flows_per_class
            and flow not in sample.lives
            and self._checker.random.random() < sampling.chance
            and self._states.holder(flow) == self._states.rank
        ):
            sample.counts[flow[0]] += 1
            sample.lives[flow] = self._own[flow] = _Life()

    def _on_call(self, flow: FlowName, row: int | None = None) -> None:
        """The message that is being delivered has arrived, whatever the queue holds."""
        states = self._states
        self._calls += 1
        state, generation = states.state(flow, True, row=row)
        if state is State.MIGRATING and states.is_placed(flow):
            return  # A `place` that varies is the program's fault, which the next seal reports.
        self._meet(flow)
        if life := self._own.get(flow):
            self._see(flow, life, state, generation)
            self._see(flow, life, *states.state(flow, False, runs=True, row=row))
        elif state is not State.READY:
            self._checker.step(states, flow, state, State.ACTIVE)

    def _on_batch(self, cls: int, keys: Keys, rows: Keys, suspect: int) -> None:
        positions = {suspect}
        for own_cls, key in self._own:
            if own_cls == cls:
                positions.update((keys == key).nonzero()[0].tolist())
        for position in sorted(positions):
            self._on_call((cls, int(keys[position])), int(rows[position]))

    def _see(self, flow: FlowName, life: _Life, state: State, generation: int | None) -> None:
        if state is State.MIGRATING and generation is None:  # Its fields are not on this rank.
            if life.state:
                self._enter(flow, life, state)
            return
        if life.state and (state is State.CLOSED or life.generation not in (None, generation)):
            self._enter(flow, life, State.CLOSED)
            life.state = None  # What has this name from now on is another flow.
            if life.generation is not None and not self._states.is_column(flow):
                life.closed = life.generation
        if generation is not None and generation == life.closed:
            life.state = State.CLOSED
        life.generation = generation
        if state is not State.CLOSED:
            self._enter(flow, life, state)

    def _enter(self, flow: FlowName, life: _Life, state: State) -> None:
        if life.state and life.state is not state:
            self._checker.step(self._states, flow, life.state, state)
        life.state = state


class ObservedRank(Rank):
    """The real rank, with an observer in each incarnation."""

    def __init__(
        self, config: JobConfig, bindings: list[CpuBinding], checker: LifecycleChecker
    ) -> None:
        super().__init__(config, bindings)
        self._checker = checker
        self._observer: _Observer | None = None

    def step(self, poll: Receive | None = None) -> bool:
        if (worked := super().step(poll)) and self._observer:
            self._observer.on_step()
        return worked

    def _leave(self) -> None:
        self._observer = None
        super()._leave()

    def _restore(self, refence: Commit) -> None:
        super()._restore(refence)
        assert self.incarnation is not None
        engine, barrier = self.incarnation.engine, self.incarnation.mover.barrier
        sample = self._checker.sample_of(refence)
        observer = self._observer = _Observer(self._checker, engine.flow_states(barrier), sample)
        observer.on_restored()

        def between_looks(change: Callable[..., None], *arguments: Any) -> None:
            observer.look()
            change(*arguments)
            observer.look()

        def on_rerouted(change: Callable[[], None] = barrier.on_rerouted) -> None:
            change()
            observer.on_moved()

        barrier.on_rerouted = on_rerouted  # type: ignore[method-assign]
        changes = [(barrier, name) for name in ("on_hold", "on_go", "on_pause")]
        for owner, name in (*changes, (engine, "rebind")):
            setattr(owner, name, partial(between_looks, getattr(owner, name)))
