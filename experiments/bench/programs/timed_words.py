"""The README's program, which is `words.py`, between the two ends of a timed span."""

import smpdc_mpi as smp
from experiments.bench.programs import span, words
from experiments.bench.report import Report, digest


def start(path: str) -> None:
    span.begin()
    words.start(path)


def finish(run: smp.Run) -> None:
    span_s, flows = span.end(run), run.states(words.Word)
    Report(span_s, digest({word: flow.count for word, flow in flows.items()})).print()
