"""The engine is all of one rank's work, behind the few methods that the protocol needs."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from smpdc_mpi.core import messages as m
from smpdc_mpi.core.barrier import Barrier
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.records import Commit
from smpdc_mpi.flows.keys import Address
from smpdc_mpi.program.start import call_start
from smpdc_mpi.runtime.engine.backpressure import Backpressure
from smpdc_mpi.runtime.engine.hand_over import hand_over
from smpdc_mpi.runtime.engine.job_state import JobConfig, OperatorState, RollbackHistory
from smpdc_mpi.runtime.engine.lone_batches import LoneBatches
from smpdc_mpi.runtime.engine.parts import Parts
from smpdc_mpi.runtime.engine.restore import restore
from smpdc_mpi.runtime.engine.scheduler import Scheduler
from smpdc_mpi.runtime.engine.seal import Sealer
from smpdc_mpi.runtime.transport.messenger import EpochMessenger
from smpdc_mpi.store.dependencies import INPUTS, START, encode_start

if TYPE_CHECKING:
    from smpdc_mpi.runtime.columns.layers import RankTable
    from smpdc_mpi.runtime.engine.flow_states import FlowStates

type Handlers = dict[type, Callable[[int, Any], None]]
"""For each type of message, what takes its sender and the message."""


class Engine:
    """Receives, runs, seals, restores and hands over a rank's work. Its parts are private."""

    def __init__(
        self,
        config: JobConfig,
        operator: OperatorState,
        history: RollbackHistory,
        messenger: EpochMessenger,
        refence: Commit,
    ) -> None:
        self._config, self._operator, self._history = config, operator, history
        self._refence = refence
        self._parts = parts = Parts(config, history, messenger, refence)
        self._backpressure = Backpressure(config.options.tuning, messenger, parts)
        lone = LoneBatches(config.ports, messenger, parts)
        self._scheduler = scheduler = Scheduler(config, operator, parts, self._backpressure, lone)
        self.trace, self.specs = parts.trace, parts.codes.specs
        self.input_log = parts.logs[INPUTS]
        self.receive, self.answer, self.run_slice = lone.receive, lone.answer, scheduler.run_slice
        self.do_chores, self.finish_chores = scheduler.do_chores, scheduler.finish_chores
        self.report, self.counts = scheduler.report, parts.counts
        self.seal, self.new_pack = Sealer(config, operator, parts).seal, parts.pack_set.writer
        self.route, self.fire_idle_calls = parts.outbox.route, parts.idle_calls.fire
        self.seed_generators = parts.outbox.seed_generators
        self.retry_tasks = parts.tasks.retry
        self.add_packs = parts.pack_set.add
        self.end_epoch = parts.batches.end_epoch
        self.when_cut_is_known = parts.batches.when_cut_is_known
        self.rebind()

    def handlers(self) -> Handlers:
        parts = self._parts
        return {
            m.Ack: parts.batches.on_ack,
            m.Credit: self._backpressure.on_credit,
            m.WantTasks: parts.task_sharing.on_request,
            m.RetryTasks: lambda _, message: self.retry_tasks(message.retry),
            m.WantParts: parts.part_sharing.on_request,
            m.Stranded: parts.cpu_hold.on_stranded,
            m.Revoked: lambda _, revoked: self._revoke(revoked.rights),
        }

    def enter(self) -> None:
        """Make this the rank that user code runs on."""
        self._parts.codes.enter(self._parts.outbox, self._parts.outbox.routes)

    def restore(self) -> None:
        """Take over this rank's share of what the refence holds."""
        self.enter()
        restore(self._parts, self._refence, self._history.carried, self._config.ports.clock.now_s())

    def start(self) -> None:
        """Run the program's `start`, and log what it depended on. A script has none."""
        if self._config.program.loaded.is_script:
            return
        self._parts.logs[START].add(encode_start(call_start(self._config.program)))
        self._parts.counters.messages += 1

    def apply(self, committed: m.Committed) -> list[str]:
        """Let the effects of a commit start. Returns the requests whose receipts are now spent."""
        commit = committed.commit
        self.add_packs(committed.enclosed)
        self._parts.pack_set.sparse = set(committed.sparse_packs)
        self._scheduler.apply(commit)
        self._parts.tasks.committed()
        self._revoke(commit.revoked)
        return self._parts.effects.committed()

    def hand_over(self, commit: Commit) -> None:
        """Follow the leases of a commit that moves slots."""
        hand_over(self._parts, commit, self._config.ports.clock.now_s)

    def leave(self) -> None:
        """The states go at once, since a rollback is about to load them again."""
        self._parts.codes.leave()
        self._config.ports.script.kill()
        for table in self._parts.tables.values():
            table.drop(~0)
        self._history.carried = self._parts.tasks.carried()

    def rebind(self) -> None:
        """The CPUs of this rank have changed."""
        new = self._operator.bindings[self._parts.rank]
        cpus = new.observed and new.observed.cpus
        self.trace.note("seat", host=new.host, cpus=cpus, bound=new.bound, gen=new.generation)
        if self._parts.cpu_hold.rebind(new):
            self._parts.dispatcher.rewire()

    def _revoke(self, rights: list[tuple[str, str]]) -> None:
        for name, right in sorted(set(rights) - self._parts.permissions.revoked):
            self.trace.note("revoke", cls=name, right=right)
            self._parts.permissions.revoke(name, right)
            self._parts.dispatcher.rewire()

    def count_refused(self, message: m.Message, peer: int) -> None:
        self._parts.counters.refused += 1
        self.trace.pulse("refused", what=type(message).__name__, by=peer)

    @property
    def leases(self) -> Leases:
        return self._parts.leases

    @property
    def busy(self) -> bool:
        """Whether anything here will run without a further event."""
        return bool(self._parts.outbox.filled) or any(each.busy for each in self._parts.holders)

    @property
    def main_is_running(self) -> bool:
        return self._parts.script.busy

    @property
    def queue_limit_rows(self) -> int:
        return self._backpressure.most_rows

    @property
    def column_tables(self) -> "list[RankTable]":
        return [each.table for each in self._parts.columns]

    @property
    def all_acknowledged(self) -> bool:
        return not self._parts.batches.channels.unacknowledged

    @property
    def next_timer_s(self) -> float:
        """When the next timer is due, by the wall clock."""
        return self._parts.timers.next_due_s

    @property
    def next_look_in_s(self) -> float:
        """How long the rank may sleep."""
        timer_in_s = self.next_timer_s - self._config.ports.clock.wall_s()
        return min(timer_in_s, self._parts.task_sharing.next_look_in_s)

    @property
    def has_idle_calls(self) -> bool:
        return bool(self._parts.idle_calls.count)

    def idle_reply(self) -> m.IdleReply:
        held, channels = self._parts.held(), self._parts.batches.channels
        is_halted = bool(held.failed or held.paused)
        return m.IdleReply(channels.rows_sent, channels.rows_taken, is_halted, bool(held.timers))

    def one_flow_per_slot(self) -> Iterator[tuple[int, int, Address]]:
        """The class, slot and address of a flow in each of the program's slots that has any."""
        for cls, table in self._parts.tables.items():
            for slot in () if table.spec.built_in else table.occupied_slots():
                yield cls, slot, table.address_in(slot)

    def flow_states(self, barrier: Barrier) -> "FlowStates":
        """For the simulator: a reader of the states of this rank's flows."""
        from smpdc_mpi.runtime.engine.flow_states import FlowStates

        return FlowStates(self._parts, barrier)
