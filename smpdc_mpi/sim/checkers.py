"""Checks the invariants from outside the runtime: at the volume, the network and the tasks.

Only a program can tell if its messages came once and in order. `sim/workload.py` checks that.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter

from smpdc_mpi.core import messages
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.records import Commit, RunIdentity
from smpdc_mpi.core.slot_sets import from_mask
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.errors import Damaged
from smpdc_mpi.sim.volume import Volume
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.numbered_files import NumberedFiles
from smpdc_mpi.store.snapshot import Snapshot
from smpdc_mpi.store.states import read_index


class Violation(BaseException):
    """An invariant is broken. It is no `Exception`, so that nothing in the runtime handles it."""

    def __init__(self, invariant: str, how: str) -> None:
        super().__init__(f"{invariant}: {how}")
        self.invariant = invariant


def _has_work(some: rows.Rows) -> bool:
    return any(code != rows.NOTE for code in some[:: rows.CELLS])


class Checkers:
    """Records every commit that is linked, and raises `Violation` when an invariant breaks."""

    def __init__(self, volume: Volume) -> None:
        self.history: list[Commit] = []
        self.messages = Counter[str]()
        """How many messages of each kind have crossed the network."""
        self.pending_effects: set[object] = set()
        """The keys of the effects that the newest commit holds."""
        self.confirmed_moves = defaultdict[str, dict[tuple[int, int], int]](dict)
        """For each job, class and slot: the rank on which `smpdc move` was told that it is."""
        self.vacated = defaultdict[str, set[int]](set)
        """For each job, the ranks that it has been asked to drain, or that have lost their CPU."""
        self.on_commit: list[Callable[[Commit], object]] = []
        self._volume = volume
        self._named: list[set[str]] = []
        self._recorded_effects: dict[object, int] = {}
        self._relied_on = 0
        self._has_blobs = False
        volume.on_link, volume.on_unlink = self._on_link, self._on_unlink

    def _on_link(self, name: str) -> None:
        if not name.startswith("ledger/"):
            return
        try:
            commit = Ledger(self._volume).read(int(name[7:19]))
            self._check_history(commit)
            snapshot = Snapshot(self._volume, commit)
            self._check_blobs(snapshot)
        except Damaged as damage:
            raise Violation("nothing named is missing", str(damage)) from None
        named = set(snapshot.files)
        for each_name in sorted(named):
            if not self._volume.is_durable(each_name):
                raise Violation(
                    "nothing named is missing", f"{name} names {each_name}, not durable"
                )
        if any(each.index.pack not in snapshot.packs for each in snapshot.layers()):
            raise Violation(
                "nothing named is missing", f"{name} has states in a pack that it lacks"
            )
        if not self._volume.open(name).synced:
            raise Violation("nothing named is missing", f"{name} was linked before it was synced")
        if not commit.is_refence:
            self._check_writers(commit, snapshot)
            self._check_cut(commit, snapshot)
            self._note_effects(commit, snapshot)
        self._check_confirmed_moves(commit)
        self.history.append(commit)
        self._named.append(named)
        for listener in self.on_commit:
            listener(commit)

    def _check_blobs(self, snapshot: Snapshot) -> None:
        """Raises Damaged if a recipe names a blob that is in none of the commit's packs."""
        self._has_blobs |= any(pack.blobs for pack in snapshot.packs.values())
        if not self._has_blobs:
            return
        reader, manifests = snapshot.pack_reader, snapshot.manifests
        commit = snapshot.commit
        origin = commit.origin or self.history[commit.refence - 1].origin
        classes = origin.schema.classes if origin and not commit.starts_afresh else []
        flows = {cls for cls, schema in enumerate(classes) if schema.columns is None}
        layers = (it for it in snapshot.layers() if it.cls in flows)
        blocks = [block for it in layers for _, block in read_index(reader, it)]
        for rank in manifests.ranks:
            blocks += [it.block for it in (*snapshot.waiting(rank), *manifests.in_flight_to(rank))]
        for block in (block for block in blocks if block.joined_bytes):
            reader.blobs.find(reader, block, reader.read_recipe(block))

    def _check_history(self, commit: Commit) -> None:
        last = self.history[-1] if self.history else None
        if (commit.number, commit.previous) != ((last.number + 1, last.hash) if last else (1, "")):
            raise Violation(
                "one history", f"commit {commit.number} was linked after {len(self.history)}"
            )
        if last and commit.is_refence and commit.job != last.job:
            if self._comes_back(commit):
                raise Violation("one writer", f"a fenced job came back with commit {commit.number}")
        elif last and not commit.is_refence and commit.incarnation != last.incarnation:
            raise Violation("one writer", f"commit {commit.number} is from a fenced incarnation")
        elif last and commit.starts_afresh:
            raise Violation("exactly once", f"rollback {commit.number} goes back to before `start`")

    def _comes_back(self, refence: Commit) -> bool:
        """Whether the refence's job has held the run before.

        A starting job that stalls until a purge has taken its first refence cannot learn that the
        link won. It has run nothing, so it may take the run over like any job that starts late.
        """
        earlier = [each for each in self.history if each.job == refence.job]
        if refence.job_token == refence.number and all(each.is_refence for each in earlier):
            kept = NumberedFiles(self._volume, "ledger").numbers()
            return any(each.number in kept for each in earlier)
        return bool(earlier)

    @property
    def takeovers(self) -> dict[str, Commit]:
        """For each job, the refence with which it took the run over."""
        return {job: next(commits) for job, commits in groupby(self.history, attrgetter("job"))}

    def move_was_confirmed(self, job: str, cls: int, slot: int, rank: int) -> None:
        self.confirmed_moves[job][cls, slot] = rank
        self._check_confirmed_moves(next(c for c in reversed(self.history) if c.job == job))

    def _check_confirmed_moves(self, commit: Commit) -> None:
        leases = Leases(commit)
        for (cls, slot), rank in self.confirmed_moves[commit.job].items():
            holder = leases.holder(cls, slot)
            if holder != rank and rank not in self.vacated[commit.job]:
                raise Violation(
                    "a move holds",
                    f"slot {slot} of class {cls} was confirmed on rank {rank}, "
                    f"and commit {commit.number} has it on rank {holder}",
                )

    def _check_writers(self, commit: Commit, snapshot: Snapshot) -> None:
        leases = Leases(self.history[-1])
        for seal in snapshot.seals:
            if (seal.incarnation, seal.epoch) != (commit.incarnation, commit.epoch):
                raise Violation(
                    "one writer", f"commit {commit.number} holds a seal of another epoch"
                )
            for layer in seal.layers:
                if from_mask(layer.slots) & ~leases.held(layer.cls, seal.rank):
                    raise Violation(
                        "one writer", f"rank {seal.rank} wrote a slot without its lease"
                    )

    def _check_cut(self, commit: Commit, snapshot: Snapshot) -> None:
        """The rows that were sent and not taken in are those that the commit has in flight."""
        ranks = snapshot.manifests.ranks
        batches = (batch for rank in ranks for batch in snapshot.manifests.in_flight_to(rank))
        stored = sum(rows.count_of(snapshot.read_rows(batch)) for batch in batches)
        if stored != (counted := sum(seal.gauges.in_flight for seal in snapshot.seals)):
            raise Violation(
                "exactly once",
                f"commit {commit.number} stores {stored} rows in flight, and its ranks have sent "
                f"{counted} more than they have taken in",
            )
        if commit.state == "finished" and any(map(_has_work, snapshot.lanes())):
            raise Violation("exactly once", f"commit {commit.number} is finished with rows waiting")

    def _note_effects(self, commit: Commit, snapshot: Snapshot) -> None:
        self.pending_effects = set()
        for seal in snapshot.seals:
            for some in snapshot.lane(seal.rank) if seal.gauges.effects else ():
                for code, key, _ in rows.each(some) if rows.EFFECT in some[:: rows.CELLS] else ():
                    if code == rows.EFFECT:
                        self.pending_effects.add(key)
                        self._recorded_effects.setdefault((self.run_of(commit), key), commit.number)

    def run_of(self, commit: Commit) -> str:
        """The run that a commit's job works on."""
        origin = commit.origin or self.history[commit.refence - 1].origin
        assert origin is not None
        return origin.run

    @property
    def owner(self) -> RunIdentity | None:
        """The run that the directory holds: the last one whose `start` has been committed."""
        history = self.history
        return history[history[-1].owner - 1].origin if history and history[-1].owner else None

    def _on_unlink(self, name: str) -> None:
        if not self.history:
            return
        if name.startswith("objects/"):
            durable = self._newest_durable()
            if any(name in named for named in self._named[max(durable - 1, 0) :]):
                raise Violation(
                    "nothing named is missing", f"{name} was deleted while the head names it"
                )
        elif name.startswith("ledger/") and name.endswith(".json"):
            commit = self.history[int(name[7:19]) - 1]
            head = self.history[-1]
            if commit.is_refence or commit.number >= head.floor or commit.number == head.owner:
                raise Violation("nothing named is missing", f"{name} was deleted")

    def _newest_durable(self) -> int:
        number = len(self.history)
        while number and not self._volume.is_durable(f"ledger/{number:012}.json"):
            number -= 1
        return number

    def _rely_on(self, number: int, what: str) -> None:
        if number > self._relied_on:
            if number > self._newest_durable():
                raise Violation("nothing early", f"{what} before commit {number} was durable")
            self._relied_on = number

    def on_message(self, message: messages.Message) -> None:
        self.messages[type(message).__name__] += 1
        if type(message) is messages.Committed:
            self._rely_on(message.commit.number, "a rank was told")

    def task_starts(self, row: rows.Row, refence: Commit) -> None:
        if row[0] == rows.EFFECT:
            effect = self.run_of(refence), row[1]
            number = self._recorded_effects.get(effect, len(self.history) + 1)
            self._rely_on(number, "an effect started")

    def power_was_cut(self) -> None:
        kept = self._newest_durable()
        if kept < self._relied_on:
            raise Violation("one history", f"commit {self._relied_on} was acted on, and then lost")
        del self.history[kept:], self._named[kept:]
        self._recorded_effects = {
            key: number for key, number in self._recorded_effects.items() if number <= kept
        }
