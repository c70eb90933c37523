"""Measures the product beside its peers, and writes the data, the tables and a plot."""

import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from experiments.bench import context, data, pages, plot, table
from experiments.bench.model import Measured, Measurement, Work
from experiments.bench.turns import Settings, measure, obstacle
from experiments.bench.verdicts import FEWEST_FOR_INTERVAL
from experiments.bench.works import all_works
from experiments.reports import ROOT

NAMES = [work.name for work in all_works(quick=True)]
PUBLISHED = ROOT / "artifacts" / "bench"


def current(stored: dict[str, Measurement]) -> Measured:
    """Every work with its measurement, which is empty if the work has changed since."""
    measured = []
    for full, tiny in zip(all_works(quick=False), all_works(quick=True), strict=True):
        found = stored.get(full.name)
        work = tiny if found and found.quick else full
        measured.append((work, found if found and found.fits(work) else Measurement(False, {}, {})))
    return measured


def _refuse_losses(
    work: Work, found: Measurement | None, settings: Settings, is_published: bool
) -> None:
    """A work is replaced whole, so a run that leaves out a peer would lose that peer's figure."""
    if settings.quick and (is_published or (found and not found.quick)):
        raise click.UsageError("The folder is for full measurements. Give --quick another --out.")
    for contender in work.contenders:
        series = found and found.series.get(contender.name)
        launcher = contender.launcher
        reason = obstacle(launcher.needs, launcher.opens_sockets, settings)
        if reason and (is_published or (series and series.metrics)):
            raise click.UsageError(
                f"{work.name} would be without {contender.name}: {reason}. "
                "Give another --out, or run all peers, which needs `uv run --group peers`, "
                "GNU parallel and `unshare`."
            )


def _write(measured: Measured, out: Path, is_published: bool) -> None:
    (out / "bench.md").write_text(table.render(measured), encoding="utf-8")
    plot.draw(measured, out / "bench.png")
    for page in pages.PAGES if is_published else ():
        page.write_text(pages.filled(page, measured), encoding="utf-8")
    click.echo(out / "bench.md")


@click.command()
@click.option("--only", multiple=True, type=click.Choice(NAMES), help="One work; can be repeated.")
@click.option("--rounds", type=click.IntRange(FEWEST_FOR_INTERVAL), help="For each work.")
@click.option("--quick", is_flag=True, help="Tiny sizes, no optional or networked peers.")
@click.option("--local", is_flag=True, help="Leave out the peers that open sockets.")
@click.option("--redraw", is_flag=True, help="Measure nothing; write all from the stored data.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[artifacts/bench]")
@click.option("--peers-python", default=sys.executable, help="Has the peers that open sockets.")
def main(
    only: tuple[str, ...],
    rounds: int | None,
    quick: bool,
    local: bool,
    redraw: bool,
    out: Path | None,
    peers_python: str,
) -> None:
    """Measure the product beside its peers, and write data, a table and a plot.

    Without --out, the tables of the README and of docs/figures.md are written too, and no peer may
    be left out. A work that is measured is replaced whole, and the others keep their rows.

    Runs commit under TMPDIR, so point it at the filesystem to measure. The exit code is 1 if a
    contender failed or gave a wrong answer; a missed target shows only in bench.md.
    """
    python = shutil.which(peers_python)
    if python is None:
        raise click.BadParameter(f"{peers_python} cannot be run.", param_hint="--peers-python")
    out = out or PUBLISHED
    is_published = out.resolve() == PUBLISHED.resolve()
    stored = data.load(out / "bench.h5")
    if redraw and not stored:
        raise click.UsageError(f"{out} holds no measurements to redraw.")
    chosen = [] if redraw else [work for work in all_works(quick) if work.name in (only or NAMES)]

    with tempfile.TemporaryDirectory(prefix="bench") as scratch:
        settings = Settings(Path(scratch), str(Path(python).absolute()), quick, rounds, local)
        for work in chosen:
            _refuse_losses(work, stored.get(work.name), settings, is_published)
        out.mkdir(parents=True, exist_ok=True)
        for work in chosen:
            machine = context.describe(settings.scratch)
            stored[work.name] = Measurement(
                quick, machine, measure(work, settings, random.Random())
            )
            # Saved after each work, so that --redraw can show what an interrupted run has measured.
            data.save(out / "bench.h5", {name: stored[name] for name in NAMES if name in stored})
    _write(current(stored), out, is_published)
    if any(series.failure for work in chosen for series in stored[work.name].series.values()):
        sys.exit(1)


if __name__ == "__main__":
    # Contenders have sessions of their own, so only unwinding ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
