"""The first rank's duties: it feeds `core/coordinator.py` with events, and obeys it."""

from collections.abc import Callable

from smpdc_mpi.core import messages as m
from smpdc_mpi.core.coordinator import CommitCall, CoordinatorState, Instruction, Phase
from smpdc_mpi.core.pacing import CommitCost
from smpdc_mpi.core.records import Commit, CommitDecision, Move
from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.runtime.control import exit_messages
from smpdc_mpi.runtime.control.inbox import InboxReader
from smpdc_mpi.runtime.control.load_balancer import LoadBalancer
from smpdc_mpi.runtime.control.move import Mover
from smpdc_mpi.runtime.control.progress import Progress, Reports
from smpdc_mpi.runtime.engine.engine import Engine, Handlers
from smpdc_mpi.runtime.engine.job_state import JobConfig, OperatorState
from smpdc_mpi.runtime.transport.messenger import EpochMessenger

_REROUTED_ROW_S = 1e-6


class Coordinator:
    """Calls commits, begins moves, looks for idleness and ends the job, for one incarnation."""

    def __init__(
        self,
        config: JobConfig,
        operator: OperatorState,
        messenger: EpochMessenger,
        engine: Engine,
        mover: Mover,
        refence: Commit,
        seal: Callable[[CommitDecision], None],
    ) -> None:
        self._config, self._operator, self._clock = config, operator, config.ports.clock
        self._messenger, self.engine, self._mover = messenger, engine, mover
        self._refence, self._seal = refence, seal
        self.load_balancer = LoadBalancer(config, operator, engine)
        self._state = state = CoordinatorState(
            refence, self._clock.now_s(), config.options.commit_interval_s
        )
        self._inbox = InboxReader(config.ports.disk, messenger, engine, refence, state.pacer.hurry)
        self._reports = Reports()
        self._stranded: list[int] = []
        self._must_review_placement = True

    def handlers(self) -> Handlers:
        return {
            m.Settled: lambda *_: self._obey(self._state.on_settled()),
            m.IdleReply: self._state.idle_detector.add,
            m.CommitRequest: lambda *_: self._state.pacer.hurry(),
            m.Report: self._on_report,
        }

    @property
    def is_running(self) -> bool:
        return self._state.phase is Phase.RUNNING

    def progress(self) -> Progress:
        return self._reports.progress(self._refence, self._state.head, self._state.commit_took_s)

    def _obey(self, instruction: Instruction) -> None:
        match instruction:
            case Instruction.RUN_START:
                self.engine.start()
            case Instruction.GO:
                now_s = self._clock.now_s()
                self._inbox.read(now_s)  # First, so that no handler runs with a revoked right.
                if self._mover.go(now_s):
                    self.load_balancer.moved(now_s)
            case Instruction.TRACE_STILL:
                self._mover.on_still()
            case Instruction.ASK_POLICY:
                self._ask_policy()
            case Instruction.FIRE_IDLE_CALLS:
                self.engine.fire_idle_calls()
            case Instruction.READ_INBOX:
                self._inbox.read(self._clock.now_s())
                self._state.on_inbox_read(brought_work=self.engine.busy)

    def step(self, now_s: float, may_run: bool) -> None:
        if self.is_running and self._must_review_placement:
            self._move_what_cannot_stay()
        if self.is_running and now_s >= self._inbox.next_s:
            self._inbox.read(now_s)
        if self.is_running and may_run and not self.engine.busy:
            self._look_for_idleness(now_s)
        if self._messenger.epochs.may_seal and (
            call := self._state.on_free_to_seal(now_s, bool(self._operator.stop_reason))
        ):
            self._call_commit(call)

    def _look_for_idleness(self, now_s: float) -> None:
        engine, detector, messenger = self.engine, self._state.idle_detector, self._messenger
        if engine.has_idle_calls:
            self._state.on_idle_call()
        if detector.complete and (replies := detector.conclude(engine.idle_reply(), now_s)):
            self._obey(instruction := self._state.on_idle(replies, engine.has_idle_calls, now_s))
            if instruction is Instruction.FIRE_IDLE_CALLS:
                return
        if detector.begin(now_s):
            messenger.send_to_others(m.IdleProbe())
            if messenger.size == 1:  # No reply will come to bring on the next step.
                messenger.send(0, m.SealRequest())

    def _call_commit(self, call: CommitCall) -> None:
        if call.is_last:
            self._messenger.job_messenger.send_to_all(m.Pause(True))
            self.engine.trace.note("stop", reason=self._operator.stop_reason)
        inbox, wall_s = self._inbox, self._clock.wall_s()
        self._seal(
            CommitDecision(
                wall_s, inbox.cursor, inbox.revoked, call.moves, call.gives_up, inbox.retries
            )
        )
        if call.moves:
            self._mover.on_sealed()

    def on_applied(self, commit: Commit, cost: CommitCost) -> None:
        outcome = self._state.on_committed(commit, self._clock.now_s(), cost)
        self.engine.trace.pulse("commit", number=commit.number, took_s=self._state.commit_took_s)
        if isinstance(outcome, Instruction):
            self._obey(outcome)
            return
        label, text = self._config.ports.disk.label, ""
        if outcome is Exit.FAILED:
            text = exit_messages.failure(label, commit)
        elif outcome is Exit.STOPPED:
            text = exit_messages.stop(label, commit, self._operator.stop_reason or "")
        self._messenger.job_messenger.send(0, m.ExitRequest(outcome, text))

    def _on_report(self, rank: int, report: m.Report) -> None:
        self._state.on_report(bool(report.gauges.failed), self._reports.add(rank, report))
        if self.is_running and not self._operator.paused:
            self.load_balancer.add(rank, report.load)
            if report.load.crowded_s > report.load.window_s / 4:
                self._messenger.send_to(self.load_balancer.idle_and_unheard(), m.ReportRequest())
            self._ask_policy()

    def _ask_policy(self) -> None:
        balancer, is_between_commits = self.load_balancer, self._messenger.epochs.may_seal
        if is_between_commits and balancer.has_heard_from_all and not self._operator.paused:
            gauges = (report.gauges for report in self._reports.latest.values())
            waiting = max(each.messages + each.blocked for each in gauges)
            cost_s = 2 * self._state.commit_took_s + waiting * _REROUTED_ROW_S
            self.move(
                balancer.proposed(self._clock.now_s(), cost_s), self._config.options.placement
            )

    def review_placement(self) -> None:
        """CPU bindings or drained ranks have changed, so some slots may have to move."""
        self._must_review_placement = True

    def _move_what_cannot_stay(self) -> None:
        self._must_review_placement = False
        if (stranded := self.load_balancer.stranded()) != self._stranded:
            self._stranded = stranded
            self._messenger.send_to_all(m.Stranded(stranded))
        self.move(list(self.load_balancer.required()), "necessity")

    def move(self, moves: list[Move], cause: str) -> None:
        """Begin to move slots, unless something else is going on. Destinations are checked."""
        asked_s = self._clock.now_s()
        allowed = {cls: self.load_balancer.allowed(cls) for cls in {move[0] for move in moves}}
        moves = [move for move in moves if self.engine.leases.holder(*move[:2]) != move[2]]
        checked = [move for move in moves if move[2] in allowed[move[0]]]
        stopping = bool(self._operator.stop_reason)
        if self._state.on_move_wanted(checked, stopping) is Instruction.HOLD:
            self._mover.begin(len(moves), len(checked), cause, asked_s)
