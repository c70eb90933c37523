"""Run all-to-all traffic on 4 to 1,024 simulated ranks, and write artifacts/scale.md.

    python experiments/scale.py

Each run is killed with rows in flight, resumed on more ranks, has slots moved, and is killed again
and resumed on fewer. It exits 1 if an answer is wrong or an invariant breaks.
"""

import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple
from unittest.mock import patch

import all_to_all
import click
from reports import ROOT, revision, table

from smpdc_mpi.core.records import Commit
from smpdc_mpi.program.loader import adopt
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.sim import faults
from smpdc_mpi.sim.job import Job
from smpdc_mpi.sim.simulation import Simulation
from smpdc_mpi.store.snapshot import Share, Snapshot

COMMIT_MESSAGES = ("SealRequest", "Sealed", "ManifestReady", "Committed")
_RANKS = (4, 16, 64, 256, 1024)
_COMMIT_INTERVAL_S = 0.002
# Long against a step, so that a large part of a round is in flight at a cut.
_NETWORK_S = 0.001
_SAMPLED_RANKS = 16


class Cost(NamedTuple):
    """What was written and sent between one commit and the next."""

    files: int
    written_bytes: int
    messages: int
    batches: int
    handled: int


class AllToAll(Simulation):
    """A run of `all_to_all.py` with scripted faults, which notes what each commit has cost."""

    def __init__(self, ranks: int, seed: int = 0) -> None:
        super().__init__(adopt(all_to_all), [ranks], ranks, seed, ())
        self.costs: list[tuple[Commit, Cost]] = []
        self.kills: list[Commit] = []
        """The commit that each kill has followed."""
        self.shares: list[Share] = []
        """What some ranks have read of a commit, to resume or to take slots over."""
        self._totals = Cost(0, 0, 0, 0, 0)
        self._has_moved = False
        self.cluster.conditions.network_s = _NETWORK_S
        self.cluster.checkers.on_commit.append(self._on_commit)

    def options(self) -> Options:
        return Options(commit_interval_s=_COMMIT_INTERVAL_S)

    def _on_commit(self, commit: Commit) -> None:
        volume, sent = self.cluster.volume, self.cluster.checkers.messages
        messages = sum(sent[kind] for kind in COMMIT_MESSAGES)
        before, self._totals = (
            self._totals,
            Cost(
                volume.files_created,
                volume.written_bytes,
                messages,
                sent["Batch"],
                commit.life.handled,
            ),
        )
        if commit.is_refence or commit.state != "open":
            return
        cost = Cost(*(now - then for now, then in zip(self._totals, before, strict=True)))
        if commit.ranks == self._ranks:
            self.costs.append((commit, cost))
        is_in_second_round = commit.life.results == self._ranks
        if not self.kills:
            if commit.gauges.in_flight > self._ranks or is_in_second_round:
                self._kill_after(commit)
        elif not self._has_moved:
            self._has_moved = True
            faults.move(self, self.jobs[0])
        elif len(self.kills) == 1 and commit.moved and is_in_second_round:
            self._kill_after(commit)

    def _kill_after(self, commit: Commit) -> None:
        self.kills.append(commit)
        self.cluster.scheduler.after(0.0, lambda: self.remove(self.jobs[0]))

    def start(self, ranks: int | None = None, options: Options | None = None) -> Job:
        """Only the second job has a rank for each node."""
        return super().start(self._ranks - (len(self.kills) != 1) * (1 + self._ranks // 40))

    def _is_sampled(self) -> bool:
        processes = self.jobs[-1].processes if self.jobs else []
        sampled = processes[:: len(processes) // _SAMPLED_RANKS + 1]
        return any(each.thread is self.cluster.scheduler.current for each in sampled)

    def checked(self) -> "AllToAll":
        read = Share.__init__

        def read_and_keep(share: Share, *arguments: Any) -> None:
            read(share, *arguments)
            if self._is_sampled():
                self.shares.append(share)

        with patch.object(Share, "__init__", read_and_keep):
            run = self.run()
        all_to_all.check(run, self._ranks)
        assert len(self.kills) == 2
        assert any(commit.moves_slots for commit, _ in self.costs)
        return self

    def quiet_cost(self) -> Cost:
        """The median commit in which ranks have changed a little, and sent nothing."""
        quiet = [
            cost for _, cost in self.costs if not cost.batches and cost.handled > self._ranks // 2
        ]
        return Cost(*map(median_low, zip(*quiet, strict=True)))


def held_bytes(share: Share) -> int:
    """The size of all the records that a share holds."""
    seen, total, ahead = set[int](), 0, [share.commit, share.packs, vars(share.manifests)]
    while ahead:
        if id(each := ahead.pop()) not in seen and each is not share.pack_reader:
            seen.add(id(each))
            total += sys.getsizeof(each)
            if fields := getattr(each, "__struct_fields__", ()):
                ahead += [getattr(each, name) for name in fields]
            elif type(each) is dict:
                ahead += [*each, *each.values()]
            elif type(each) in (list, tuple):
                ahead += each
    return total


def measure(ranks: int) -> dict[str, int]:
    gc.disable()  # It would take most of the time.
    trial = AllToAll(ranks).checked()
    quiet = trial.quiet_cost()
    busiest, busy = max(trial.costs, key=lambda each: each[0].gauges.in_flight)
    whole = [share for share in trial.shares if isinstance(share, Snapshot)]
    parts = [share for share in trial.shares if share not in whole]
    return {
        "Ranks": ranks,
        "Masters": busiest.masters,
        "Commits": len(trial.costs),
        "Small changes: files": quiet.files,
        "Small changes: kB": quiet.written_bytes // 1000,
        "Small changes: messages": quiet.messages,
        "Busiest cut: rows in flight": busiest.gauges.in_flight,
        "Busiest cut: files": busy.files,
        "Busiest cut: kB": busy.written_bytes // 1000,
        "Rows in flight at the first kill": trial.kills[0].gauges.in_flight,
        "Records held by a resuming rank, kB": max(map(held_bytes, parts)) // 1000,
        "By the first rank, as it checks the run, kB": max(map(held_bytes, whole)) // 1000,
    }


def report(columns: list[dict[str, int]]) -> str:
    heads, *rows = ([name, *(each[name] for each in columns)] for name in columns[0])
    return f"""# A commit, from {heads[1]} to {heads[-1]:,} ranks

Written by `python experiments/scale.py` at revision {revision()}, on the simulator.

Each rank has one flow, which sends to every other twice. In between, each changes only itself.
Every run begins on a few ranks less, is killed, resumes on the number given, has a move, is killed
again and ends on fewer. All gave the right answer. The commits are those of the second job.

{table(heads, rows)}

The files and bytes are all that the job wrote from one commit to the next. The messages are
{", ".join(COMMIT_MESSAGES)}. The records are the commit, and all that a
rank has decoded of its manifests: the most among {_SAMPLED_RANKS} ranks, in any recovery or move.
"""


@click.command(help=__doc__)
@click.option("--most-ranks", type=click.IntRange(min=4), default=1024, show_default=True)
@click.option("--out", type=Path, default=ROOT / "artifacts" / "scale.md")
def main(most_ranks: int, out: Path) -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        columns = list(pool.map(measure, [ranks for ranks in _RANKS if ranks <= most_ranks]))
    out.write_text(report(columns))
    click.echo(f"The report is {out}.")


if __name__ == "__main__":
    main()
