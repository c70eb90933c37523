"""`smpdc launch`: another command, under the right MPI launcher."""

import re
import sys
from collections import Counter
from functools import partial

import click

from smpdc_mpi.cli.options import cpus_per_rank, gpus_per_rank

MAX_RANKS = 1_000_000
_HOST = re.compile(r"(\w[\w.@-]*)(?::([1-9]\d{0,5}))?", re.ASCII)


def _parse_hosts(_context: click.Context, _option: object, text: str | None) -> dict[str, int]:
    hosts: Counter[str] = Counter()
    for entry in [] if text is None else text.split(","):
        if not (found := _HOST.fullmatch(entry)):
            raise click.BadParameter(f"{entry!r} is not HOST or HOST:RANKS. Write a,b or a:8,b:4.")
        hosts[found[1]] += int(found[2] or 1)
    return dict(hosts)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    "ranks",
    type=click.IntRange(1, MAX_RANKS),
    required=True,
    metavar="N",
    help="How many ranks to start.",
)
@click.option(
    "--restarts",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="K",
    help="How often to start again, on the hosts that are left, after a rank was lost.",
)
@click.option(
    "--hosts",
    callback=_parse_hosts,
    metavar="A,B:2,...",
    help="The hosts, and each one's share of the ranks.  [default: the scheduler's, or this one]",
)
@click.option("--srun", is_flag=True, help="Start the ranks with Slurm's srun, and not mpiexec.")
@cpus_per_rank
@gpus_per_rank
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def launch(
    ranks: int,
    restarts: int,
    hosts: dict[str, int],
    srun: bool,
    command: tuple[str, ...],
    **per_rank: int | None,
) -> None:
    """Run COMMAND under the launcher of mpi4py's MPI, and again after a lost rank.

    Without COMMAND, runs the demo. SIGTERM, SIGINT, SIGUSR1 and SIGUSR2 make the ranks commit and
    exit 75. The command's --deadline or --wall-timeout is for all restarts together. Under Slurm,
    --restarts can add a step, smpdc-watch, which requeues the job if its script's node is lost.

    \b
    Example:
      smpdc launch -n 4 --restarts 3 run words.py -- a.txt b.txt
    """
    from smpdc_mpi.host.interpreter import options
    from smpdc_mpi.host.launch.restart import launch as run_job

    flags = [f"--{name.replace('_', '-')}={count}" for name, count in per_rank.items() if count]
    if flags and command[:1] not in (("run",), ("farm",)):
        raise click.UsageError(f"{flags[0]} is for the commands `run` and `farm`. Name one.")
    program = [sys.executable, *options(), "-m", "smpdc_mpi", *command[:1], *flags, *command[1:]]
    say, deadline_s = partial(click.echo, err=True), _deadline_s(command) if restarts else None
    sys.exit(run_job(program, ranks, restarts, say, hosts, srun, deadline_s))


def _deadline_s(command: tuple[str, ...]) -> float | None:
    """The time limit in the command's own options. Mistakes in them are for its ranks to report."""
    from smpdc_mpi.cli import smpdc

    name, *words = command or ("",)
    if not (found := smpdc.get_command(click.get_current_context(), name)):
        return None
    given = found.make_context(name, words, resilient_parsing=True).params
    return given.get("deadline_s") or given.get("wall_timeout_s")
