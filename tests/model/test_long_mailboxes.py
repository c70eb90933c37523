"""A long mailbox runs its messages in the order of a plain scan, with few tests of the guards."""

import random
from types import SimpleNamespace

import pytest

from smpdc_mpi.runtime.actors import mailboxes
from smpdc_mpi.runtime.actors.guard_index import GuardIndex
from smpdc_mpi.runtime.actors.handlers import Handler

COUNTED = """
import random
import numpy as np

TESTS = [0]

def is_due(self, step, *_, **__):
    TESTS[0] += 1
    return {guard}

class Tile(smp.Flow):
    step: int = 0
    ready: bool = True

    @smp.when(is_due)
    def halo(self, step, row=None, *, side=0):
        self.step += 1

    @smp.when(is_due)
    def corner(self, step):
        self.step += 1

    def plain(self):
        pass

def start(count: int, order: str):
    steps = list(range(count))[::-1]
    if order == "shuffled":
        random.Random(1).shuffle(steps)
    tile = Tile.at()
    tile.plain()
    for step in steps:
        {send}
"""
KINDS = {
    "equal": ("step == self.step", "tile.halo(step)"),
    "field on the left": ("self.step == step", "tile.halo(step)"),
    "sum": ("self.step + 1 == step", "tile.halo(step + 1)"),
    "and": ("self.ready and step == self.step", "tile.halo(step)"),
    "less": ("step < self.step + 1", "tile.halo(step)"),
    "at least": ("step >= -self.step", "tile.halo(-step)"),
    "chain": ("self.step <= step < self.step + 1", "tile.halo(step + 0.5)"),
    "text": ("step == f'{self.step:05}'", "tile.halo(f'{step:05}')"),
    "tuple": ("step <= (self.step, 'b')", "tile.halo((step, 'a'))"),
    "two handlers": ("step == self.step", "(tile.halo if step % 2 else tile.corner)(step)"),
    "plain between": ("step == self.step", "tile.halo(step); tile.plain()"),
    "array": ("step == self.step", "tile.halo(step, np.zeros(9))"),
    "keywords": ("step == self.step", "tile.halo(side=1, step=step)"),
    "to all": ("step == self.step", "Tile.all().halo(step)"),
    "one odd value": ("step == self.step or step == None", "tile.halo(step if step else None)"),
}


@pytest.mark.parametrize("order", ["backwards", "shuffled"])
@pytest.mark.parametrize("kind", KINDS)
def test_guard_tests_grow_as_the_messages_do(desk, monkeypatch, kind, order):
    tests, call = [], Handler.call_guard
    monkeypatch.setattr(Handler, "call_guard", lambda *args: tests.append(1) or call(*args))
    guard, send = KINDS[kind]
    run = desk.run(COUNTED.format(guard=guard, send=send), 600, order, ranks=1, faults=False)
    assert run.states("Tile")[None]["step"] == 600
    assert 600 < len(tests) < 12 * 600


def test_guard_tests_grow_as_the_messages_do_after_a_resume(shell):
    text = COUNTED.format(guard="step == self.step", send="tile.halo(step + 1)")
    finish = "def finish(run): print(TESTS[0])"
    shell.write("p.py", f"import smpdc_mpi as smp\n{text}\n{finish}")
    assert "blocked" in shell.smpdc("run", "p.py", "--", 2000, "shuffled", code=1).err
    shell.smpdc("send", "p.run", "Tile", "halo", 0)
    assert 2000 < int(shell.smpdc("run", "p.py", "--", 2000, "shuffled").out) < 12 * 2000


# Two handlers have random guards. Every message sets the fields, which those compare with.
RANDOM = """
from math import inf, nan

class Even:
    "Equal to every even number. It never leaves a comparison to the other side."
    def __eq__(self, other):
        return type(other) is int and other % 2 == 0

ODD = [Even(), float("nan"), [1], 1j]

class Box(smp.Flow[int]):
    a: object = None
    b: object = None
    odd: int = -1
    is_open: bool = False
    order: list = []

    @property
    def c(self):
        return ODD[self.odd] if self.odd >= 0 else self.a

    @smp.when(lambda self, x, *_: self.is_open or ({}))
    def first(self, x, number, fields):
        self._set(number, fields)

    @smp.when(lambda self, x, *_: self.is_open or ({}))
    def second(self, x, number, fields):
        self._set(number, fields)

    def plain(self, x, number, fields):
        self._set(number, fields)

    def _set(self, number, fields):
        self.order.append(number)
        self.a, self.b, self.odd = fields
        self.is_open |= number < 0

def start():
    for name, *args in {}:
        getattr(Box.at(0), name)(*args)
"""
VALUES = [
    lambda rng: rng.choice([rng.randrange(40), rng.randrange(80) / 2, True, float("inf")]),
    lambda rng: rng.choice("abcdef") * rng.randrange(4),
    lambda rng: (rng.randrange(5), *rng.choice([(), ("a",), ("b",), ("a", 1), ("b", 2.5)])),
]


def random_guard(rng, operators):
    def comparison():
        op, other = rng.choice(operators), rng.choice(["self.a", "self.b"])
        forms = [f"x {op} {other}", f"{other} {op} x", f"self.a {op} x {op} self.b"]
        return rng.choice([*forms, *forms, "x == self.c", "self.c == x"])

    forms = ["{}", "{} and {}", "{} and not {}", "{} and ({} or {})", "self.a != self.b and {}"]
    return rng.choice(forms).format(comparison(), comparison(), comparison())


def scanned(box, messages):
    """The numbers of the messages, in the order of a scan from the oldest on."""
    flow = SimpleNamespace(a=None, is_open=False)
    waiting, order = list(messages), []
    while waiting:
        message = next(m for m in waiting if m[0] == "plain" or box[m[0]](flow, m[1]))
        waiting = [each for each in waiting if each is not message]
        order.append(message[2])
        flow.a, flow.b, odd = message[3]
        flow.is_open |= message[2] < 0
        flow.c = box["ODD"][odd] if odd >= 0 else flow.a
    return order


@pytest.mark.parametrize("seed", range(45))
def test_an_index_keeps_the_order_of_a_scan(desk, monkeypatch, seed):
    rng, searches, take = random.Random(seed), [], GuardIndex.take
    monkeypatch.setattr(GuardIndex, "take", lambda *args: searches.append(1) or take(*args))
    monkeypatch.setattr(mailboxes, "_SCANS_PER_INDEX", 0)
    is_mixed, draw = seed % 5 == 0, VALUES[seed % 3]
    operators = ["==", "==", "!="] if is_mixed else ["==", "==", "!=", "<", "<=", ">", ">="]

    def value():
        if is_mixed and rng.random() < 0.3:
            return rng.choice([None, float("nan"), [1], b"a", "z" * 600, rng.choice(VALUES)(rng)])
        return draw(rng)

    # No guard is true before the first plain message, so that the mailbox grows long.
    guards = [f"self.a is not None and ({random_guard(rng, operators)})" for _ in range(2)]
    messages = []
    for number in range(250):
        name = rng.choice(["first", "second"] * 3 + ["plain"] * (number > 60))
        fields = value(), value(), rng.choice([-1] * 20 + [0, 1, 2, 3])
        messages.append((name, value(), number, fields))
    messages.insert(60, ("plain", 0, 250, (None, None, -1)))
    messages.append(("plain", 0, -1, (None, None, -1)))  # This one makes all guards true.
    run = desk.run(RANDOM.format(*guards, messages), ranks=1, faults=seed % 9 == 0, seed=seed)
    box = {"ODD": desk.program.ODD}
    for name, guard in zip(["first", "second"], guards, strict=True):
        box[name] = eval(f"lambda self, x: self.is_open or ({guard})")
    assert run.states("Box")[0]["order"] == scanned(box, messages)
    assert searches or all("self.c == x" in guard for guard in guards)


LATE = """
import numpy as np

class Even:
    def __eq__(self, other):
        return type(other) is int and other % 2 == 0

LIMIT = -1

class Clock(smp.Flow):
    now: object = -1
    ticks: int = 0

    @smp.when({guard})
    def due(self, step):
        smp.emit(step)

    def tick(self):
        self.ticks += 1
        if self.ticks > 9:
            {change}

def start():
    Clock.at().tick()
    for step in {steps}:
        Clock.at().due(step)
    for _ in range(10):
        Clock.at().tick()
"""


def test_a_left_operand_that_never_asks_the_argument_still_decides(desk):
    guard, change = "lambda self, step: LIMIT == step", "globals()['LIMIT'] = Even()"
    text = LATE.format(guard=guard, change=change, steps="range(198, 0, -2)")
    assert desk.results(text, ranks=1, faults=False) == list(range(198, 0, -2))


def test_a_field_that_becomes_a_numpy_number_is_compared_by_its_own_rules(desk):
    guard, change = "lambda self, step: self.now == step", "self.now = np.float32(1)"
    text = LATE.format(guard=guard, change=change, steps="[1 + n * 1e-12 for n in range(99)]")
    assert len(desk.results(text, ranks=1, faults=False)) == 99


def test_a_guard_that_raises_names_the_oldest_message_on_which_it_does(desk):
    guard = "lambda self, step: step > 50 and self.ticks > 9 and step < self.now"
    text = LATE.format(guard=guard, change="self.now = 'late'", steps="[7, 60, *range(99)]")
    report = desk.failure(text)
    assert "Clock.at().due(60)" in report
    assert "'<' not supported between instances of 'int' and 'str'" in report


def test_copies_of_a_message_to_all_are_dropped_when_their_flow_closes(desk):
    text = LATE.format(
        guard="lambda self, step: step == self.now", change="self.close()", steps="range(99)"
    )
    assert desk.results(text.replace("at().due", "all().due"), ranks=1, faults=False) == []
