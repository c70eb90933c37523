import re
import textwrap

import smpdc_mpi as smp

BANK = """
from pathlib import Path

import smpdc_mpi as smp

def is_broken():
    return not Path("mended").exists()

class Account(smp.Flow[int]):
    seen: list[int] = []

    def add(self, number: int) -> None:
        self.seen.append(number)
        Audit.at().note(self.key, number)
        smp.emit([self.key, number])
        if (self.key, number) == (1, 3) and is_broken():
            self.close()
            raise ValueError("three is bad")

class Audit(smp.Flow):
    count: int = 0

    def note(self, key: int, number: int) -> None:
        self.count += 1

def start() -> None:
    for number in range(6):
        for key in range(3):
            Account.at(key).add(number)
    smp.when_idle(smp.emit, "idle")

def finish(run: smp.Run) -> None:
    print("finished")
"""


def program(shell, text):
    head = "from pathlib import Path\nimport smpdc_mpi as smp\n"
    shell.write("p.py", head + textwrap.dedent(text))


def fails(shell, np=None):
    result = shell.smpdc("run", "p.py", "--quiet", np=np, code=1)
    assert len(result.err.splitlines()) < 90
    return result.err


def mend(shell, np=None):
    (shell.folder / "mended").touch()
    shell.smpdc("run", "p.py", np=np)
    return smp.open(shell.folder / "p.run")


def test_a_raising_handler_leaves_no_trace_stops_only_its_flow_and_is_tried_again(shell):
    shell.write("p.py", BANK)
    for ranks in (2, None):
        result = shell.smpdc("run", "p.py", np=ranks, code=1)
        assert result.err.count("ValueError: three is bad") == 1
        assert "Account.at(1).add(3)" in result.err
        assert "smpdc_mpi" not in result.err
        assert "finished" not in result.out
        run = smp.open(shell.folder / "p.run")
        seen = {key: state["seen"] for key, state in run.states("Account").items()}
        assert seen == {0: [*range(6)], 1: [0, 1, 2], 2: [*range(6)]}
        assert run.states("Audit")[None]["count"] == len(list(run.results())) == 15
    status = shell.status("p.run")
    assert (status["state"], status["failed"]) == ("failed", 1)

    run = mend(shell, np=3)
    assert run.states("Account")[1]["seen"] == [*range(6)]
    assert run.states("Audit")[None]["count"] == 18
    results = list(run.results())
    assert (len(results), results.count("idle")) == (19, 1)


def test_very_many_failures_give_a_short_report_grouped_by_cause(shell):
    program(
        shell,
        """
        class Cell(smp.Flow[int]):
            def poke(self) -> None:
                if not Path("mended").exists():
                    raise [KeyError, OSError][self.key % 4 == 0](self.key)
                smp.emit(self.key)

        def item(number: int) -> None:
            Cell.at(number).poke()
            if number % 2 and not Path("mended").exists():
                raise ValueError(number)

        def start() -> None:
            smp.feed(range(20_000), item)
        """,
    )
    report = fails(shell, np=2)
    assert "10,000 items failed: item: ValueError" in report
    assert "5,000 flows failed: Cell.poke: KeyError" in report
    assert "5,000 flows failed: Cell.poke: OSError" in report
    assert len(report.splitlines()) < 30
    assert sorted(mend(shell, np=3).results()) == list(range(20_000))


def test_many_different_causes_still_fit_a_screen_or_two(shell):
    program(
        shell,
        """
        def item(number: int) -> None:
            raise type(f"Error{number}", (Exception,), {})("x" * 100_000)

        def start() -> None:
            smp.feed(range(300), item)
        """,
    )
    report = fails(shell)
    assert "items failed: other causes" in report
    assert sum(map(int, re.findall(r"(\d+) items? failed", report))) == 300
    assert len(report) < 40_000


def test_a_parked_line_is_named_and_sends_nothing_until_its_next_try(shell):
    shell.write("in.txt", "1\n2\nthree\n4\n")
    program(
        shell,
        """
        def item(line: str) -> None:
            smp.emit(line)
            if not Path("mended").exists():
                int(line)

        def start() -> None:
            smp.feed(smp.lines("in.txt"), item)
        """,
    )
    assert re.search(r"in\.txt(:|, line )3", fails(shell))
    assert list(smp.open(shell.folder / "p.run").results()) == ["1", "2", "4"]
    assert list(mend(shell).results()) == ["1", "2", "4", "three"]


def test_flows_blocked_for_ever_are_reported_with_what_they_wait_for(shell):
    program(
        shell,
        """
        class Door(smp.Flow[int]):
            keys: int = 0

            @smp.when(lambda self, guest: self.keys > 0)
            def enter(self, guest: int) -> None:
                smp.emit(guest)

        def start() -> None:
            for guest in range(3000):
                Door.at(guest % 1000).enter(guest)
        """,
    )
    report = fails(shell, np=2)
    assert "1,000 flows blocked: Door.enter waits for" in report
    assert "self.keys > 0" in report
    assert "Door(keys=0)" in report
    assert shell.status("p.run")["pending"] == 3000


def test_a_raising_guard_fails_its_flow_and_keeps_the_order_of_its_mailbox(shell):
    program(
        shell,
        """
        def is_due(self, number):
            if number == 2 and self.opened and not Path("mended").exists():
                raise LookupError("the guard is broken")
            return self.opened if number else self.passed == 3

        class Door(smp.Flow):
            opened: bool = False
            passed: int = 0

            @smp.when(is_due)
            def enter(self, number: int) -> None:
                self.passed += 1
                smp.emit(number)

            def open(self) -> None:
                self.opened = True

        def start() -> None:
            for number in range(5):
                Door.at().enter(number)
            Door.at().open()
        """,
    )
    assert fails(shell).count("LookupError: the guard is broken") == 1
    assert list(mend(shell).results()) == [1, 2, 3, 0, 4]


def test_a_state_that_cannot_be_stored_fails_the_handler_that_made_it(shell):
    program(
        shell,
        """
        class Keeper(smp.Flow[int]):
            things: list = []

            def keep(self, number: int) -> None:
                is_bad = (self.key, number) == (1, 1) and not Path("mended").exists()
                self.things.append(object() if is_bad else number)

        def start() -> None:
            for number in range(3):
                for key in range(2):
                    Keeper.at(key).keep(number)
        """,
    )
    report = fails(shell, np=2)
    assert "Keeper.things cannot be stored" in report
    assert "Keeper.at(1).keep(1)" in report
    states = smp.open(shell.folder / "p.run").states("Keeper")
    assert dict(states) == {0: {"things": [0, 1, 2]}, 1: {"things": [0]}}
    assert mend(shell).states("Keeper")[1] == {"things": [0, 1, 2]}


def test_whatever_a_handler_raises_only_its_flow_fails(shell):
    program(
        shell,
        """
        import sys

        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError

        def recurse():
            recurse()

        def nested(depth):
            return [nested(depth - 1)] if depth else []

        class Odd(smp.Flow[str]):
            def go(self) -> None:
                match self.key:
                    case "exit": sys.exit(0)
                    case "recursion": recurse()
                    case "memory": bytes(1 << 60)
                    case "unprintable": raise Unprintable
                    case "storage": open("/dev/full", "wb", buffering=0).write(b".")
                    case "deep": smp.emit(nested(300))
                    case "long key": Odd.at("k" * 100_000).go()
                    case "huge":
                        import numpy
                        smp.emit(numpy.broadcast_to(0.0, 1 << 40))
                smp.emit(self.key)

        def start() -> None:
            for key in "exit recursion memory unprintable storage deep huge fine".split():
                Odd.at(key).go()
            Odd.at("long key").go()
        """,
    )
    report = fails(shell)
    assert report.count("1 flow failed") == 8, report
    assert list(smp.open(shell.folder / "p.run").results()) == ["fine"]


def test_a_failure_that_does_not_recur_is_only_logged(shell):
    program(
        shell,
        """
        class Shaky(smp.Flow[int]):
            def go(self) -> None:
                smp.emit("once")
                if not Path("tried").exists():
                    Path("tried").touch()
                    raise TimeoutError

        def start() -> None:
            Shaky.at(1).go()
        """,
    )
    assert "TimeoutError" in shell.smpdc("run", "p.py", np=2).err
    assert list(smp.open(shell.folder / "p.run").results()) == ["once"]
