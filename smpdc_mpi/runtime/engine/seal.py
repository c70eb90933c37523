"""Seals a rank: turns all that it holds, between two handlers, into one pack and one record."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from smpdc_mpi.core.counts import grouped
from smpdc_mpi.core.records import (
    Block,
    CommitDecision,
    Epoch,
    Layer,
    Pack,
    Pending,
    RowBlock,
    Seal,
)
from smpdc_mpi.flows.errors import BadValue, Halt
from smpdc_mpi.runtime.actors.undo import Rollback
from smpdc_mpi.runtime.engine.job_state import JobConfig, OperatorState
from smpdc_mpi.runtime.engine.parts import Parts
from smpdc_mpi.store import compaction
from smpdc_mpi.store.compaction import Live
from smpdc_mpi.store.pack_writer import PackWriter


class UnwrittenSeal(NamedTuple):
    """A seal and its new packs, of which it has none if nothing has changed."""

    seal: Seal
    new_packs: list[PackWriter]
    live_blob_bytes: dict[str, int]
    older_packs: dict[str, Pack]
    unacknowledged: dict[int, list[RowBlock]]
    """For each receiver, the batches that it may lack."""
    cost_s: float = 0.0


class Sealer:
    """Makes one rank's seals."""

    def __init__(self, config: JobConfig, operator: OperatorState, parts: Parts) -> None:
        self._config, self._operator, self._parts = config, operator, parts
        self._pending: tuple[bytes, Block] | None = None

    def seal(self, epoch: Epoch, decision: CommitDecision | None) -> UnwrittenSeal:
        parts, began_s = self._parts, self._config.ports.clock.cpu_s()
        if fault := self._config.program.constants.fault():
            raise Halt(
                f"{fault}\nCorrect it, and run with --accept-changes: the last commit stands."
            )
        if parts.outbox.stray_send:
            raise Halt(parts.outbox.stray_send)
        for columns in parts.columns:
            columns.pause()
        parts.counters.moves += len(decision.moves) if decision else 0
        births_s = sum(table.take_births_s() for table in parts.tables.values())
        parts.outbox.flush()
        parts.trace.flush()
        if parts.recorder:
            parts.recorder.flush()
        gathered = self._gather(epoch, decision)
        cost_s = self._config.ports.clock.cpu_s() - began_s
        parts.load_sampler.sealing_s += cost_s
        cost_s -= min(births_s, cost_s)
        return gathered._replace(cost_s=cost_s)

    def _gather(self, epoch: Epoch, decision: CommitDecision | None) -> UnwrittenSeal:
        parts, pool, fan_in = self._parts, self._parts.pool, self._config.options.tuning.fan_in
        held = [holder.seal() for holder in parts.holders]
        for cls, stored in parts.state_layers.items():
            stored.begin_seal(parts.leases.held(cls, parts.rank))
        live = self._live()
        pool.begin_seal(old := parts.old_packs.begin_seal(live))
        victims = compaction.victims(parts.pack_set.packs, live, fan_in, pool.budget_bytes, old)
        victims |= live.keys() & parts.pack_set.sparse

        writer, channels = parts.pack_set.writer(), parts.batches.channels
        pending = Pending(
            [pool.seal(buffer, writer, victims) for each in held for buffer in each.buffers]
        )
        unacknowledged = {
            peer: [pool.seal(buffer, writer, victims) for buffer in buffers]
            for peer, buffers in channels.kept().items()
        }
        layers = self._layers(writer, victims)
        pool.blobs.compact(victims, parts.old_packs.with_blobs(), pool.budget_bytes // 4)
        logs = {name: log_writer.seal(writer, victims) for name, log_writer in parts.logs.items()}
        block = self._block_of(pending, writer)
        parts.old_packs.end_seal(writer.id, live := self._live())
        named = {*live, *([block.pack] if block else [])}
        counters, gauges = parts.counts()
        seal = Seal(
            rank=parts.rank,
            incarnation=parts.incarnation,
            epoch=epoch,
            token=parts.leases.newest,
            layers=layers,
            logs=logs,
            pending=block,
            work=counters,
            gauges=gauges,
            error_groups=grouped(group for each in held for group in each.error_groups),
            seat=self._operator.bindings[parts.rank],
            decision=decision,
            running=parts.tasks.report(self._config.ports.clock.now_s()),
        )
        older_packs = parts.pack_set.end_epoch(epoch, named)
        new_packs = [each for each in (*pool.blobs.take_writers(), writer) if each.size_bytes]
        live_blob_bytes = dict(pool.blobs.live_bytes)
        return UnwrittenSeal(seal, new_packs, live_blob_bytes, older_packs, unacknowledged)

    def _live(self) -> dict[str, Live]:
        parts, live = self._parts, defaultdict[str, Live](Live)
        parts.pool.count_live(live)
        for stored in parts.state_layers.values():
            stored.count_live(live)
        for log_writer in parts.logs.values():
            log_writer.count_live(live)
        return live

    def _layers(self, writer: PackWriter, victims: set[str]) -> list[Layer]:
        layers = []
        for cls, stored in self._parts.state_layers.items():
            try:
                layers += stored.seal(writer, victims)
            except BadValue as error:
                raise Rollback(cls, str(error)) from None
        return layers

    def _block_of(self, pending: Pending, writer: PackWriter) -> Block | None:
        data = msgspec.msgpack.encode(pending)
        if not pending.waiting:
            self._pending = None
        elif writer.size_bytes or not self._pending or self._pending[0] != data:
            self._pending = data, writer.add(data)
        return self._pending and self._pending[1]
