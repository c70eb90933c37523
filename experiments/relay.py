"""A program to kill, and an audit of what the kills did to it.

Senders number their messages to every sink, and feed a small source now and then. Each piece of
work also notes itself in a diary outside the run, which shows what was lost and what was redone.
With RELAY_DIARY set, a job works slowly and holds back its last step, so a kill always finds it.
"""

import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

import smpdc_mpi as smp

SENDERS = range(8)
SINKS = ("north", "east", "south", "west")
ITEMS_IN_A_FEED = 10
STEP_S = 0.004
HEAVY_SENDER = 1

_folder = os.environ.get("RELAY_DIARY")
_diary = Path(_folder, str(os.getpid())).open("ab", buffering=0) if _folder else None  # noqa: SIM115
HOLDS = bool(_folder) and "RELAY_FINISH" not in os.environ


def note(work: str) -> None:
    if _diary:
        _diary.write(f"{time.time()} {work}\n".encode())


def load_at(step: int) -> list[bytes]:
    """One large value that stays, and one that changes, and is too large to go to the master."""
    return [random.Random(0).randbytes(100_000), random.Random(step).randbytes(300_000)]


class Sender(smp.Flow[int]):
    steps: int = 0
    load: list[bytes] = []

    def step(self) -> None:
        n = self.steps
        if HOLDS:
            time.sleep(STEP_S)
            if n == smp.args().steps - 1:
                smp.after(STEP_S, self.step)
                return
        note(f"step {self.key} {n}")
        for sink in SINKS:
            # Plain and encoded arguments take different paths, and must keep one order.
            Sink.at(sink).take(self.key, n, [n] * 50 if n % 3 else None)
        if n % len(SENDERS) == self.key:
            smp.feed(range(n * ITEMS_IN_A_FEED, (n + 1) * ITEMS_IN_A_FEED), item)
        self.steps += 1
        if self.key == HEAVY_SENDER:
            self.load = load_at(self.steps)
        if self.steps < smp.args().steps:
            Sender.at(self.key).step()


class Sink(smp.Flow[str]):
    taken: dict[int, list[int]] = {}
    items: list[int] = []

    def take(self, sender: int, n: int, ballast: list[int] | None) -> None:
        note(f"take {self.key} {sender} {n}")
        self.taken.setdefault(sender, []).append(n)
        if sender == 0:
            smp.emit((self.key, n))

    def collect(self, number: int) -> None:
        note(f"collect {number}")
        self.items.append(number)


def item(number: int) -> None:
    note(f"item {number}")
    Sink.at(SINKS[number % len(SINKS)]).collect(number)


def set_senders_going() -> None:
    for key in SENDERS:
        Sender.at(key).step()


def start(steps: int) -> None:
    note("start")
    set_senders_going()


class Violation(AssertionError):
    pass


@dataclass(frozen=True)
class Loss:
    """What one job did, and did not commit."""

    first_work_s: float | None
    lost: int
    oldest_lost_s: float | None


class Audit:
    """Follows one run from job to job. Call `after` when a job's processes have all ended."""

    def __init__(self, directory: Path, steps: int) -> None:
        self._directory = directory
        self._steps = steps
        self.committed: set[str] = set()

    def after(self, diary: Path) -> Loss:
        lines = [line for path in diary.iterdir() for line in path.read_text().split("\n")[:-1]]
        done = [(float(at), work) for at, work in (line.split(" ", 1) for line in lines)]
        if again := self.committed.intersection(work for _, work in done):
            raise Violation(f"committed work was done again: {min(again)}")
        committed = self._work_in(smp.open(self._directory))
        if gone := self.committed - committed:
            raise Violation(f"committed work is gone: {min(gone)}")
        self.committed = committed
        # Only its collection shows that an item was committed, so items are not counted as lost.
        lost = [at for at, work in done if work not in committed and not work.startswith("item")]
        return Loss(min((at for at, _ in done), default=None), len(lost), min(lost, default=None))

    def check_finished(self) -> None:
        if wrong := self._all_work() ^ self._work_in(smp.open(self._directory)):
            raise Violation(f"the answer is wrong in {len(wrong)} places, such as {min(wrong)}")

    def _all_work(self) -> set[str]:
        steps, items = range(self._steps), range(self._steps * ITEMS_IN_A_FEED)
        return {
            "start",
            *(f"step {sender} {n}" for sender in SENDERS for n in steps),
            *(f"take {sink} {sender} {n}" for sink in SINKS for sender in SENDERS for n in steps),
            *(f"{kind} {number}" for kind in ("item", "collect") for number in items),
        }

    def _work_in(self, run: smp.Run) -> set[str]:
        """The committed work. Every commit, not only the last, must be in order and exact."""
        senders, sinks, results = run.states("Sender"), run.states("Sink"), list(run.results())
        heavy = senders.get(HEAVY_SENDER)
        if heavy and heavy["load"] != load_at(heavy["steps"]):
            raise Violation("the large values of a sender are not those of its last step")
        found = ["start"] if senders else []
        found += [f"step {key} {n}" for key in senders for n in range(senders[key]["steps"])]
        for key, sink in sinks.items():
            for sender, taken in sink["taken"].items():
                if taken != list(range(len(taken))):
                    raise Violation(f"{key} took the messages of {sender} as {taken}")
                if len(taken) > senders[sender]["steps"]:
                    raise Violation(f"{key} took a message that {sender} has not sent")
                found += [f"take {key} {sender} {n}" for n in taken]
            if [n for source, n in results if source == key] != sink["taken"].get(0, []):
                raise Violation(f"the results of {key} differ from its state")
            found += [f"{kind} {n}" for kind in ("item", "collect") for n in sink["items"]]
        if len(found) != len(set(found)):
            raise Violation("an item was collected twice")
        return set(found)
