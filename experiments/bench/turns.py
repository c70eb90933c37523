"""Runs a work's contenders in turns, so that a drift in the machine's speed hits them alike."""

import functools
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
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
    local: bool = False


def orders[T](entries: Sequence[T], chance: random.Random) -> Iterator[list[T]]:
    """Every other round is the last one backwards, so that nobody is more often first."""
    while True:
        order = chance.sample(entries, len(entries))
        yield order
        yield order[::-1]


def measure(work: Work, settings: Settings, chance: random.Random) -> dict[str, Series]:
    series = {entry.name: _empty_series(entry, settings) for entry in work.contenders}
    rounds = settings.rounds or (1 if settings.quick else work.rounds)
    right_answer = functools.cache(lambda answer, *args: answer(*args))
    for number, order in zip(range(rounds), orders(work.contenders, chance), strict=False):
        for contender in order:
            own = series[contender.name]
            if own.not_run or own.failure:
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
    needs = contender.launcher.needs
    if reason := obstacle(needs, contender.launcher.opens_sockets, settings):
        return Series(contender.size, not_run=reason)
    version = installed_version(needs, settings.peers_python) if needs else None
    return Series(contender.size, version or "")


def obstacle(needs: str | None, opens_sockets: bool, settings: Settings) -> str:
    """Why a contender is not to be started, if it is not."""
    if settings.quick and (needs or opens_sockets):
        return "left out of a quick run"
    if needs and installed_version(needs, settings.peers_python) is None:
        return "not installed"
    if opens_sockets and settings.local:
        return "left out of a local run"
    if opens_sockets and not can_isolate():
        return "no network namespace could be made"
    return ""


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
    metrics = {"span_s": report.span_s, "rate": contender.size / report.span_s, **report.metrics}
    if "answer_s" in metrics:
        metrics["rate_until_answer"] = contender.size / metrics["answer_s"]
    return metrics
