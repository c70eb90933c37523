# words.py
import smpdc_mpi as smp


class Word(smp.Flow):
    count: int = 0  # Annotated fields are the state.

    def add(self, n: int) -> None:  # Public methods handle messages.
        self.count += n


def split(line: str) -> None:
    for word in line.split():
        Word.at(word).add(1)  # A message, to whichever rank has that word.


def start(*paths: str) -> None:  # Takes effect once in the life of a run.
    smp.feed(smp.lines(*paths), split)


def finish(run: smp.Run) -> None:
    print(max(run.states(Word).items(), key=lambda item: item[1].count))
