"""A move of slots, from the request to the first handler after it.

The table in `core/coordinator.py` orders the steps, and `core/barrier.py` holds each rank. The job
pauses once, for any number of slots, and a kill at any step leaves the old leases or the new.
A recovery ends with the last two steps, `settle` and `go`.

A move leaves these events in the trace, each with the time that it took:

M0, M5  The move is asked for, and its destinations are checked. `by` is the policy's name,
        `command`, or `necessity` for a drained rank or a class's CPUs.
M1, M2  Each rank stops running handlers, and every batch of messages is acknowledged.
M4      The states are written for a commit.
M3, M6  That commit takes the slots from the old ranks and gives them to the new.
M9, M7  The old rank hands the waiting messages over, and the new one loads the states (`bytes`).
M8      Work goes on. `pause_s` is the whole pause.
"""

from smpdc_mpi.core import messages as m
from smpdc_mpi.core.barrier import Barrier
from smpdc_mpi.core.records import Commit
from smpdc_mpi.runtime.engine.engine import Engine, Handlers
from smpdc_mpi.runtime.engine.job_state import OperatorState
from smpdc_mpi.runtime.ports import Clock
from smpdc_mpi.runtime.transport.messenger import EpochMessenger


class Mover:
    """One rank's steps in each move, in their order."""

    def __init__(
        self, clock: Clock, operator: OperatorState, messenger: EpochMessenger, engine: Engine
    ) -> None:
        self.barrier = Barrier()
        self.cause = ""
        """What asked for the latest move: a policy by its name, "command" or "necessity"."""
        self._clock, self._operator = clock, operator
        self._messenger, self._engine = messenger, engine
        self._slots = 0
        self._began_s = self._step_began_s = 0.0

    def handlers(self) -> Handlers:
        return {m.Hold: self._on_hold, m.Go: self._on_go}

    def begin(self, asked: int, allowed: int, cause: str, asked_s: float) -> None:
        """The first rank has checked the destinations of some slots, and holds all ranks."""
        self._began_s = self._step_began_s = asked_s
        self._slots, self.cause = allowed, cause
        self._trace("M0", slots=asked, by=cause)
        self._trace("M5", slots=allowed)
        self._messenger.send_to_all(m.Hold())

    def _on_hold(self, *_: object) -> None:
        self.barrier.on_hold()
        self._engine.trace.note("M1")

    def on_still(self) -> None:
        """Every rank has settled, so the next commit is a cut with nothing in flight."""
        self._trace("M2")

    def on_sealed(self) -> None:
        self._trace("M4")

    def on_linked(self, commit: Commit) -> None:
        """One link both ends the old leases and grants the new."""
        if self._slots and commit.moves_slots:
            self._trace("M3", token=commit.number)
            self._trace("M6", token=commit.number)

    def on_applied(self, commit: Commit) -> None:
        """Old holders send the slots' waiting rows on (M9), and new ones load the states (M7)."""
        if commit.moves_slots:
            self._engine.hand_over(commit)
            self.barrier.on_rerouted()

    def settle(self) -> None:
        """After a hold, and after rows were routed again: say when none is in flight from here."""
        if self._engine.all_acknowledged and self.barrier.on_all_acknowledged():
            self._messenger.send(0, m.Settled())

    def go(self, now_s: float) -> bool:
        """The first rank lets all ranks run. Returns whether that ends a move."""
        self._messenger.send_to_all(m.Go())
        slots, self._slots = self._slots, 0
        if slots:
            self._trace("M8", slots=slots, pause_s=now_s - self._began_s)
        return bool(slots)

    def _on_go(self, *_: object) -> None:
        sender = self._messenger
        self._engine.seed_generators(
            b"%d %d %d" % (sender.rank, sender.incarnation, sender.epochs.current)
        )
        self.barrier.on_go(self._operator.paused)

    def on_pause(self, paused: bool) -> None:
        """`smpdc pause` and `resume` use the same barrier."""
        self.barrier.on_pause(paused)
        self._engine.trace.note("pause" if paused else "resume")

    def _trace(self, step: str, **facts: object) -> None:
        began_s, self._step_began_s = self._step_began_s, self._clock.now_s()
        self._engine.trace.note(step, took_s=self._step_began_s - began_s, **facts)
