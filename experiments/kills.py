"""Kill real jobs with SIGKILL, resume them on other numbers of ranks, and audit every step.

uv run python -m experiments.kills --python .venv/bin/python --python OPEN_MPI_VENV/bin/python

Each interpreter needs smpdc-mpi and one MPI. The report goes to artifacts/kills.md.
"""

import json
import os
import platform
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import click

from experiments import relay, scripted_relay
from experiments.ranks import is_rank
from experiments.relay import Violation
from experiments.reports import ROOT, revision
from experiments.waiting import until

STEPS = 300
KILLS_IN_A_RUN = 12
# Small jobs more often, since they start sooner.
RANKS = (1, 2, 3) * 4 + (4, 4, 5, 6, 7, 8)
VICTIMS = ("one rank", "all ranks", "the launcher")
INTERVALS = ("adaptive", "0", "0", "0.02", "0.1")
LONGEST_DELAY_S = 0.2
PATIENCE_S = 120.0
PROGRAMS = {"flows": relay, "a script with a pool, columns and flows": scripted_relay}
REPORT = ROOT / "artifacts/kills.md"

_ASK = """
import json
from smpdc_mpi.host.mpi.library import load_mpi
from smpdc_mpi.host.launch.mpiexec import find_mpiexec
from smpdc_mpi.hotpath import IS_COMPILED
vendor, version = load_mpi().get_vendor()
name = f"{vendor} {'.'.join(map(str, version))}, {'compiled' if IS_COMPILED else 'Python'} core"
print(json.dumps([name, find_mpiexec().command("RANKS", [])]))
"""


@dataclass(frozen=True)
class Mpi:
    python: str
    name: str
    launcher: list[str]

    @classmethod
    def of(cls, python: str) -> "Mpi":
        python = str(Path(python).absolute())
        told = subprocess.run([python, "-c", _ASK], cwd=ROOT, stdout=subprocess.PIPE)
        if told.returncode:
            raise SystemExit(f"{python} cannot run a job. Install smpdc-mpi and an MPI for it.")
        return cls(python, *json.loads(told.stdout))

    def command(self, ranks: int, words: Sequence[str]) -> list[str]:
        launcher = [str(ranks) if word == "RANKS" else word for word in self.launcher]
        return launcher + [f"={word}" for word in (self.python, "-m", "smpdc_mpi", *words)]


@dataclass(frozen=True)
class Kill:
    program: str
    mpi: str
    ranks: int
    masters: int
    interval: str
    victim: str
    moment: str
    restart_s: float | None
    """From the launch to the first handler, if the job resumed a run and got that far."""
    lost: int
    lost_s: float


class Job:
    def __init__(
        self,
        program: ModuleType,
        mpi: Mpi,
        sizes: Sequence[int],
        folder: Path,
        chance: random.Random,
        finish: bool,
    ) -> None:
        self.ranks, self.interval = chance.choice(sizes), chance.choice(INTERVALS)
        self.masters = chance.choice((1, 2)) if self.ranks > 2 else 1
        self.diary = Path(tempfile.mkdtemp(prefix="diary", dir=folder))
        self._output = self.diary.with_suffix(".txt")
        self._ledger = folder / "relay.run/ledger"
        self._commit_before = self._newest_commit()
        words = ["run", str(program.__file__), "--dir", "relay.run"]
        if self.masters == 2:
            words += ["--workers-per-master", str((self.ranks - 1) // 2)]
        if self.interval != "adaptive":
            words += ["--commit-interval", self.interval]
        # A killed launcher leaves its temporary files behind.
        env = {"RELAY_DIARY": str(self.diary), "TMPDIR": str(folder), "PYTHONPATH": str(ROOT)}
        if finish:
            env["RELAY_FINISH"] = "1"
        self.began_s = time.time()
        with self._output.open("w") as output:
            self._process = subprocess.Popen(
                mpi.command(self.ranks, [*words, "--", str(STEPS)]),
                cwd=folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def has_taken_over(self) -> bool:
        return "relay.run" in self._output.read_text()

    def has_worked(self) -> bool:
        return any(path.stat().st_size for path in self.diary.iterdir())

    def has_done_a_round(self) -> bool:
        """A script's `main` starts after the first handlers, and so do its pool's processes."""
        return any(b" round " in path.read_bytes() for path in self.diary.iterdir())

    def has_committed(self) -> bool:
        """Twice, since its first commit may hold nothing but what it recovered."""
        return self._newest_commit() > self._commit_before + 2 and self.has_worked()

    def _newest_commit(self) -> int:
        return max((int(path.stem) for path in self._ledger.glob("*.json")), default=0)

    def wait_until(self, condition: Callable[["Job"], bool], what: str) -> None:
        until(lambda: self._process.poll() is not None or condition(self), what)

    def kill(self, victim: str, chance: random.Random) -> float:
        """Returns the time of the kill, once all processes have ended."""
        if self._process.poll() is not None:
            raise Violation(f"a job ended by itself:\n{self._output.read_text()}")
        ranks = list(filter(is_rank, self._processes()))
        chosen = {"one rank": [chance.choice(ranks)], "all ranks": ranks}
        killed_s = time.time()
        _kill(chosen.get(victim, [self._process.pid]))
        until(lambda: self._process.poll() is not None, "the launcher's end")
        until(lambda: not any(map(_is_alive, self._processes())), "the processes' end")
        return killed_s

    def _processes(self) -> list[int]:
        """All that have imported the program: ranks, and those of tasks and of `main`."""
        return sorted(int(path.name) for path in self.diary.iterdir())

    def finish(self) -> None:
        if self._process.wait(PATIENCE_S):
            raise Violation(f"the last job failed:\n{self._output.read_text()}")

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()


MOMENTS: dict[str, Callable[[Job], bool]] = {
    "its takeover": Job.has_taken_over,
    "its first handler": Job.has_worked,
    "its second commit": Job.has_committed,
    "a round of `main`": Job.has_done_a_round,
}
WEIGHTS = {relay: (1, 1, 4, 0), scripted_relay: (1, 1, 1, 6)}


def _kill(pids: Sequence[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _is_alive(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def one_run(
    name: str, mpis: Sequence[Mpi], sizes: Sequence[int], folder: Path, chance: random.Random
) -> Iterator[Kill]:
    """Kill one job for each of `mpis`, and let a last one finish."""
    program = PROGRAMS[name]
    audit = program.Audit(folder / "relay.run", STEPS)
    for mpi in mpis:
        victim, resumes = chance.choice(VICTIMS), bool(audit.committed)
        [moment] = chance.choices(list(MOMENTS), WEIGHTS[program])
        with Job(program, mpi, sizes, folder, chance, finish=False) as job:
            job.wait_until(MOMENTS[moment], moment)
            time.sleep(0 if moment == "its takeover" else chance.uniform(0, LONGEST_DELAY_S))
            killed_s = job.kill(victim, chance)
        loss = audit.after(job.diary)
        restart_s = loss.first_work_s - job.began_s if resumes and loss.first_work_s else None
        lost_s = max(killed_s - (loss.oldest_lost_s or killed_s), 0.0)
        yield Kill(
            name,
            mpi.name,
            job.ranks,
            job.masters,
            job.interval,
            victim,
            moment,
            restart_s,
            loss.lost,
            lost_s,
        )
    with Job(program, mpi, sizes, folder, chance, finish=True) as job:
        job.finish()
    audit.after(job.diary)
    audit.check_finished()
    verify = [mpi.python, "-m", "smpdc_mpi", "verify", str(folder / "relay.run")]
    if subprocess.run(verify, stdout=subprocess.DEVNULL).returncode:
        raise Violation("the finished run does not verify")


def _spread(values: Sequence[float], digits: int) -> str:
    if not values:
        return "-"
    ordered = sorted(values)
    points = statistics.median(ordered), ordered[len(ordered) * 95 // 100], ordered[-1]
    return " / ".join(f"{point:,.{digits}f}" for point in points)


def _table(kills: Sequence[Kill], title: str, field: str) -> list[str]:
    lines = [
        f"| {title} | Kills | Restart to first handler (s) | Work lost (s) | Handlers lost |",
        "|---|--:|--:|--:|--:|",
    ]
    for value in sorted({getattr(kill, field) for kill in kills}):
        some = [kill for kill in kills if getattr(kill, field) == value]
        restart = _spread([kill.restart_s for kill in some if kill.restart_s is not None], 2)
        lost_s, lost = _spread([k.lost_s for k in some], 2), _spread([k.lost for k in some], 0)
        lines.append(f"| {value} | {len(some)} | {restart} | {lost_s} | {lost} |")
    return [*lines, ""]


def report(kills: Sequence[Kill], runs: int, options: str, took_s: float) -> str:
    lines = [
        "# Real kills",
        "",
        f"Jobs killed with SIGKILL: {len(kills)}. Runs: {runs}. Violations: 0. "
        "After every kill, the newest commit held each message once and in its sender's order, "
        "no committed work was gone, and the next job did none of it again. "
        "Every run then finished with the exact answer, and passed `verify`.",
        "",
        f"`python -m experiments.kills --kills {len(kills)} {options}`, with one `--python` "
        f"for each MPI, at revision {revision()}, took {took_s:.0f} s "
        f"on {len(os.sched_getaffinity(0))} CPUs "
        f"({platform.machine()}, {platform.system()}, Python {platform.python_version()}). "
        "Jobs with more ranks than CPUs share them. The MPIs take turns within each run.",
        "",
        f"A job is killed as it recovers, or up to {LONGEST_DELAY_S} s after another moment "
        "of the last table, so a long interval's worst loss is not seen. "
        "Work lost is the time from the "
        "oldest uncommitted handler to the kill. The restart includes the launcher and Python. "
        "Cells give the median / 95th percentile / maximum.",
        "",
        *_table(kills, "Program", "program"),
        *_table(kills, "MPI", "mpi"),
        *_table(kills, "Ranks", "ranks"),
        *_table(kills, "Masters", "masters"),
        *_table(kills, "Commit interval (s)", "interval"),
        *_table(kills, "Killed", "victim"),
        *_table(kills, "Killed after", "moment"),
    ]
    return "\n".join(lines)


@click.command(help=__doc__)
@click.option("--kills", "count", type=click.IntRange(min=1), default=1000, show_default=True)
@click.option("--python", "pythons", multiple=True, help="Once for each MPI.  [default: this one]")
@click.option("--ranks", "sizes", type=click.IntRange(min=1), multiple=True, help="To draw from.")
@click.option("--seed", default=0, show_default=True)
@click.option("--report", "path", type=click.Path(path_type=Path), default=REPORT)
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="Runs at once.  [default: 1]")
def main(
    count: int, pythons: Sequence[str], sizes: Sequence[int], seed: int, path: Path, jobs: int
) -> None:
    mpis = [Mpi.of(python) for python in pythons or [sys.executable]]
    began_s, kills = time.monotonic(), list[Kill]()

    def killed_run(first: int) -> list[Kill]:
        turns = [mpis[n % len(mpis)] for n in range(first, min(first + KILLS_IN_A_RUN, count))]
        chance = random.Random(f"{seed} {first}")
        scratch = tempfile.TemporaryDirectory(prefix="kills", delete=False)
        program = list(PROGRAMS)[(seed + first // KILLS_IN_A_RUN) % len(PROGRAMS)]
        try:
            some = list(one_run(program, turns, sizes or RANKS, Path(scratch.name), chance))
        except (Violation, TimeoutError) as violation:
            raise SystemExit(f"VIOLATION: {violation}\nIts files are in {scratch.name}") from None
        scratch.cleanup()
        return some

    firsts = range(0, count, KILLS_IN_A_RUN)
    with ThreadPoolExecutor(jobs) as pool:
        for some in pool.map(killed_run, firsts):
            kills += some
            click.echo(f"{len(kills)} of {count} kills, no violation.", err=True)
    options = "".join(f"--ranks {ranks} " for ranks in sizes) + f"--seed {seed}"
    text = report(kills, len(firsts), options, time.monotonic() - began_s)
    if jobs > 1:
        text += f"\n{jobs} runs shared the machine at a time, which lengthens every time above.\n"
    path.write_text(text)


if __name__ == "__main__":
    main()
