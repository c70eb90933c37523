"""What the first rank decides for all: when to go, to commit, to move, and that the job is over."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from smpdc_mpi.core import messages as m
from smpdc_mpi.core.counts import Stock, Work
from smpdc_mpi.core.pacing import Pacer
from smpdc_mpi.core.records import Commit, Decree, Move
from smpdc_mpi.core.waves import Waves
from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.runtime import accounts
from smpdc_mpi.runtime.engine import Engine, Setting
from smpdc_mpi.store import inbox

_INBOX_S = 0.2


class Phase(Enum):
    LOADING = auto()
    """Ranks take over slots and route what waits. Nobody runs until all have settled."""
    RUNNING = auto()
    DRAINING = auto()
    """For a move: ranks hold, and wait until their batches are acknowledged."""
    STILL = auto()
    MOVING = auto()
    """The commit with the new leases is under way."""
    OVER = auto()


@dataclass(frozen=True)
class Progress:
    """By the ranks' latest reports, which are no consistent cut."""

    commit: int
    commit_took_s: float
    before: Work
    """What earlier incarnations committed."""
    life: Work
    stock: Stock
    left: int | None
    """Items and tasks, if the sources know their sizes."""


class Conductor:
    def __init__(
        self, setting: Setting, engine: Engine, refence: Commit, seal: Callable[[Decree], None]
    ) -> None:
        assert refence.origin is not None
        self.head = refence
        self.refence = refence
        self.phase = Phase.LOADING
        self.reports: dict[int, m.Report] = {}
        self._commit_took_s = 0.0
        self._setting = setting
        self._engine = engine
        self._link = engine.link
        self._seal = seal
        self._clock = setting.ports.clock
        self._run = refence.origin.run
        files = refence.ranks + 2 * refence.masters
        self._pacer = Pacer(self._clock.now_s(), files, setting.options.commit_interval_s)
        self._waves = Waves(refence.ranks)
        self._settled = 0
        self._moves: list[Move] = []
        self._start_is_due = refence.starts_afresh
        self._seems_over = False
        self._last_epoch: int | None = None
        self._called_s = 0.0
        self._inbox = refence.inbox
        self._inbox_at_s = 0.0

    def handlers(self) -> dict[type, Callable[[int, Any], None]]:
        return {
            m.Settled: self._on_settled,
            m.Quiet: self._waves.add,
            m.Hurry: lambda *_: self._pacer.hurry(),
            m.Report: self.reports.__setitem__,
        }

    def progress(self) -> Progress:
        reports = self.reports.values()
        before = Work() if self.refence.starts_afresh else self.refence.life
        stock = sum((report.stock for report in reports), Stock())
        sizes = [report.items_left for report in reports]
        left = None if None in sizes else sum(filter(None, sizes)) + stock.tasks
        life = sum((report.work for report in reports), before)
        return Progress(self.head.number, self._commit_took_s, before, life, stock, left)

    def move(self, moves: list[Move]) -> bool:
        """Begin to move slots, unless something else is going on."""
        leases = self._engine.leases
        moves = [move for move in moves if leases.holder(move[0], move[1]) != move[2]]
        if self.phase is not Phase.RUNNING or self._setting.stop_reason or not moves:
            return False
        self.phase, self._moves = Phase.DRAINING, moves
        self._link.send_to_all(m.Hold())
        return True

    def _on_settled(self, *_: object) -> None:
        self._settled += 1
        if self._settled < self._link.size:
            return
        self._settled = 0
        if self.phase is Phase.DRAINING:
            self.phase = Phase.STILL
        elif self.phase is Phase.LOADING:
            self.phase = Phase.RUNNING
            self._link.send_to_all(m.Go())
            if self._start_is_due:
                self._start_is_due = False
                self._engine.caller.start(self._setting.program)
            self._read_inbox()

    def step(self, now_s: float, running: bool) -> None:
        if self.phase is Phase.RUNNING and running:
            if now_s >= self._inbox_at_s:
                self._read_inbox()
            if not self._engine.busy:
                self._look_for_idleness(now_s)
        if self._link.epochs.may_seal and self._wants_a_commit(now_s):
            self._call(now_s)

    def _wants_a_commit(self, now_s: float) -> bool:
        if self.phase is Phase.RUNNING:
            return bool(self._seems_over or self._setting.stop_reason or self._pacer.due(now_s))
        return self.phase is Phase.STILL

    def _call(self, now_s: float) -> None:
        moves: list[Move] = []
        if self.phase is Phase.STILL:
            self.phase, moves = Phase.MOVING, self._moves
            self._engine.work.moves += len(moves)
        elif self._setting.stop_reason:
            self._last_epoch = self._link.epochs.current
            self._link.post.send_to(range(self._link.size), m.Pause(True))
        self._seems_over, self._called_s = False, now_s
        self._pacer.called()
        self._seal(Decree(self._inbox, moves))

    def committed(self, commit: Commit, cost_s: float) -> None:
        now_s = self._clock.now_s()
        self.head, self._commit_took_s = commit, now_s - self._called_s
        self._pacer.committed(now_s, cost_s)
        label = self._setting.ports.disk.label
        if commit.state == "finished":
            self._end(Exit.FINISHED, "")
        elif commit.state == "failed":
            self._end(Exit.FAILED, accounts.failure(label, commit))
        elif commit.epoch == self._last_epoch:
            self._end(Exit.STOPPED, accounts.stop(label, commit, self._setting.stop_reason or ""))
        elif any(token == commit.number for *_, token in commit.moved):
            self.phase = Phase.LOADING

    def _end(self, code: Exit, text: str) -> None:
        self.phase = Phase.OVER
        self._link.post.send(0, m.Verdict(code, text))

    def _read_inbox(self) -> None:
        self._inbox_at_s = self._clock.now_s() + _INBOX_S
        for number, data in inbox.unread(self._setting.ports.disk, self._inbox, self._run):
            if data:
                self._engine.outbox.route(unpack_rows(data))
            self._inbox = number

    def _look_for_idleness(self, now_s: float) -> None:
        engine, waves = self._engine, self._waves
        if waves.complete and (answers := waves.conclude(engine.quiet(), now_s)):
            if engine.registrations.count and not any(answer.failed for answer in answers):
                engine.registrations.fire()
                waves.restart()
                return
            if not any(answer.timers for answer in answers):
                self._read_inbox()
                self._seems_over = not engine.busy
        if waves.begin(now_s):
            self._link.send_to_others(m.Probe())
            if self._link.size == 1:
                self._link.send(0, m.Call())  # No answer will come to bring on the next step.
