"""Runs flows beside pools and resident workers, and writes the data, a report and two plots."""

import compileall
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

import smpdc_mpi
from experiments.bench.turns import Settings
from experiments.v1 import data, jobs, machine, plots, report
from experiments.v1.contenders import WORKERS
from experiments.v1.figures import Figures


@click.command()
@click.option("--quick", is_flag=True, help="One tiny size and one round, without Dask.")
@click.option("--rounds", type=click.IntRange(1), help="Default: 4 to 7, as fit in 10 minutes.")
@click.option("--peers-python", default=sys.executable, help="Has Dask and NumPy.")
@click.option("--out", default="artifacts/v1", type=click.Path(file_okay=False, path_type=Path))
def main(quick: bool, rounds: int | None, peers_python: str, out: Path) -> None:
    """Run paper01_B0 to B5 on workloads A to H, and write data, a report and plots.

    Runs commit under TMPDIR, so point it at the filesystem to measure. The exit code is 1 if a
    contender failed or gave a wrong answer, whatever the verdicts are.
    """
    python = shutil.which(peers_python)
    if python is None:
        raise click.BadParameter(f"{peers_python} cannot be run.", param_hint="--peers-python")
    if quick and data.is_full(out / "v1.h5"):
        raise click.UsageError(f"{out} holds full measurements. Give --quick another --out.")
    cpus = machine.best_cpus()
    if len(set(cpus)) < WORKERS:
        raise click.UsageError(f"V1 needs {WORKERS} CPUs, and this process may use only {cpus[0]}.")

    # The peers' libraries were compiled when they were installed. Under PYTHONDONTWRITEBYTECODE,
    # a clone would be compiled again by every rank of every job.
    for folder in (*smpdc_mpi.__path__, Path(__file__).parent):
        compileall.compile_dir(folder, quiet=2)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="v1") as scratch:
        settings = Settings(Path(scratch), str(Path(python).absolute()), quick, rounds)
        context = machine.describe(settings.scratch, cpus, settings.peers_python)
        os.sched_setaffinity(0, cpus)  # Every job inherits it, and so has the same budget.
        results = jobs.measure(settings, cpus, random.Random())
    context["temperature after (m°C)"] = machine.temperatures()

    data.save(out / "v1.h5", results, context)
    figures = Figures(results.samples)
    (out / "v1.md").write_text(report.render(results, figures, context), encoding="utf-8")
    plots.draw_times(figures, out / "times.png")
    plots.draw_waits(figures, out / "waits.png")
    click.echo(out / "v1.md")
    if results.failures or any(sample.counts.wrong for sample in results.samples):
        sys.exit(1)


if __name__ == "__main__":
    # Jobs have sessions of their own, so only unwinding ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
