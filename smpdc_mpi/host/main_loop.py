"""A rank's main loop: it steps, waits, and regularly checks signals, the deadline and its CPUs."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from smpdc_mpi.host.cpus.affinity import Affinity
from smpdc_mpi.host.cpus.plan import sharing_notice
from smpdc_mpi.host.deadline import Deadline
from smpdc_mpi.host.gc_tuning import GcTuner
from smpdc_mpi.host.heartbeat import HeartbeatWriter
from smpdc_mpi.host.idle_wait import IdleWait
from smpdc_mpi.host.launch.environment import limit_threads
from smpdc_mpi.host.mpi.network import MpiNetwork
from smpdc_mpi.host.signals import Signals
from smpdc_mpi.host.tasks.port import SLEEP_BESIDE_A_TASK_S, RealTasks
from smpdc_mpi.host.watchdog.handle import Watchdog
from smpdc_mpi.hotpath import slowness_notice
from smpdc_mpi.runtime.control.progress import Progress
from smpdc_mpi.runtime.control.shutdown import Ended
from smpdc_mpi.runtime.rank import Rank

DEADLINE_REASON = "the deadline is near"
_HOUSEKEEPING_S = 0.05
_TRANSFERS_POLL_OFTENER = 128
_AFTER_NEWS_POLL_OFTENER = 16
_REBIND_S = 1.0


@dataclass
class MainLoop:
    """Steps a rank until it has ended, and sleeps while it has no work."""

    rank: Rank
    network: MpiNetwork
    tasks: RealTasks
    idle_wait: IdleWait
    watchdog: Watchdog
    affinity: Affinity
    heartbeat_writer: HeartbeatWriter
    signals: Signals
    deadline: Deadline | None
    log: Callable[[str], None]
    show: Callable[[Progress], None]

    def __post_init__(self) -> None:
        self._gc_tuner = GcTuner()
        self._rebind_at_s = self._slowest_commit_s = 0.0
        self._stopping = self._is_prepared = self._had_news = False
        self._notices = [*filter(None, (slowness_notice(), sharing_notice(self.affinity.bindings)))]

    def run(self) -> Ended:
        ended = self._step_until_ended()
        if self.network.rank == 0 and self.rank.has_refenced:  # It may have been a short job.
            self._log_notices()
        return ended

    def _log_notices(self) -> None:
        while self._notices:
            self.log(self._notices.pop())

    def _step_until_ended(self) -> Ended:
        rank, step, now = self.rank, self.rank.step, time.monotonic
        poll, spin_s = self.network.poll, self.idle_wait.spin_s
        worked_s = housekeeping_at_s = now()
        spins = False
        while True:
            worked = step(poll if spins else None)
            now_s = now()
            if worked:
                worked_s = now_s
            # The task process and `main` share this rank's core, and must not be spun against.
            spins = now_s - worked_s < spin_s and not (self.tasks.is_busy or rank.main_is_running)
            if not (worked or spins):
                if rank.ended:
                    return rank.ended
                if not rank.eager:
                    self._sleep(now_s - worked_s)
            if now_s >= housekeeping_at_s:
                if rank.ended:
                    return rank.ended
                housekeeping_at_s = now_s + _HOUSEKEEPING_S
                self._housekeeping(now_s)

    def _sleep(self, idle_s: float) -> None:
        most_s = self.rank.next_timer_in_s
        if self.network.transferring:  # A large message moves only while both ends poll.
            idle_s /= _TRANSFERS_POLL_OFTENER
        elif self.tasks.is_busy:
            idle_s = max(idle_s, SLEEP_BESIDE_A_TASK_S)
            most_s = min(most_s, SLEEP_BESIDE_A_TASK_S)
        elif self._had_news:  # The protocol's messages come in rounds, as two idle probes do.
            idle_s /= _AFTER_NEWS_POLL_OFTENER
        self._had_news = self.idle_wait.sleep(idle_s, most_s, self.network.has_news)

    def _housekeeping(self, now_s: float) -> None:
        self.watchdog.tick()
        self.signals.take_back()
        self.heartbeat_writer.looped_s = now_s
        self._gc_tuner.collect(now_s)
        if now_s >= self._rebind_at_s:
            self._rebind_at_s = now_s + _REBIND_S
            if self.affinity.refresh():
                limit_threads(self.affinity.cpus)
                self.tasks.follow_cpus()
                self.rank.rebind(self.affinity.binding)
        if progress := self.rank.progress():
            self._slowest_commit_s = max(self._slowest_commit_s, progress.commit_took_s)
            self.heartbeat_writer.heartbeat = self.rank.heartbeat()
            self._log_notices()
            self.show(progress)
        if (deadline := self.deadline) and not self._is_prepared:
            self._is_prepared = deadline.is_near(
                now_s + deadline.checkpoint_lead_s, self._slowest_commit_s
            )
            if self._is_prepared:
                self.rank.prepare_to_stop()
        is_late = self.deadline and self.deadline.is_near(now_s, self._slowest_commit_s)
        if (self.signals.received or is_late) and not self._stopping:
            self._stopping = True
            self.rank.stop(self.signals.received or DEADLINE_REASON)
