"""Taking over slots and what waits for them: from a refence, or from a rank that gives them up.

Both end in the same way. Every waiting row is routed again by the new leases, in its old order,
and no handler runs anywhere until all of them have arrived.
"""

from smpdc_mpi.core.leases import Leases, members
from smpdc_mpi.core.records import Commit
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.rows import Rows, each
from smpdc_mpi.runtime.engine import Engine
from smpdc_mpi.runtime.tasks import Salvage
from smpdc_mpi.store.snapshot import Snapshot


def recover(engine: Engine, refence: Commit, salvage: Salvage, now_s: float) -> None:
    rank, ranks = engine.link.rank, engine.link.size
    if not refence.starts_afresh:
        snapshot = Snapshot(engine.depot.shelf.disk, refence, engine.depot.shelf)
        snapshot.verify(rank, ranks)
        _load(engine, snapshot, {cls: engine.leases.held(cls, rank) for cls in engine.archives})
        for seal in snapshot.seals[rank::ranks]:
            for name, blocks in seal.logs.items():
                engine.journals[name].blocks += blocks
            for some in snapshot.lane(seal.rank):
                engine.outbox.route(_unsalvaged(engine, some, salvage, now_s))
    engine.tasks.forget_the_rest()
    engine.outbox.flush()


def _load(engine: Engine, snapshot: Snapshot, slots: dict[int, int]) -> None:
    layers = [layer for seal in snapshot.seals for layer in seal.layers]
    for cls, archive in engine.archives.items():
        archive.load(snapshot.shelf, layers, slots[cls])


def _unsalvaged(engine: Engine, some: Rows, salvage: Salvage, now_s: float) -> Rows:
    if not (salvage.running or salvage.finished):
        return some
    return [
        cell
        for row in each(some)
        if not (row[0] in (rows.TASK, rows.EFFECT) and engine.tasks.claim(row, salvage, now_s))
        for cell in row
    ]


def follow_moves(engine: Engine, commit: Commit) -> None:
    """All ranks have been holding since before the commit's seals, so nothing has changed."""
    rank, old, new = engine.link.rank, engine.leases, Leases(commit)
    engine.leases = new
    engine.outbox.follow(new)
    gained = {cls: new.held(cls, rank) & ~old.held(cls, rank) for cls in engine.archives}
    lost = {cls: old.held(cls, rank) & ~new.held(cls, rank) for cls in engine.archives}
    if any(gained.values()):
        _load(engine, Snapshot(engine.depot.shelf.disk, commit, engine.depot.shelf), gained)
    if any(lost.values()):
        leaving = {
            archive.table.slots[number]
            for cls, archive in engine.archives.items()
            for number in members(lost[cls])
        }
        for some in engine.mailroom.hand_over(leaving):
            engine.outbox.route(some)
        for some in engine.queue.drain():
            engine.outbox.route(some)
        for cls, archive in engine.archives.items():
            archive.give_up(lost[cls])
        engine.outbox.flush()
