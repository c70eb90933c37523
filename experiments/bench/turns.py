"""Runs a work's contenders in turns, so that a drift in the machine's speed hits them alike."""

import functools
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from experiments.bench.launchers import Site
from experiments.bench.model import Contender, Series, Work
from experiments.bench.processes import SampleFailed, can_isolate, installed_version


@dataclass(frozen=True)
class Settings:
    scratch: Path
    peers_python: str
    quick: bool = False
    rounds: int | None = None


def measure(work: Work, settings: Settings, chance: random.Random) -> dict[str, Series]:
    series = {entry.name: _empty_series(entry, settings) for entry in work.contenders}
    rounds = settings.rounds or (1 if settings.quick else work.rounds)
    right_answer = functools.cache(lambda answer, *args: answer(*args))
    order = list(work.contenders)
    for number in range(rounds):
        # Every other round is the last one backwards, so that nobody is more often first.
        order = order[::-1] if number % 2 else chance.sample(order, len(order))
        for contender in order:
            own = series[contender.name]
            if own.not_run or own.failure or number >= (contender.max_rounds or rounds):
                continue
            args = _arguments(work, contender.size, settings.scratch)
            expected = right_answer(contender.answer or work.answer, *args)
            try:
                metrics = _sample(contender, args, expected, settings)
            except SampleFailed as failure:
                own.failure, own.metrics = str(failure).partition("\n")[0], {}
                outcome = f"FAILED: {failure}"
            else:
                for name, value in metrics.items():
                    own.metrics.setdefault(name, []).append(value)
                outcome = f"{metrics['span_s']:.2f} s, {metrics['rate']:,.0f} {work.unit}/s"
            print(f"{work.name} {number + 1}/{rounds} {contender.name}: {outcome}", file=sys.stderr)
    return series


def _empty_series(contender: Contender, settings: Settings) -> Series:
    launcher = contender.launcher
    if settings.quick and (launcher.needs or launcher.opens_sockets):
        return Series(contender.size, not_run="left out of a quick run")
    version = installed_version(launcher.needs, settings.peers_python) if launcher.needs else ""
    if version is None:
        return Series(contender.size, not_run="not installed")
    if launcher.opens_sockets and not can_isolate():
        return Series(contender.size, not_run="no network namespace could be made")
    return Series(contender.size, version)


def _arguments(work: Work, size: int, scratch: Path) -> tuple[object, ...]:
    if work.write_input is None:
        return (size, *work.more_args)
    path = scratch / f"{work.name}-{size}"
    if not path.exists():
        work.write_input(path, size)
    return (path, *work.more_args)


def _sample(
    contender: Contender, args: tuple[object, ...], expected: object, settings: Settings
) -> dict[str, float]:
    # No prefix: Ray's socket paths lie below, and have about a hundred bytes in all.
    with tempfile.TemporaryDirectory(prefix="", dir=settings.scratch) as folder:
        site = Site(Path(folder), settings.scratch, settings.peers_python)
        report = contender.launcher.run(site, args)
    if report.answer != expected:
        raise SampleFailed(f"wrong answer\nIt gave {report.answer}, not {expected}.")
    return {"span_s": report.span_s, "rate": contender.size / report.span_s, **report.metrics}
