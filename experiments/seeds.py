"""Run the simulator's campaign, and write artifacts/simulator.md.

    uv run python experiments/seeds.py --seeds 20000 --jobs 2

It exits 1 if any seed breaks an invariant.
"""

import gc
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import click
from reports import ROOT, revision, table

from smpdc_mpi.sim import lifecycle, occurrences
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.faults import FAULTS
from smpdc_mpi.sim.trial import Trial

WORKERS_PER_MASTER = 63
FULL_COLLECTION_EVERY = 307


@dataclass
class Outcome:
    """What one seed has counted, and the violation that it found, if any."""

    counts: Counter[str]
    violation: str | None


def outcome_of(trial: Trial) -> Outcome:
    began_s, violation = time.process_time(), None
    try:
        trial.run()
    except Violation as error:
        violation = f"{str(error).splitlines()[0]}. {error.__notes__[0]}"
    history = trial.cluster.checkers.history
    refences = [commit for commit in history if commit.is_refence]
    counts = trial.happened + Counter(
        {f"scenario {name}": int(bool(value)) for name, value in asdict(trial.scenario).items()},
        commits=len(history) - len(refences),
        refences=len(refences),
        rollbacks=len(refences) - len({refence.job for refence in refences}),
        cpu_ms=round(1000 * (time.process_time() - began_s)),
    )
    return Outcome(counts, violation)


def small(seed: int) -> Outcome:
    """A trial is cyclic garbage, and young. Old objects are mostly the copies of the program that
    trials share, which come to over a gigabyte, and are not worth going through often."""
    outcome = outcome_of(Trial(seed))
    gc.collect(0 if seed % FULL_COLLECTION_EVERY else 2)
    return outcome


def large(seed: int, ranks: int) -> Outcome:
    return outcome_of(Trial(seed, ranks=ranks, workers_per_master=WORKERS_PER_MASTER))


def report(groups: dict[str, list[Outcome]], command: str) -> str:
    totals = [sum((each.counts for each in group), Counter[str]()) for group in groups.values()]
    violations = [[each.violation for each in group if each.violation] for group in groups.values()]

    def counted(head: str, names: Iterable[str], prefix: str = "") -> str:
        rows = ([name.removeprefix(prefix), *(total[name] for total in totals)] for name in names)
        return table([head, *groups], rows)

    def prefixed(head: str, prefix: str) -> str:
        names = {name for total in totals for name in total if name.startswith(prefix)}
        return counted(head, sorted(names), prefix)

    summary = [
        ["seeds", *map(len, groups.values())],
        ["violations", *map(len, violations)],
        *(
            [name, *(total[name] for total in totals)]
            for name in ("commits", "refences", "rollbacks")
        ),
        ["CPU seconds", *(total["cpu_ms"] // 1000 for total in totals)],
    ]
    sections = [
        "# The simulator's campaign",
        f"Written by `{command}` at revision {revision()}. "
        "[docs/simulator.md](../docs/simulator.md) says what is simulated and checked.",
        table(["", *groups], summary),
        "## Violations",
        "\n".join(f"- {text}" for group in violations for text in group) or "None.",
        "## What occurred",
        "A move counts once its commit is linked. Necessity is a drained rank, or a class's CPUs.",
        counted("Event", occurrences.NAMES),
        "## Steps of the lifecycle",
        "Those of a seeded sample of flows. A step that is not listed was never seen.",
        prefixed("Step", lifecycle.WENT),
        "## Faults",
        counted("Fault", dict.fromkeys(fault.__name__ for fault in FAULTS)),
        "Of those, the faults that were triggered by a message or a disk operation:",
        prefixed("Point", "at "),
        "## Seeds with each scenario",
        prefixed("Scenario", "scenario "),
        "## Jobs that ended by themselves",
        prefixed("Exit code", "exit "),
    ]
    return "\n\n".join(sections) + "\n"


def _collect_seldom() -> None:
    """At Python's usual pace, the collector takes a fifth of the time."""
    gc.set_threshold(1_000_000)


def _shown(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Tell of the progress, and of a violation at once: the campaign takes an hour."""
    for count, outcome in enumerate(outcomes, 1):
        if outcome.violation or count % 500 == 0:
            click.echo(outcome.violation or f"{count:,} seeds", err=True)
        yield outcome


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(min=1), default=20_000, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1), default=2, show_default=True)
@click.option("--large-seeds", type=click.IntRange(min=0), default=4, show_default=True)
@click.option("--large-ranks", type=click.IntRange(min=2), default=256, show_default=True)
@click.option("--out", type=Path, default=ROOT / "artifacts" / "simulator.md")
def main(seeds: int, jobs: int, large_seeds: int, large_ranks: int, out: Path) -> None:
    with ProcessPoolExecutor(jobs, initializer=_collect_seldom) as pool:
        running = {
            "A few ranks": pool.map(small, range(seeds), chunksize=10),
            f"{large_ranks} ranks": pool.map(
                large, range(large_seeds), [large_ranks] * large_seeds
            ),
        }
        groups = {name: list(_shown(outcomes)) for name, outcomes in running.items()}
    command = (
        f"python experiments/seeds.py --seeds {seeds} "
        f"--large-seeds {large_seeds} --large-ranks {large_ranks}"
    )
    out.write_text(report(groups, command))
    violations = sum(bool(each.violation) for group in groups.values() for each in group)
    click.echo(f"{violations} violations. The report is {out}.")
    raise SystemExit(bool(violations))


if __name__ == "__main__":
    main()
