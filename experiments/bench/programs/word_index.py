"""A flow for each word of a text, and a message for each occurrence or for each local total."""

from collections import Counter

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report, digest

COUNTED_LINES = 100_000


class Word(smp.Flow[str]):
    count: int = 0

    def add(self, n: int) -> None:
        self.count += n


def split(line: str) -> None:
    for word in line.split():
        Word.at(word).add(1)


def count_first(lines: list[str]) -> None:
    for word, n in Counter(" ".join(lines).split()).items():
        Word.at(word).add(n)


def start(path: str, *, counted: bool = False) -> None:
    span.begin()
    if counted:
        smp.feed(smp.lines(path), count_first, batch=COUNTED_LINES)
    else:
        smp.feed(smp.lines(path), split)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    Report(span_s, digest({word: flow.count for word, flow in run.states(Word).items()})).print()
