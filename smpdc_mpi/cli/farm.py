"""`smpdc farm`: checks its options, and runs the corpus farm as a job."""

import os
import shutil
import sys
from itertools import permutations
from pathlib import Path

import click

from smpdc_mpi.cli import options
from smpdc_mpi.cli.farm_display import FarmDisplay
from smpdc_mpi.cli.options import Seconds
from smpdc_mpi.core.groups import Groups
from smpdc_mpi.farm.coverage import ASSIGNMENT, MAP_VARIABLE, assignments_in, map_named_for
from smpdc_mpi.farm.settings import Settings
from smpdc_mpi.flows import values
from smpdc_mpi.flows.errors import Halt, Refused
from smpdc_mpi.host.clock import RealClock
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.host.launch.environment import launcher_view
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.store import inbox
from smpdc_mpi.store.finished import is_over

_FOLDER = click.Path(file_okay=False, resolve_path=True)

_KEYS = {
    "observations": "inputs that have been run, in all jobs",
    "generated": "files that the target wrote in all jobs, including duplicates",
    "unique_children": "distinct files that it wrote and that are not also seeds",
    "corpus": "files in the corpus now",
    "masters": "ranks of this job that also gather commits",
    "workers": "its other ranks",
    "by_master": "inputs run in each master's group of ranks, in this job",
    "acks": "workers that confirmed the end of this job",
    "recovered": "unfinished inputs taken over, less any that were between two ranks",
    "replayed_commits": "committed sets of children that this job published again",
    "pending": "whether inputs are left to run; waiting for new seeds does not count",
}


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=options.listing("The last line of output is a JSON object:", _KEYS),
)
@click.option(
    "-i",
    "seeds",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    required=True,
    help="The folder of seeds, the first inputs. It is scanned again while the farm runs.",
)
@click.option(
    "-o", "corpus", type=_FOLDER, required=True, help="The corpus: the folder of all inputs."
)
@click.option("-f", "failed", type=_FOLDER, help="Gets the inputs that fail or time out.")
@click.option(
    "-t",
    "timeout_s",
    type=Seconds(),
    default=90,
    show_default=True,
    help="The target's time for one input.",
)
@click.option(
    "--max-idle",
    "max_idle_s",
    type=Seconds(zero_is_fine=True),
    default=60,
    show_default=True,
    help="How long to wait for new seeds when all inputs have been run.",
)
@click.option(
    "--wall-timeout",
    "wall_timeout_s",
    type=Seconds(zero_is_fine=True),
    default=0,
    help="Commit and exit 0 within this time, in place of the scheduler's end time.  "
    "[default: 0, no limit]",
)
@options.cpus_per_rank
@options.gpus_per_rank
@options.workers_per_master
@click.option("--dir", "directory", type=_FOLDER, help="The run directory.  [default: CORPUS.run]")
@click.option("--fresh", is_flag=True, help="Run every input again, unless this was interrupted.")
@click.argument("command", metavar="-- TARGET [ARGS]", nargs=-1, required=True)
def farm(
    seeds: str,
    corpus: str,
    failed: str | None,
    timeout_s: float,
    max_idle_s: float,
    wall_timeout_s: float,
    cpus_per_rank: int | None,
    gpus_per_rank: int | None,
    workers_per_master: int,
    directory: str | None,
    fresh: bool,
    command: tuple[str, ...],
) -> None:
    """Run TARGET on every file of a corpus, and on every new file that it writes.

    @@ in ARGS stands for the input's path. Without it, the input is on standard input.
    The target writes new inputs, its children, into the folder $SYMCC_OUTPUT_DIR, as a program
    does that was compiled with SymCC's QSYM backend. All ranks share one $SYMCC_LOG_FILE, which
    each execution overwrites. Time in which the job is suspended does not count towards -t.

    Files that a new run finds in the corpus under a SHA-256 name are seeds too. In -i, links to
    files are followed, and links to folders are not.
    """
    from smpdc_mpi.host.job import JobRequest, run_job

    rank, ranks = launcher_view() or (0, 1)
    folders = seeds, corpus, failed, directory or f"{corpus}.run"
    settings = Settings(*folders, timeout_s, max_idle_s, map_named_for(command), ranks)
    _check_folders(settings)
    _check_target(command[0])
    _check_map(settings, command)
    settings.export()
    run = Path(os.path.relpath(settings.run))
    place = os.path.relpath(settings.corpus, settings.run)
    if rank == 0:
        _wake(RealDisk(run), {"corpus": place, "command": command}, fresh)
    # The program is this package's own, so an upgrade is no reason to refuse a run.
    how = Options(
        fresh=fresh,
        accept_changes=True,
        workers_per_master=workers_per_master,
        cpus_per_rank=cpus_per_rank,
        gpus_per_rank=gpus_per_rank,
    )
    arguments, deadline_s = ["--", place, *command], wall_timeout_s or None
    request = JobRequest("smpdc_mpi.farm.program", arguments, run, how, deadline_s)
    masters = Groups.of(ranks, workers_per_master).masters
    display = FarmDisplay(settings, run, masters, bool(wall_timeout_s))
    sys.exit(display.close(run_job(request, display)))


def _check_folders(settings: Settings) -> None:
    given = {"-i": settings.seeds, "-o": settings.corpus, "-f": settings.failed}
    folders = {flag: Path(path) for flag, path in (given | {"--dir": settings.run}).items() if path}
    for (flag, folder), (other, outer) in permutations(folders.items(), 2):
        if folder == outer or (other in ("-o", "--dir") and folder.is_relative_to(outer)):
            relation = "the same folder as" if folder == outer else "inside"
            raise Refused(
                f"{flag} {os.path.relpath(folder)} is {relation} {other}. Give it a folder of its "
                "own. To run the files of a corpus, an empty folder of seeds will do."
            )
    for flag, folder in folders.items():
        if flag != "-i":
            _check_writable(f"{flag} {os.path.relpath(folder)}", folder)


def _check_writable(what: str, folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise Refused(
            f"{what} cannot be written, as {os.path.relpath(nearest)} is no writable folder. "
            "Choose another."
        )


def _check_map(settings: Settings, command: tuple[str, ...]) -> None:
    mentions = sum(ASSIGNMENT in word for word in command)
    # A run that exists can go on only with the command that it has.
    if mentions > len(assignments_in(command)) and not Path(settings.run, "ledger").exists():
        raise Refused(
            f"The command sets {MAP_VARIABLE} inside a script, so tries would share the map, and a "
            "kill would lose inputs. Export the variable before the farm starts instead."
        )
    if settings.coverage_map:
        path = Path(settings.coverage_map)
        what = f"{ASSIGNMENT}{os.path.relpath(path)}"
        if path.exists() and not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
            raise Refused(f"{what} is no file to read and write. Name one, or unset the variable.")
        _check_writable(what, path.parent)


def _check_target(name: str) -> None:
    if shutil.which(name):
        return
    if not Path(name).is_file():
        advice = "does not exist. Name a program, with its arguments as separate words"
    elif os.access(name, os.X_OK):
        advice = f"is not on the PATH. Write ./{name}"
    else:
        advice = "is not executable. Use chmod +x, or put its interpreter in front"
    raise Refused(f"The target {name} {advice}.")


def _wake(disk: RealDisk, arguments: dict[str, object], fresh: bool) -> None:
    """Have a run that exists check its corpus and scan the seeds, even if it is finished."""
    try:
        status = status_of(disk)
    except (Halt, OSError):  # There is no run yet, or the job will say what is wrong with it.
        return
    origin = status.origin
    stored = {name: values.decode(data) for name, data in origin.arguments.items()}
    # A message would make a run that is over an interrupted one, which --fresh resumes.
    is_discarded = fresh and status.state == "finished" and is_over(disk, status.head)
    if stored == arguments and status.head.owner and not is_discarded:
        message = inbox.message("Watch", None, "wake", [])
        inbox.append(disk, RealClock().nonce(), origin.run, message)
