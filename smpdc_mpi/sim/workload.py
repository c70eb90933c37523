"""A program that uses every part of the runtime, and knows what it must end with.

Talkers send numbered messages to listeners, which note any that is repeated, missing or out of
order. Around that go a source, a guard, closing flows, a broadcast, a timer, tasks, effects, random
numbers and three phases. Some seeds add a handler that raises once, to force a rollback.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import smpdc_mpi as smp

TALKERS, LISTENERS, ROUNDS, ITEMS, TASKS, EFFECTS = 4, 5, 12, 40, 8, 3


class Listener(smp.Flow[int]):
    heard: dict[int, int] = {}
    wrong: list[str] = []
    items: int = 0

    def hear(self, talker: int, number: int) -> None:
        expected = self.heard.get(talker, 0)
        if number != expected:
            self.wrong.append(f"{talker} said {number} to {self.key}, which expected {expected}")
        self.heard[talker] = number + 1

    def count(self, item: int) -> None:
        self.items += item
        # `self.items` is changed already: a rollback has to take that back.
        if item == ITEMS // 2 and smp.args().raises and not _raised:
            _raised.append(item)
            raise RuntimeError("once")

    def report(self) -> None:
        Total.at().reported(sum(self.heard.values()), self.items)


_raised: list[int] = []


class Talker(smp.Flow[int]):
    round: int = 0

    def talk(self) -> None:
        for listener in range(LISTENERS):
            Listener.at(listener).hear(self.key, self.round)
        Gate.at().enter(self.round, self.key)
        smp.emit(("said", self.key, self.round, int(smp.rng().integers(1 << 30))))
        self.round += 1
        if self.round < ROUNDS:
            Relay.at((self.key, self.round % 2)).bounce(self.talk)


class Relay(smp.Flow[tuple[int, int]]):
    uses: int = 0

    def bounce(self, back: smp.Target[()]) -> None:
        self.uses += 1
        if self.uses > 1:
            Total.at().complain("a closed flow came back with its old state")
        back()
        self.close()


class Gate(smp.Flow):
    entered: int = 0

    @smp.when(lambda self, round, talker: round * TALKERS + talker == self.entered)
    def enter(self, round: int, talker: int) -> None:
        self.entered += 1


class Total(smp.Flow):
    sums: Counter[str] = Counter()
    wrong: list[str] = []

    def add(self, name: str, amount: int) -> None:
        self.sums[name] += amount

    def complain(self, text: str) -> None:
        self.wrong.append(text)

    def reported(self, heard: int, items: int) -> None:
        self.sums.update(heard=heard, items=items)

    def expect(self, name: str, amount: int) -> None:
        if self.sums[name] != amount:
            self.wrong.append(f"a phase began with {name} at {self.sums[name]}, not {amount}")


def take(item: int) -> None:
    Listener.at(item % LISTENERS).count(item)


def square(n: int) -> int:
    Total.at().add("tasks", 1)
    return n * n


def pay(ticket: smp.Ticket, amount: int) -> int:
    return amount


def start(raises: bool = False) -> None:
    for talker in range(TALKERS):
        Talker.at(talker).talk()
    smp.feed(range(ITEMS), take)
    smp.after(0.05, Total.at().add, "timers", 1)
    for n in range(TASKS):
        smp.submit(square, n, then=partial(Total.at().add, "squares"))
    for n in range(EFFECTS):
        smp.effect(pay, 10, key=n, then=partial(Total.at().add, "paid"))
    smp.when_idle(second_phase)


def second_phase() -> None:
    Total.at().expect("tasks", TASKS)
    Total.at().expect("paid", 10 * EFFECTS)
    Listener.all().report()
    smp.when_idle(Total.at().expect, "heard", TALKERS * LISTENERS * ROUNDS)


def faults_in(run: smp.Run) -> Iterator[tuple[str, str]]:
    """Each broken invariant that a finished run shows, and how."""
    total = run.states(Total)[None]
    for listener in run.states(Listener).values():
        yield from (("order", text) for text in listener.wrong)
    said = [record[1:3] for record in run.results()]
    for talker in range(TALKERS):
        if (rounds := [round for who, round in said if who == talker]) != list(range(ROUNDS)):
            yield "order", f"the results of talker {talker} are {rounds}"
    yield from (("exactly once", text) for text in total.wrong)
    expected = {
        "heard": TALKERS * LISTENERS * ROUNDS,
        "items": sum(range(ITEMS)),
        "tasks": TASKS,
        "squares": sum(n * n for n in range(TASKS)),
        "paid": 10 * EFFECTS,
        "timers": 1,
    }
    if total.sums != expected:
        yield "exactly once", f"the sums are {dict(total.sums)}, not {expected}"
    if run.states(Gate)[None].entered != TALKERS * ROUNDS or run.states(Relay):
        yield "exactly once", "the gate or a relay is not as it should be"
