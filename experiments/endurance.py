"""Measure what a long or overloaded run costs, and write artifacts/endurance.md.

Run it with `python experiments/endurance.py`. It needs 16 GB of memory and 12 GB under TMPDIR.
`--quick` takes small sizes and only prints. The exit code is 1 if a limit is passed.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
from reports import ROOT

import smpdc_mpi as smp
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.launch.mpiexec import find_mpiexec
from smpdc_mpi.host.mpi.library import load_mpi
from smpdc_mpi.store.ledger import Ledger

ARTIFACT = ROOT / "artifacts" / "endurance.md"
PROGRAMS = Path(__file__).with_name("enduring")
SMPDC = [sys.executable, "-m", "smpdc_mpi"]
MIB = 1 << 20
MOST_FILES, MOST_TIMES_LIVE, MOST_TIMES_BUDGET = 250, 3, 1.25
CASES = (
    *("fast-source", "fan-out-cycle", "blocked-mailbox", "many-blocked-mailboxes"),
    *("handler-sends", "handler-sends-tiny", "handler-emits", "start-sends", "start-emits"),
    *("item-sends", "item-emits", "large-argument-to-all"),
    *("idle-calls", "large-idle-calls", "timers", "large-timers", "many-sources"),
)


@dataclass(frozen=True)
class Sizes:
    commits: int
    flows: int
    messages: int
    tasks: int
    budget_mib: int
    load_mib: int
    array_bytes: int


FULL = Sizes(5000, 100_000, 1_000_000, 10_000_000, 64, 1024, 3 * 10**9)
QUICK = Sizes(100, 10_000, 100_000, 100_000, 32, 96, 10**8)


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    table: list[list[str]]
    holds: bool

    def __str__(self) -> str:
        head, *body = self.table
        lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body)]
        verdict = "Within the limits." if self.holds else "**A limit is passed.**"
        return "\n\n".join([f"## {self.title}", self.text, "\n".join(lines), verdict])


@dataclass(frozen=True)
class Cost:
    peak_bytes: int
    """Of the larger rank."""
    cpu_s: float
    """Of both ranks."""
    out: str


def mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:,.1f}"


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="endurance-") as folder:
        yield Path(folder, "it.run")


def line(directory: Path, program: str, *words: object) -> list[str]:
    run = [*SMPDC, "run", PROGRAMS / f"{program}.py", "--quiet", "--dir", directory, *words]
    return find_mpiexec().command(2, list(map(str, run)))


def measure(directory: Path, program: str, *words: object, code: int = 0) -> Cost:
    command = line(directory, program, *words)
    # With the root on its path, a program can import those of `experiments.bench`.
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != code:
        raise click.ClickException(f"{program} {words} exited {done.returncode}:\n{done.stderr}")
    peaks, times = zip(*re.findall(r"peak_bytes=(\d+) cpu_s=(\S+)", done.stdout), strict=True)
    return Cost(max(map(int, peaks)), sum(map(float, times)), done.stdout)


def file_sizes(directory: Path) -> list[int]:
    sizes = []
    for folder, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                sizes.append(Path(folder, name).stat().st_size)
    return sizes


def live_bytes(directory: Path) -> int:
    run = smp.open(directory)
    records = [*run.states("Record").values(), *run.states("Visit").values(), *run.results()]
    return sum(len(record["load"]) for record in records)


def long_run(sizes: Sizes) -> Section:
    table = [["Commit", "Most files", "Most MiB", "Live MiB", "Ratio"]]
    holds = True
    with scratch() as directory:
        ledger = Ledger(RealDisk(directory))
        command = line(directory, "churn", "--commit-interval", 0, "--", 10**9)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            try:
                for goal in range(sizes.commits // 5, sizes.commits + 1, sizes.commits // 5):
                    files = size_bytes = 0
                    while not (files and (head := ledger.head()) and head.number >= goal):
                        if job.poll() is not None:
                            raise click.ClickException(f"churn exited {job.returncode}.")
                        time.sleep(0.05)
                        found = file_sizes(directory)
                        files, size_bytes = max(files, len(found)), max(size_bytes, sum(found))
                    live = live_bytes(directory)
                    holds &= files < MOST_FILES and size_bytes < MOST_TIMES_LIVE * live
                    ratio = f"{size_bytes / live:.2f}"
                    table.append([f"{goal:,}", str(files), mib(size_bytes), mib(live), ratio])
            finally:
                subprocess.run([*SMPDC, "stop", directory], capture_output=True)
    text = (
        "`churn.py` commits as fast as it can while it rewrites small and large states, opens and "
        "closes flows, and emits results. The directory is sampled every 50 ms, with the files "
        "that are being written or wait to be deleted. Live data counts only the program's own "
        f"bytes. Limits: {MOST_FILES} files, and {MOST_TIMES_LIVE} times the live data."
    )
    return Section("A long run", text, table, holds)


def tenfold(sizes: Sizes) -> Section:
    table = [["Flows", "Messages", "CPU s", "Growth", "Peak MiB", "Growth"]]
    costs = []
    for flows, messages in ((1, 1), (1, 10), (10, 1), (10, 10)):
        counts = sizes.flows * flows, sizes.messages * messages
        with scratch() as directory:
            costs.append(cost := measure(directory, "tally", "--", *counts))
        times = cost.cpu_s / costs[0].cpu_s, cost.peak_bytes / costs[0].peak_bytes
        figures = f"{cost.cpu_s:.1f}", f"{times[0]:.1f}", mib(cost.peak_bytes), f"{times[1]:.1f}"
        table.append([*(f"{count:,}" for count in counts), *figures])
    least, *between, most = costs
    holds = all(
        larger.cpu_s <= 10 * smaller.cpu_s and larger.peak_bytes <= 10 * smaller.peak_bytes
        for cost in between
        for smaller, larger in ((least, cost), (cost, most))
    )
    text = (
        "`tally.py` counts messages in flows. CPU time is that of both ranks and memory that of "
        "the larger, start-up included. Growth is against the first row. Limit: a factor of 10 "
        "between any two rows that differ in flows or in messages alone. A message costs more in "
        "a table that no processor cache holds, so both together can pass 10."
    )
    return Section("Ten times the flows or messages", text, table, holds)


def many_tasks(sizes: Sizes) -> Section:
    table, peaks = [["Tasks", "CPU s", "Peak MiB"]], []
    for count in (sizes.tasks // 10, sizes.tasks):
        with scratch() as directory:
            cost = measure(directory, "chores", "--", count)
            total = smp.open(directory).states("Total")[None]["value"]
        if total != count * (count - 1) // 2:
            raise click.ClickException(f"{count:,} tasks gave a wrong answer: {total}")
        peaks.append(cost.peak_bytes)
        table.append([f"{count:,}", f"{cost.cpu_s:.1f}", mib(cost.peak_bytes)])
    text = (
        "`chores.py` submits a task for each item of a source, and adds up their results. The "
        "figures are the ranks', without their task processes. Limit: ten times the tasks take at "
        f"most {MOST_TIMES_BUDGET:.0%} of the memory."
    )
    return Section("Many tasks", text, table, peaks[1] <= MOST_TIMES_BUDGET * peaks[0])


def overload(sizes: Sizes) -> Section:
    def run(directory: Path, case: str, load_mib: int, code: int = 0) -> Cost:
        memory = f"{sizes.budget_mib}M"
        cost = measure(directory, "overload", "--memory", memory, "--", case, load_mib, code=code)
        if code == 0 and f"arrived_bytes={load_mib * MIB}\n" not in cost.out:
            raise click.ClickException(f"{case} gave a wrong answer: {cost.out}")
        return cost

    costs = {}
    with scratch() as directory:
        idle = run(directory, "start-sends", 0)
    for case in CASES:
        with scratch() as directory:
            costs[case] = run(directory, case, sizes.load_mib)
    with scratch() as directory:
        run(directory, "blocked-until-sent-to", sizes.load_mib, code=1)
        subprocess.run([*SMPDC, "send", directory, "Sink:1", "open"], capture_output=True)
        costs["blocked-mailbox, resumed"] = run(directory, "blocked-until-sent-to", sizes.load_mib)
    with scratch() as directory:
        run(directory, "idle-calls-after-a-failure", sizes.load_mib, code=1)
        os.environ["OVERLOAD_IS_MENDED"] = "1"
        costs["idle-calls, resumed"] = run(directory, "idle-calls-after-a-failure", sizes.load_mib)

    table = [["Case", "MiB above idle", "Share of the budget", "CPU s"]]
    holds = True
    for case, cost in costs.items():
        extra_bytes = cost.peak_bytes - idle.peak_bytes
        share = extra_bytes / (sizes.budget_mib * MIB)
        holds &= share <= MOST_TIMES_BUDGET
        table.append([case, mib(extra_bytes), f"{share:.0%}", f"{cost.cpu_s:.1f}"])
    text = (
        f"Each case of `overload.py` makes {sizes.load_mib:,} MiB of rows under "
        f"`--memory {sizes.budget_mib}M`, and every byte is counted on arrival. Memory is the "
        f"larger rank's resident peak, less the {mib(idle.peak_bytes)} MiB of a job with no work. "
        "A small timer or `when_idle` call counts as 256 bytes, and a source as 1,024. "
        f"Limit: {MOST_TIMES_BUDGET:.0%} of the budget."
    )
    return Section("Overload", text, table, holds)


def giant(sizes: Sizes) -> Section:
    with scratch() as directory:
        first = measure(directory, "giant", "--", sizes.array_bytes, code=1)
        stored_bytes = sum(file_sizes(directory))
        subprocess.run([*SMPDC, "send", directory, "Holder:0", "open"], capture_output=True)
        second = measure(directory, "giant", "--", sizes.array_bytes)
        holds = list(smp.open(directory).results()) == [sizes.array_bytes] * 2
        left_bytes = sum(file_sizes(directory))
    table = [["Job", "Peak MiB", "Times the array", "CPU s", "MiB on disk after"]]
    for name, cost, size_bytes in (("First", first, stored_bytes), ("Second", second, left_bytes)):
        times = f"{cost.peak_bytes / sizes.array_bytes:.1f}"
        table.append([name, mib(cost.peak_bytes), times, f"{cost.cpu_s:.1f}", mib(size_bytes)])
    text = (
        f"The first job of `giant.py` keeps an array of {sizes.array_bytes:,} bytes in a state, "
        "and sends it to a Blocked flow on the other rank. The second job recovers both, compares "
        "every element and lets them go. A single value is always whole in memory, whatever the "
        "budget. Memory is the larger rank's. Limit: both arrays come back unchanged."
    )
    return Section("One huge array", text, table, holds)


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Small sizes, and no report is written.")
def main(quick: bool) -> None:
    sections = []
    for experiment in (long_run, tenfold, many_tasks, overload, giant):
        sections.append(experiment(QUICK if quick else FULL))
        print(sections[-1], end="\n\n", flush=True)
    if not quick:
        vendor, version = load_mpi().get_vendor()
        preface = (
            "# Endurance\n\nMade by `python experiments/endurance.py`, from the programs in "
            f"`experiments/enduring/`: two ranks on {os.cpu_count()} {platform.machine()} CPUs, "
            f"Python {platform.python_version()}, {vendor} {'.'.join(map(str, version))}. "
            f"The machine's load average was {os.getloadavg()[2]:.1f}."
        )
        ARTIFACT.write_text("\n\n".join([preface, *map(str, sections)]) + "\n")
    sys.exit(0 if all(section.holds for section in sections) else 1)


if __name__ == "__main__":
    main()
