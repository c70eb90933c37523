"""`smpdc run`: starts or resumes a program."""

import sys
from pathlib import Path
from typing import Any

import click

from smpdc_mpi.cli.options import (
    Seconds,
    Size,
    Slots,
    Whole,
    cpus_per_rank,
    gpus_per_rank,
    workers_per_master,
)
from smpdc_mpi.core.placement import POLICIES
from smpdc_mpi.flows.rows import DEFAULT_SLOTS
from smpdc_mpi.runtime.options import Options


class _Run(click.Command):
    """The `run` command, whose error for an unknown option points to `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "Arguments for the program's `main` or `start` go after `--`."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


@click.command(cls=_Run)
@click.argument("program")
@click.argument("arguments", metavar="[-- ARGS]", nargs=-1)
@click.option(
    "--dir",
    "directory",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The run directory.  [default: <program name>.run]",
)
@click.option(
    "--fresh",
    is_flag=True,
    help="Start over. An unfinished run of the same code, arguments and inputs is resumed instead.",
)
@click.option("--accept-changes", is_flag=True, help="Go on although the code has changed.")
@click.option(
    "--trust-inputs",
    is_flag=True,
    help="Assume that inputs are unchanged if they were touched before they had been hashed.",
)
@click.option(
    "--seed",
    type=Whole(0, 2**63 - 1),
    default=0,
    metavar="N",
    help="The seed of smp.rng().  [default: 0]",
)
@click.option(
    "--slots",
    type=Slots(),
    metavar="N",
    help="Into how many groups a new run divides each class's flows: a power of two. Raise it "
    f"for more than 256 ranks.  [default: {DEFAULT_SLOTS}]",
)
@click.option(
    "--commit-interval",
    "commit_interval_s",
    type=Seconds(zero_is_fine=True),
    help="Time between commits.  [default: adaptive]",
)
@click.option(
    "--deadline",
    "deadline_s",
    type=Seconds(),
    help="Commit and exit 75 within this time.  [default: the scheduler's end time]",
)
@cpus_per_rank
@gpus_per_rank
@workers_per_master
@click.option(
    "--lease-ttl",
    "lease_ttl_s",
    type=Seconds(),
    default=Options.lease_ttl_s,
    show_default=True,
    help="End the job if a rank is unreachable for this long. A busy rank is still reachable.",
)
@click.option(
    "--memory",
    "memory_bytes",
    type=Size(),
    default="512M",
    show_default=True,
    help="A rank's memory for waiting messages, tasks and timers. The rest wait on disk.",
)
@click.option(
    "--wait",
    type=click.Choice(["busy", "block", "hybrid"]),
    default="hybrid",
    show_default=True,
    help="Whether an idle rank spins, sleeps, or spins briefly and then sleeps.",
)
@click.option(
    "--placement",
    default=Options.placement,
    metavar="POLICY",
    show_default=True,
    help=f"How flows move between ranks: {', '.join(POLICIES)}, or a function of the program.",
)
@click.option("--record", is_flag=True, help="Keep every handled message, for `replay`.")
@click.option("--quiet", is_flag=True, help="Print only errors and the program's own output.")
def run(
    program: str,
    arguments: tuple[str, ...],
    directory: Path | None,
    deadline_s: float | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Start or resume PROGRAM, a file or a module name.

    ARGS go to its `main` or `start`, converted by the annotations. Keyword-only parameters are
    --flags, and `-- --help` lists them.
    """
    from smpdc_mpi.cli.display import Display
    from smpdc_mpi.host.job import JobRequest, run_job

    request = JobRequest(program, arguments, directory, Options(**options), deadline_s)
    sys.exit(run_job(request, Display(quiet)))
