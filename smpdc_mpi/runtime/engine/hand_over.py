"""Hands slots and their waiting messages over to other ranks, and takes other slots in."""

from collections.abc import Callable

from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.records import Commit
from smpdc_mpi.core.slot_sets import members
from smpdc_mpi.runtime.buffers.holder import Departure
from smpdc_mpi.runtime.engine.parts import Parts
from smpdc_mpi.runtime.engine.restore import load_states
from smpdc_mpi.store.snapshot import Share


def hand_over(parts: Parts, commit: Commit, now_s: Callable[[], float]) -> None:
    """All ranks have been holding since before the commit's seals, so nothing has changed."""
    rank, old, new = parts.rank, parts.leases, Leases(commit)
    parts.leases = new
    parts.outbox.follow(new)
    gained = {cls: new.held(cls, rank) & ~old.held(cls, rank) for cls in parts.state_layers}
    lost = {cls: old.held(cls, rank) & ~new.held(cls, rank) for cls in parts.state_layers}
    if any(lost.values()):
        began_s = now_s()
        _give_up(parts, lost)
        parts.trace.note("M9", took_s=now_s() - began_s, slots=_count(lost))
    if any(gained.values()):
        began_s = now_s()
        packs = parts.pack_set
        load_states(parts, Share(packs.disk, commit, packs), gained)
        extents = [parts.state_layers[c].extent(n) for c in gained for n in members(gained[c])]
        parts.trace.note(
            "M7",
            took_s=now_s() - began_s,
            slots=_count(gained),
            flows=sum(flows for flows, _ in extents),
            bytes=sum(size_bytes for _, size_bytes in extents),
            sources=sorted({old.holder(c, n) for c in gained for n in members(gained[c])}),
            token=commit.number,
        )


def _count(slots: dict[int, int]) -> int:
    return sum(bits.bit_count() for bits in slots.values())


def _give_up(parts: Parts, lost: dict[int, int]) -> None:
    for holder in parts.holders:
        for some in holder.hand_over(Departure(lost)):
            parts.outbox.route(some)
    for cls, stored in parts.state_layers.items():
        stored.give_up(lost[cls])
    parts.outbox.flush()


def hand_over_drained(parts: Parts, drained: set[int]) -> None:
    """A drained rank passes all work that reaches it to the next rank. A move takes its slots."""
    following = *range(parts.rank + 1, parts.leases.ranks), *range(parts.rank)
    successor = next(rank for rank in following if rank not in drained)
    for holder in parts.holders:
        for some in holder.hand_over(Departure({}, is_drain=True)):
            parts.outbox.forward(successor, some)
