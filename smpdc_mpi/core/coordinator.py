"""What the first rank decides for all: when to run, to commit, to move slots and to end the job."""

from enum import Enum, auto
from typing import NamedTuple

from smpdc_mpi.core.idle_detection import IdleDetector
from smpdc_mpi.core.messages import IdleReply
from smpdc_mpi.core.pacing import CommitCost, Pacer
from smpdc_mpi.core.records import Commit, Move
from smpdc_mpi.flows.errors import Exit

# How long a job that has a failure goes on for its timers alone, which may repeat for ever.
_TIMERS_ALONE_S = 3.0
_EXITS = {"open": Exit.STOPPED, "failed": Exit.FAILED, "finished": Exit.FINISHED}


class Phase(Enum):
    """Where an incarnation stands. Handlers run in `RUNNING` only."""

    NEW = auto()
    STARTING = auto()
    LOADING = auto()
    RUNNING = auto()
    HOLDING = auto()
    STILL = auto()
    MOVING = auto()
    OVER = auto()


class Event(Enum):
    """What can change the phase."""

    ALL_SETTLED = auto()
    MOVE_WANTED = auto()
    COMMIT_CALLED = auto()
    COMMITTED = auto()


class Instruction(Enum):
    """What the runtime is to do."""

    NOTHING = auto()
    RUN_START = auto()
    GO = auto()
    HOLD = auto()
    TRACE_STILL = auto()
    ASK_POLICY = auto()
    FIRE_IDLE_CALLS = auto()
    READ_INBOX = auto()


# An event that has no row here changes nothing. So a second move is refused while one is under way.
_TRANSITIONS = {
    # A new run commits `start` before any handler runs, so that no rollback can repeat it.
    (Phase.NEW, Event.ALL_SETTLED): (Phase.STARTING, Instruction.RUN_START),
    (Phase.STARTING, Event.COMMITTED): (Phase.RUNNING, Instruction.GO),
    # A policy is asked between commits: a move would hold the job for the rest of one.
    (Phase.RUNNING, Event.COMMITTED): (Phase.RUNNING, Instruction.ASK_POLICY),
    # A move. All ranks hold until no batch is in flight, and the next commit has the new leases.
    (Phase.RUNNING, Event.MOVE_WANTED): (Phase.HOLDING, Instruction.HOLD),
    (Phase.HOLDING, Event.ALL_SETTLED): (Phase.STILL, Instruction.TRACE_STILL),
    (Phase.STILL, Event.COMMIT_CALLED): (Phase.MOVING, Instruction.NOTHING),
    (Phase.MOVING, Event.COMMITTED): (Phase.LOADING, Instruction.NOTHING),
    # A move and a recovery end alike: ranks load their slots and route what waits, and then all go.
    (Phase.LOADING, Event.ALL_SETTLED): (Phase.RUNNING, Instruction.GO),
}


class CommitCall(NamedTuple):
    """The instruction to seal now, with what the commit is to do."""

    moves: list[Move]
    is_last: bool
    """The job stops after it."""
    gives_up: bool


class CoordinatorState:
    """The coordinator as a state machine: events in, instructions out."""

    def __init__(self, refence: Commit, now_s: float, commit_interval_s: float | None) -> None:
        self.phase = Phase.NEW if refence.starts_afresh else Phase.LOADING
        self.head = refence
        self.commit_took_s = 0.0
        self.pacer = Pacer(now_s, commit_interval_s)
        self.idle_detector = IdleDetector(refence.ranks)
        self._settled = 0
        self._moves: list[Move] = []
        self._seems_over = self._among_timers = self._gives_up = self._is_last = False
        self._rests_without_calls = False
        self._give_up_at_s: float | None = None
        self._called_s = 0.0

    def _on(self, event: Event) -> Instruction:
        unchanged = self.phase, Instruction.NOTHING
        self.phase, instruction = _TRANSITIONS.get((self.phase, event), unchanged)
        return instruction

    @property
    def _has_failures(self) -> bool:
        return bool(self.head.gauges.failed and not self.head.is_refence)

    def on_settled(self) -> Instruction:
        self._settled = (self._settled + 1) % self.head.ranks
        return Instruction.NOTHING if self._settled else self._on(Event.ALL_SETTLED)

    def on_move_wanted(self, moves: list[Move], stopping: bool) -> Instruction:
        instruction = self._on(Event.MOVE_WANTED) if moves and not stopping else Instruction.NOTHING
        if instruction is Instruction.HOLD:
            self._moves = moves
        return instruction

    def on_report(self, has_failures: bool, has_worked: bool) -> None:
        if has_failures and not self._has_failures:
            self.pacer.hurry()  # A failure is shown once it is committed.
        if self._among_timers and has_worked:
            self._among_timers = False
            self.idle_detector.restart()

    def on_idle_call(self) -> None:
        """A call waits for idleness. If it is new, it need not wait for a rank's next report."""
        if self._rests_without_calls:
            self._rests_without_calls = False
            self.idle_detector.restart()

    def on_idle(self, replies: list[IdleReply], has_idle_calls: bool, now_s: float) -> Instruction:
        """No rank has anything to run, and no row is in flight."""
        if has_idle_calls and not any(reply.failed for reply in replies):
            self.idle_detector.restart()
            return Instruction.FIRE_IDLE_CALLS
        if not any(reply.timers for reply in replies):
            return Instruction.READ_INBOX
        self.idle_detector.rest(now_s)
        self._among_timers, self._rests_without_calls = True, not has_idle_calls
        if self._has_failures:
            self._give_up_at_s = self._give_up_at_s or now_s + _TIMERS_ALONE_S
            self._seems_over = self._gives_up = now_s >= self._give_up_at_s
        return Instruction.NOTHING

    def on_inbox_read(self, brought_work: bool) -> None:
        self._seems_over = not brought_work

    def on_free_to_seal(self, now_s: float, stopping: bool) -> CommitCall | None:
        """The last commit has been applied. Returns the next one, if it is due."""
        is_due = self._seems_over or stopping or self.pacer.due(now_s)
        is_awaited = self.phase in (Phase.STARTING, Phase.STILL)
        if not (is_awaited or (is_due and self.phase is Phase.RUNNING)):
            return None
        self._on(Event.COMMIT_CALLED)
        self._is_last = stopping and not self._moves
        call = CommitCall(self._moves, self._is_last, self._gives_up)
        self._moves, self._seems_over, self._gives_up, self._called_s = [], False, False, now_s
        self.pacer.called()
        return call

    def on_committed(self, commit: Commit, now_s: float, cost: CommitCost) -> Instruction | Exit:
        """An exit code ends the job."""
        self.head, self.commit_took_s = commit, now_s - self._called_s
        self.pacer.committed(now_s, cost)
        if commit.state == "open" and not self._is_last:
            return self._on(Event.COMMITTED)
        self.phase = Phase.OVER
        return _EXITS[commit.state]
