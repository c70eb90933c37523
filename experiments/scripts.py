"""Kill each example at random, resume it on other numbers of ranks, and compare its output.

uv run --group examples python -m experiments.scripts --kills 10

The report goes to artifacts/scripts.md. It needs emcee and scikit-learn, which that group brings.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import click

from experiments.bench.arrays import write_reads
from experiments.ranks import is_rank
from experiments.reports import ROOT, table
from experiments.waiting import until
from smpdc_mpi.core.records import Commit
from smpdc_mpi.host import procfs
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.launch.mpiexec import find_mpiexec
from smpdc_mpi.pool.frames import KEY_BYTES, decode_results
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.script_record import CALLS
from smpdc_mpi.store.snapshot import Snapshot

RANKS = 1, 2, 3, 4


@dataclass(frozen=True)
class Example:
    """A program, its options, and the edits that make it a serial one, unless it checks itself."""

    name: str
    options: dict[str, int]
    serial: dict[str, str]
    input: str = ""
    size: int = 0
    """That of the input, as its writer takes it."""
    repeats_its_work: bool = True
    """Whether every run handles the same messages, whatever their order and batches."""


_ONE_THREAD = {"smp.Pool()": "__import__('concurrent.futures').futures.ThreadPoolExecutor(1)"}
_WHOLE_ARRAY = "fit(first, steps, lambda each: sums_by_centre(points, each))"
EXAMPLES = [
    Example("sweep", {"points": 400, "games": 2000, "stake": 40}, _ONE_THREAD),
    Example("grid_search", {"steps": 7}, {'backend="smpdc"': 'backend="sequential"'}),
    Example("chain", {"steps": 2500}, _ONE_THREAD),
    Example(
        "kmeans",
        {"steps": 300},
        {"fit(first, steps, sums_of_shards)": _WHOLE_ARRAY, "smp.input(path)": "path"},
        "points.npy",
        400_000,
    ),
    Example("kmers", {"k": 21}, {}, "reads.fastq", 200_000_000),
    Example("bfs", {}, {}, "graph.h5", 21, repeats_its_work=False),
    Example("pagerank", {"rounds": 40}, {}, "graph.h5", 18),
    Example("epidemic", {"agents": 2_000_000, "days": 100}, {}, repeats_its_work=False),
]


def _write_input(path: Path, size: int) -> None:
    if path.suffix == ".fastq":
        write_reads(path, size)
    else:
        writer = "kmeans.py" if path.suffix == ".npy" else "kronecker.py"
        subprocess.run([sys.executable, ROOT / "examples" / writer, path, str(size)], check=True)


class Trial:
    """One example in a scratch folder."""

    def __init__(self, example: Example, folder: Path, chance: random.Random) -> None:
        self._example, self._folder, self._chance = example, folder, chance
        self._program = ROOT / "examples" / f"{example.name}.py"
        self._inputs = [example.input] if example.input else []
        if example.input:
            _write_input(folder / example.input, example.size)

    def _output(self, command: list) -> str:
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _job(self, directory: str, ranks: int) -> list[str]:
        options = [f"--{name}={value}" for name, value in self._example.options.items()]
        words = ["run", str(self._program), "--dir", directory, "--", *self._inputs, *options]
        return find_mpiexec().command(ranks, [sys.executable, "-m", "smpdc_mpi", *words])

    def _head(self, directory: str) -> Commit | None:
        return Ledger(RealDisk(self._folder / directory)).head()

    def _serial_output(self) -> str:
        text = self._program.read_text().partition("if __name__")[0]
        for old, new in self._example.serial.items():
            assert old in text
            text = text.replace(old, new)
        call = f"main(*{self._inputs}, **{self._example.options})"
        return self._output([sys.executable, "-c", f"{text}\n{call}"])

    def _kill_a_job(self, ranks: int, handled: float) -> None:
        """Kill a rank, at a random moment after the run has committed more than so much work."""
        job = subprocess.Popen(
            self._job("killed", ranks),
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until(lambda: job.poll() is not None or self._handled() > handled, "progress")
        time.sleep(self._chance.uniform(0, 0.1))
        family = procfs.family(job.pid)
        if victims := [pid for pid in family if is_rank(pid)]:
            with suppress(ProcessLookupError):
                os.kill(self._chance.choice(victims), signal.SIGKILL)
        job.wait()

    def _handled(self) -> int:
        head = self._head("killed")
        return head.life.handled if head else 0

    def _work(self, directory: str) -> Counter[object]:
        """How often each of a pool's calls is stored. Without a pool, the messages handled."""
        head = self._head(directory)
        record = Snapshot(RealDisk(self._folder / directory), head)
        keys = b"".join(decode_results(data).keys for _, data in record.frames(CALLS))
        return Counter(batched(keys, KEY_BYTES)) or Counter(messages=head.life.messages)

    def run(self, kills: int) -> list[object]:
        """Raises if anything differs. Gives the example's row of the report."""
        unkilled = self._output(self._job("unkilled", 2))
        if self._example.serial:
            assert unkilled == self._serial_output(), "the serial script prints something else"
        else:
            assert "\nVerified: " in unkilled, "the example has not checked itself"
        sizes, landed = [2], 0
        for _ in range(kills + 1):
            sizes.append(self._chance.choice([each for each in RANKS if each != sizes[-1]]))
        for ranks in sizes[1:-1]:
            self._kill_a_job(ranks, self._handled())
            landed += self._head("killed").state != "finished"
        assert self._output(self._job("killed", sizes[-1])) == unkilled, "the output differs"
        work = self._work("killed")
        is_same = work == self._work("unkilled") or not self._example.repeats_its_work
        assert work.total() and is_same, "committed work was done again"
        done = f"{work.total():,} {'messages' if 'messages' in work else 'calls'}"
        return [f"{self._example.name}.py", landed, " ".join(map(str, sizes[1:])), done]


@click.command()
@click.option("--kills", default=10, help="For each example.")
@click.option("--seed", default=0)
@click.option("--out", default=ROOT / "artifacts/scripts.md", type=click.Path(path_type=Path))
def main(kills: int, seed: int, out: Path) -> None:
    rows = []
    for example in EXAMPLES:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(Trial(example, Path(folder), random.Random(seed + len(rows))).run(kills))
        print(*rows[-1], flush=True)
    header = ["Example", "Kills before the end", "Ranks of the jobs", "Committed, each once"]
    out.write_text(
        "# Killed examples\n\n"
        f"Written by `python -m experiments.scripts --kills {kills} --seed {seed}`.\n"
        "Each job lost a random rank to `kill -9`, up to 0.1 s after its first commit with new "
        "work.\nThe last job "
        "printed exactly what an unkilled run and the serial script print,\nand its run holds the "
        f"same calls or messages, each once. Those on columns hold their own serial version.\n"
        "How many messages the search and the epidemic need depends on their batches.\n\n"
        f"{table(header, rows)}\n"
    )


if __name__ == "__main__":
    main()
