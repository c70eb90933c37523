"""The relay as a script, whose `main` also has a pool, columns, questions and checkpoints.

In each round, `main` sends the sum of some calls to flows of columns, and asks for their total.
"""

import operator
import time
from pathlib import Path

import numpy as np

import smpdc_mpi as smp
from experiments import relay
from experiments.relay import Violation, note

ROUNDS = 300
ROUND_S = 0.01
CALLS_IN_A_ROUND = 4
KEYS = (0, 1, 2, 3, -5, 1 << 40)
REPEATS = 3
# A call is reused only if all that it names is the same, so it cannot write to the job's own diary.
CALLS_DIARY = "calls.txt"


class Tally(smp.Columns):
    rounds: smp.Ragged[np.int64]
    total: smp.Column[np.int64] = 0

    def take(self, number: smp.Column[np.int64]) -> None:
        for key, each in zip(self.key, number, strict=True):
            note(f"round {key} {each}")
        self.rounds.extend(number)

    def add(self, value: smp.Sum[np.int64]) -> None:
        self.total += value

    def sum(self) -> int:
        return int(self.total.sum())


def square(number: int) -> int:
    with Path(CALLS_DIARY).open("a") as diary:
        diary.write(f"{time.time()} call {number}\n")
    return number * number


def total_after(rounds: int) -> int:
    """What each tally must have."""
    return REPEATS * sum(number * number for number in range(rounds * CALLS_IN_A_ROUND))


def main(steps: int) -> None:
    relay.set_senders_going()
    done = smp.restore(0)
    with smp.Pool() as pool:
        while done < ROUNDS:
            time.sleep(ROUND_S * relay.HOLDS)
            numbers = range(done * CALLS_IN_A_ROUND, (done + 1) * CALLS_IN_A_ROUND)
            Tally.at(np.tile(KEYS, REPEATS)).add(sum(pool.map(square, numbers)))
            Tally.at(np.array(KEYS)).take(done)
            done += 1
            answer = smp.ask(Tally.all().sum, combine=operator.add)
            if answer != len(KEYS) * total_after(done):
                raise Violation(f"after {done} rounds, the tallies answer {answer}")
            smp.checkpoint(done)


class Audit(relay.Audit):
    """Also follows the columns. A call counts as committed once its result is in one of them."""

    def after(self, diary: Path) -> relay.Loss:
        calls = self._directory.with_name(CALLS_DIARY)
        calls.touch()
        calls.rename(diary / CALLS_DIARY)
        return super().after(diary)

    def _all_work(self) -> set[str]:
        return super()._all_work() | _work_of(dict.fromkeys(KEYS, ROUNDS))

    def _work_in(self, run: smp.Run) -> set[str]:
        tallies, taken = run.columns("Tally"), {}
        for row, key in enumerate(tallies["key"].tolist()):
            rounds, total = tallies["rounds"][row].tolist(), tallies["total"][row]
            if rounds != list(range(len(rounds))):
                raise Violation(f"tally {key} took the rounds as {rounds}")
            if not total_after(len(rounds)) <= total <= total_after(min(len(rounds) + 1, ROUNDS)):
                raise Violation(f"tally {key} has {total} after {len(rounds)} rounds")
            taken[key] = len(rounds)
        return super()._work_in(run) | _work_of(taken)


def _work_of(rounds: dict[int, int]) -> set[str]:
    calls = range(max(rounds.values(), default=0) * CALLS_IN_A_ROUND)
    taken = (f"round {key} {number}" for key in rounds for number in range(rounds[key]))
    return {*taken, *(f"call {number}" for number in calls)}
