"""Count the words of text files, with one flow for each word.

mpirun -np 4 python -m smpdc_mpi run examples/words.py -- a.txt b.txt
"""

from collections import Counter
from pathlib import Path

import smpdc_mpi as smp


class Word(smp.Flow[str]):
    count: int = 0

    def add(self, n: int) -> None:
        self.count += n


def split(line: str) -> None:
    for word in line.split():
        Word.at(word).add(1)


def start(*paths: Path, top: int = 10) -> None:
    smp.feed(smp.lines(*paths), split)


def finish(run: smp.Run) -> None:
    counts = Counter({word: state.count for word, state in run.states(Word).items()})
    for word in sorted(counts, key=lambda word: (-counts[word], word))[: run.args.top]:
        print(f"{counts[word]:>12,} {word}")

    texts = (path.read_text("utf-8-sig") for path in run.args.paths)
    if counts != Counter(word for text in texts for word in text.split()):
        raise SystemExit("WRONG: the counts differ from a plain count.")
    print(f"Verified: {counts.total():,} words, {len(counts):,} distinct, as in a plain count.")
