"""Builds the parts of an engine, and counts what they hold. Only this package sees them."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from msgspec import structs

from smpdc_mpi.core.counts import Counters, Gauges
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.messages import CommitRequest
from smpdc_mpi.core.records import Commit
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.rows import Row, each, weight_bytes
from smpdc_mpi.program.handler_codes import HandlerCodes
from smpdc_mpi.program.user_errors import ErrorGroups
from smpdc_mpi.runtime.actors.answers import Answers
from smpdc_mpi.runtime.actors.cpu_hold import CpuHold
from smpdc_mpi.runtime.actors.dispatch import Dispatcher
from smpdc_mpi.runtime.actors.guarded_dispatch import GuardedDispatcher
from smpdc_mpi.runtime.actors.handlers import handlers_of
from smpdc_mpi.runtime.actors.load_sampler import LoadSampler
from smpdc_mpi.runtime.actors.mailboxes import Mailboxes
from smpdc_mpi.runtime.actors.permissions import Permissions
from smpdc_mpi.runtime.actors.state_layers import StateLayers, StoredTable
from smpdc_mpi.runtime.actors.table import tables_of
from smpdc_mpi.runtime.actors.undo import HandlerUndo
from smpdc_mpi.runtime.buffers.dead_letters import DeadLetters
from smpdc_mpi.runtime.buffers.holder import RowHolder
from smpdc_mpi.runtime.buffers.log_writer import LogWriter, Recorder
from smpdc_mpi.runtime.buffers.old_packs import OldPacks
from smpdc_mpi.runtime.buffers.pack_set import PackSet
from smpdc_mpi.runtime.buffers.pool import BufferPool, RowBuffer
from smpdc_mpi.runtime.buffers.queue import MessageQueue, RowQueue
from smpdc_mpi.runtime.buffers.trace import Trace
from smpdc_mpi.runtime.engine.job_state import JobConfig, RollbackHistory
from smpdc_mpi.runtime.script.holder import ScriptHolder
from smpdc_mpi.runtime.transport.batches import BatchExchange
from smpdc_mpi.runtime.transport.messenger import EpochMessenger
from smpdc_mpi.runtime.transport.outbox import Outbox, Sink
from smpdc_mpi.runtime.work.callbacks import Callbacks
from smpdc_mpi.runtime.work.effects import Effects
from smpdc_mpi.runtime.work.part_feeder import PartFeeder
from smpdc_mpi.runtime.work.part_sharing import PartSharing
from smpdc_mpi.runtime.work.source_queue import SourceQueue
from smpdc_mpi.runtime.work.task_retries import TaskOutcomes
from smpdc_mpi.runtime.work.task_sharing import TaskSharing
from smpdc_mpi.runtime.work.tasks import TaskRunner
from smpdc_mpi.runtime.work.timers import Timers
from smpdc_mpi.runtime.work.when_idle import IdleCalls
from smpdc_mpi.store import script_record
from smpdc_mpi.store.dependencies import INPUTS, START
from smpdc_mpi.store.logs import RECORD, RESULTS
from smpdc_mpi.store.trace import EVENTS, PULSE

if TYPE_CHECKING:
    from smpdc_mpi.columns.declaration import ColumnSpec
    from smpdc_mpi.runtime.columns.queue import ColumnQueue

_TRACE_BYTES = 256 << 10
_LEAST_TRACE_BYTES = 16 << 10


class Parts:
    """Everything that holds or does one rank's work in one incarnation."""

    def __init__(
        self,
        config: JobConfig,
        history: RollbackHistory,
        messenger: EpochMessenger,
        refence: Commit,
    ) -> None:
        ports, options, program = config.ports, config.options, config.program
        identity = refence.origin
        assert identity is not None
        self.rank, self.incarnation = messenger.rank, refence.incarnation
        self.leases = Leases(refence)
        self.counters = counters = Counters()
        self.local_rows = 0
        """How many this rank has sent to itself."""
        self.codes = codes = HandlerCodes(program.loaded, identity)
        errors = ErrorGroups()

        self.pack_set = PackSet(ports.disk, self.incarnation, self.rank)
        self.pool = pool = BufferPool(
            self.pack_set, options.memory_bytes, options.tuning.blob_bytes
        )
        trace_bytes = max(_TRACE_BYTES // messenger.size, _LEAST_TRACE_BYTES)
        self.logs = {log: LogWriter(pool) for log in (RESULTS, RECORD, INPUTS, START)}
        if has_script := program.loaded.is_script and self.rank == 0:
            self.logs |= {log: LogWriter(pool) for log in script_record.LOGS}
        self.logs |= {log: LogWriter(pool, trace_bytes) for log in (PULSE, EVENTS)}
        self.trace = trace = Trace(self.logs, ports.clock.wall_s)
        self.recorder = Recorder(self.logs[RECORD]) if options.record else None
        self.queue, task_queue, dead_letters = MessageQueue(pool), RowQueue(pool), DeadLetters(pool)

        def request_commit() -> None:
            messenger.send(0, CommitRequest())

        self.effects = Effects(pool, identity.run, request_commit)
        self.old_packs = OldPacks(pool, ports.clock.wall_s, request_commit)

        self.batches = batches = BatchExchange(messenger, pool, options.tuning.window_batches)
        sinks: list[Sink] = [partial(batches.send, peer) for peer in range(messenger.size)]
        sinks[self.rank] = self._queue_local
        sinks += [self._log_results, task_queue.append, self.effects.add, self._set_timers]
        self.outbox = outbox = Outbox(
            self.rank,
            codes,
            self.leases,
            pool,
            program,
            identity,
            ports.clock.wall_s,
            sinks,
            batches.send_rows,
        )

        callbacks = Callbacks(codes, outbox, dead_letters, counters)
        self.timers = Timers(pool, outbox, options.tuning.fan_in)
        self.idle_calls = IdleCalls(pool, outbox)
        self.sources = SourceQueue(partial(PartFeeder, pool, outbox, dead_letters, counters))
        outcomes = TaskOutcomes(outbox, self.effects, dead_letters, counters, refence)
        self.tasks = TaskRunner(ports.tasks, refence, pool, task_queue, self.effects, outcomes)
        self.task_sharing = TaskSharing(messenger, outbox, self.tasks, self.effects.ready)
        self.part_sharing = PartSharing(messenger, outbox, self.sources)
        port = ports.script if has_script else None
        self.script = ScriptHolder(
            port, messenger.size, outbox, self.logs, dead_letters, counters, ports.log
        )

        tables = tables_of(codes, identity.schema)
        self.state_layers: dict[int, StoredTable] = {
            cls: StateLayers(table, pool.blobs) for cls, table in tables.items()
        }
        self.handlers = handlers = handlers_of(codes, tables)
        self.mailboxes = Mailboxes(handlers, pool, trace)
        self.cpu_hold = CpuHold(tables, pool, self.queue, self.mailboxes, trace)
        self.permissions = Permissions(codes, ports.clock.running_s)
        for name, right in () if refence.starts_afresh else refence.revoked:
            self.permissions.revoke(name, right)
        rollbacks = history.rollbacks.counts
        undo = HandlerUndo(outbox, errors, self.permissions, rollbacks, history.suspects)
        record = self.recorder.add if self.recorder else None
        answers = Answers(codes, pool, outbox, dead_letters)
        self.columns = [
            self._add_columns(cls, answers) for cls, spec in codes.specs.items() if spec.is_columns
        ]
        to_columns = {code: each.add for each in self.columns for code in each.handlers}
        self.tables = {cls: stored.table for cls, stored in self.state_layers.items()}
        self.load_sampler = LoadSampler(self.state_layers, handlers, trace, ports.clock.now_s())
        self.guarded = GuardedDispatcher(handlers, self.mailboxes, undo, answers, counters, record)
        others: dict[int, Callable[[Row], None]] = {
            rows.CALL: callbacks.call,
            rows.SENT: callbacks.send_by_name,
            rows.TIMER: self.timers.add,
            rows.IDLE: self.idle_calls.add,
            rows.PART: self.sources.add,
            rows.TASK: self._take_shared,
            rows.EFFECT: self._take_shared,
            rows.SHARED_BY: self.task_sharing.on_shared,
            rows.TO_SCRIPT: self.script.add,
        }
        self.dispatcher = Dispatcher(
            self.queue, handlers, others, to_columns, self.guarded, self.cpu_hold, answers, counters
        )

        # Seals and moves keep this order: up to the queue, each has newer messages of a flow.
        self.holders: tuple[RowHolder, ...] = (
            *(self.mailboxes, self.cpu_hold, *self.columns, self.queue, dead_letters, answers),
            *(self.tasks, self.effects, self.sources, self.timers, self.idle_calls, self.script),
        )

    def _add_columns(self, cls: int, answers: Answers) -> "ColumnQueue":
        # Not at the top: a rank without columns does without NumPy.
        from smpdc_mpi.runtime.columns.layers import ColumnLayers, RankTable
        from smpdc_mpi.runtime.columns.queue import ColumnQueue
        from smpdc_mpi.runtime.columns.runner import BatchRunner

        codes, pool, counters = self.codes, self.pool, self.counters
        spec = cast("ColumnSpec", codes.specs[cls])
        table = RankTable(cls, spec, self.leases.held(cls, self.rank), codes.slot_count)
        self.state_layers[cls] = ColumnLayers(table, codes.schema.classes[cls], pool)
        record = self.recorder.add if self.recorder else None
        runner = BatchRunner(table, pool, self.outbox, self.permissions, counters, record)
        return ColumnQueue(table, codes.codes[cls], runner, pool, self.queue, answers)

    def _take_shared(self, row: Row) -> None:
        """A task or effect that another rank has passed on."""
        self.outbox.post(*row, weight_bytes(row[2]))

    def _queue_local(self, buffer: RowBuffer) -> None:
        self.local_rows += buffer.count
        self.queue.append(buffer)

    def _set_timers(self, buffer: RowBuffer) -> None:
        """They skip the queue, where one could wait while a later one fires."""
        self.local_rows += buffer.count
        for row in each(self.pool.take(buffer)):
            self.timers.add(row)

    def _log_results(self, buffer: RowBuffer) -> None:
        data = bytes(self.pool.data(buffer))
        self.pool.release(buffer)
        self.counters.results += buffer.count
        self.logs[RESULTS].add(data)

    def held(self) -> Gauges:
        """The rows that wait here. Right only while the outbox is flushed."""
        gauges = Gauges()
        for holder in self.holders:
            holder.count_into(gauges)
        return gauges

    def counts(self) -> tuple[Counters, Gauges]:
        """What this rank has done, and all that it holds."""
        self.counters.messages += self.outbox.combined
        self.outbox.combined = 0
        done, gauges, channels = self.counters, self.held(), self.batches.channels
        gauges.flows = sum(len(table) for table in self.tables.values() if not table.spec.built_in)
        gauges.in_flight = channels.rows_sent - channels.rows_taken
        counters = structs.replace(
            done,
            sent=channels.rows_sent + self.local_rows,
            received=channels.rows_taken + self.local_rows,
            started=done.handled + gauges.failed + bool(self.tasks.running),
            unrecorded=0 if self.recorder else done.messages,
        )
        return counters, gauges
