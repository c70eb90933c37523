"""A program that uses every part of the runtime, and knows what it must end with.

Talkers send numbered messages to listeners, which note any that is repeated, missing or out of
order. Around that go a source, a guard, closing flows, broadcasts, a timer, tasks, effects, random
numbers, messages from the inbox and three phases. Some scenarios add slow effects, or slow flows
that all begin on one rank. `world` says what goes wrong in it.

It keeps nothing in module globals, so that one copy can serve process after process.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import smpdc_mpi as smp
from smpdc_mpi.flows.part_rows import LARGE_PLAN_BYTES
from smpdc_mpi.sim import world
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.tasks import Signalled

TALKERS, LISTENERS, ROUNDS, ITEMS, TASKS, EFFECTS, MAYFLIES = 3, 4, 8, 24, 6, 2, 2
FLOOD, DAMMED, LEGS, RETRIES = 4200, 80, 6, 4  # A flood is more than a batch.
PART_ITEMS = 4
HERALD, FLOODER = -1, -2
PAYERS, INSTALMENTS, SLOW_EFFECT_S = 3, 2, 0.02
GRINDS, GRIND_S = 12, 0.008
# Multiples of every small number of ranks, so their slots are all dealt to the first.
GRINDERS = (0, 60, 120, 180)


class InjectedError(Exception):
    """A failure that the trial's scenario has asked for."""


def _maybe_fail(place: str) -> None:
    if world.current.fails(place):
        raise InjectedError(place)


def _fail_while_broken() -> None:
    if world.current.broken:
        raise InjectedError("broken")


class Listener(smp.Flow[int]):
    """Receives numbered messages and items, and notes any number that is out of turn."""

    heard: dict[int, int] = {}
    wrong: list[str] = []
    items: int = 0

    def hear(self, talker: int, number: int) -> None:
        expected = self.heard.get(talker, 0)
        if number != expected:
            self.wrong.append(f"{talker} said {number} to {self.key}, which expected {expected}")
        self.heard[talker] = number + 1

    def count(self, item: int) -> None:
        _maybe_fail("first handler")
        # What comes before a failure has to be taken back.
        self.items += item
        Total.at().add("counted", 1)
        if item == ITEMS // 2:
            _maybe_fail("listener")
        if item == ITEMS // 3:
            _fail_while_broken()

    def run(self, legs: int) -> None:
        """Pass one message on. It comes last in the run, and is often all that a commit holds."""
        if legs:
            Listener.at((self.key + 1) % LISTENERS).run(legs - 1)
        else:
            Total.at().add("races", 1)

    def report(self) -> None:
        Total.at().add("items", self.items)


class Talker(smp.Flow[int]):
    """Sends a numbered message to every listener in each round."""

    round: int = 0

    def talk(self) -> None:
        _maybe_fail("first handler")
        for listener in range(LISTENERS):
            Listener.at(listener).hear(self.key, self.round)
        Gate.at().enter(self.round, self.key)
        smp.emit(("said", self.key, self.round, smp.rng().random() if self.round == 2 else 0.0))
        self.round += 1
        if self.round == ROUNDS - 2:
            _maybe_fail("talker")
        if self.round < ROUNDS:
            Relay.at((self.key, self.round % 2)).bounce(self.talk)


class Relay(smp.Flow[tuple[int, int]]):
    """Starts a talker's next round and closes, so it must come back with a new state."""

    uses: int = 0

    def bounce(self, back: smp.Target[()]) -> None:
        self.uses += 1
        if self.uses > 1:
            Total.at().complain("a closed flow came back with its old state")
        back()
        self.close()


class Gate(smp.Flow, cpus=range(5)):
    """Lets the talkers in by turns, with a guard. It runs only on the first five CPUs."""

    entered: int = 0

    @smp.when(lambda self, round, talker: round * TALKERS + talker == self.entered)
    def enter(self, round: int, talker: int) -> None:
        self.entered += 1


class Dam(smp.Flow):
    """Blocks enough messages for its mailbox to spill, and takes them in another order."""

    passed: int = -1

    def open(self, _: smp.Failure) -> None:
        self.passed = 0

    @smp.when(lambda self, number: number == self.passed)
    def let_through(self, number: int) -> None:
        self.passed += 1


class Mayfly(smp.Flow[int]):
    """Closes while its copy of a broadcast is still blocked."""

    alive: bool = False

    def hatch(self) -> None:
        self.alive = True

    @smp.when(lambda self: not self.alive)
    def haunt(self) -> None:
        Total.at().complain("a copy of a broadcast revived a closed flow")

    def die(self) -> None:
        self.close()


class Payer(smp.Flow[int]):
    """Runs slow effects one after the other, which overlap those of other payers."""

    instalments: int = 0

    def pay_next(self, last: int) -> None:
        Total.at().add("instalments", last)
        if self.instalments < INSTALMENTS:
            key = EFFECTS + self.instalments * PAYERS + self.key
            smp.effect(pay, 1, SLOW_EFFECT_S, key=key, then=self.pay_next, retries=RETRIES)
        self.instalments += 1
        if last:
            _maybe_fail("payer")


class Grinder(smp.Flow[int]):
    """Sends to itself from a slow handler, which crowds its rank until a policy moves it."""

    done: int = 0

    def grind(self, number: int) -> None:
        if number != self.done:
            Total.at().complain(f"grinder {self.key} got {number} after {self.done} messages")
        world.current.spend(GRIND_S)
        self.done += 1
        if self.done < GRINDS:
            Grinder.at(self.key).grind(self.done)
        else:
            Total.at().add("grinders", 1)
            _maybe_fail("grinder")


class Total(smp.Flow):
    """Collects the sums, the inbox messages and the complaints that `check` looks at."""

    sums: Counter[str] = Counter()
    numbers: list[int] = []
    wrong: list[str] = []

    def add(self, name: str, amount: int) -> None:
        _maybe_fail("first handler")
        self.sums[name] += amount

    def read(self, number: int) -> None:
        self.numbers.append(number)

    def complain(self, text: str) -> None:
        self.wrong.append(text)

    def expect(self, name: str, amount: int) -> None:
        if self.sums[name] != amount:
            self.wrong.append(f"a phase began with {name} at {self.sums[name]}, not {amount}")


class Items(smp.Source[int]):
    """The items, in parts of several. A short `range` would be split into parts of one."""

    def parts(self) -> range:
        return range(0, ITEMS, PART_ITEMS)

    def read(self, part: int, cursor: int | None) -> Iterator[tuple[list[int], int]]:
        if cursor is None:
            yield list(range(part, part + PART_ITEMS)), PART_ITEMS

    def size(self, part: int) -> int:
        return PART_ITEMS


def take(ballast: bytes, item: int) -> None:
    Listener.at(item % LISTENERS).count(item)
    if item == ITEMS - 3:
        _fail_while_broken()


def square(n: int) -> int:
    Total.at().add("tasks", 1)
    if n == 0:
        _fail_while_broken()
    _maybe_fail("task")
    if world.current.fails("task's process"):
        raise Signalled
    return n * n


def pay(ticket: smp.Ticket, amount: int, takes_s: float) -> int:
    outside = world.current
    with outside.trying(ticket):
        outside.spend(takes_s)
        paid = outside.bank.pay(outside.job(), ticket, amount)
        outside.spend(takes_s / 4)
        _maybe_fail("effect")
    return paid


def drown() -> None:
    Total.at().complain("the message of a task that failed was sent")
    raise RuntimeError


def wake(flood: bool) -> None:
    Total.at().add("timers", 1)
    if flood:
        for number in range(FLOOD):
            Listener.at(1).hear(FLOODER, number)
        for number in range(DAMMED):
            Dam.at().let_through(number ^ 1)
        smp.submit(drown, failed=Dam.at().open, retries=1)
    _fail_while_broken()


def arguments(flood: bool = False, payers: bool = False, skewed: bool = False) -> list[object]:
    """The arguments for `start`."""
    return [list(range(TALKERS)), flood, payers, skewed]


def start(talkers: list[int], flood: bool, payers: bool, skewed: bool) -> None:
    world.current.starts[world.current.job()] += 1
    send_first(talkers, flood, payers, skewed)


def send_first(talkers: list[int], flood: bool, payers: bool, skewed: bool) -> None:
    while talkers:  # It uses the list up, so a second call with it would start nobody.
        Talker.at(talkers.pop(0)).talk()
    for payer in range(PAYERS * payers):
        Payer.at(payer).pay_next(0)
    for grinder in GRINDERS * skewed:
        Grinder.at(grinder).grind(0)
    smp.feed(Items(), partial(take, bytes(LARGE_PLAN_BYTES * payers)))
    smp.after(0.02, wake, flood)
    for n in range(TASKS):
        smp.submit(square, n, then=partial(Total.at().add, "squares"), retries=RETRIES)
    for n in range(EFFECTS):
        smp.effect(pay, 10, 0.0, key=n, then=partial(Total.at().add, "paid"), retries=RETRIES)
    smp.when_idle(second_phase)


def second_phase() -> None:
    Total.at().expect("tasks", TASKS)
    Total.at().expect("paid", 10 * EFFECTS)
    Total.at().expect("counted", ITEMS)
    Listener.all().hear(HERALD, 0)
    for listener in range(LISTENERS):
        Listener.at(listener).hear(HERALD, 1)
    Listener.all().report()
    for mayfly in range(MAYFLIES):
        Mayfly.at(mayfly).hatch()
    Mayfly.all().haunt()
    for mayfly in range(MAYFLIES):
        Mayfly.at(mayfly).die()
    smp.when_idle(third_phase)


def third_phase() -> None:
    Total.at().expect("items", sum(range(ITEMS)))
    Listener.at(0).run(LEGS)


def check(run: smp.Run, flood: bool, payers: bool, skewed: bool) -> None:
    """Raise `Violation` if a finished run shows that an invariant was broken."""
    total, listeners = run.states(Total).get(None, Total()), run.states(Listener)
    for text in (text for listener in listeners.values() for text in listener.wrong):
        raise Violation("order", text)
    for text in total.wrong:
        raise Violation("exactly once", text)
    expected = {
        "counted": ITEMS,
        "items": sum(range(ITEMS)),
        "tasks": TASKS,
        "squares": sum(n * n for n in range(TASKS)),
        "paid": 10 * EFFECTS,
        "timers": 1,
        "races": 1,
    }
    expected |= {"instalments": PAYERS * INSTALMENTS} if payers else {}
    expected |= {"grinders": len(GRINDERS)} if skewed else {}
    if (sums := dict(total.sums)) != expected:
        raise Violation("exactly once", f"the sums are {sums}, not {expected}")
    paid = world.current.bank.paid[run._origin.run]
    if Counter(paid) != Counter(range(EFFECTS + PAYERS * INSTALMENTS * payers)):
        raise Violation("exactly once", f"the bank has applied the effects {paid}")
    for key in range(LISTENERS):
        said = dict.fromkeys(range(TALKERS), ROUNDS) | {HERALD: 2}
        if listeners[key].heard != said | ({FLOODER: FLOOD} if flood and key == 1 else {}):
            raise Violation("exactly once", f"listener {key} has heard {listeners[key].heard}")
    results = [record[1:3] for record in run.results()]
    for talker in range(TALKERS):
        if (rounds := [round for who, round in results if who == talker]) != list(range(ROUNDS)):
            raise Violation("order", f"the results of talker {talker} are {rounds}")
    if run.states(Gate)[None].entered != TALKERS * ROUNDS:
        raise Violation("exactly once", "not every round has passed the gate")
    if flood and run.states(Dam)[None].passed != DAMMED:
        raise Violation("exactly once", "not every message has passed the dam")
    if len(run.states(Relay)) + len(run.states(Mayfly)):
        raise Violation("exactly once", "a closed flow exists")
