import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import until

import smpdc_mpi as smp
from smpdc_mpi.cli import send as command
from smpdc_mpi.flows.errors import Refused

PROGRAM = """
    from pathlib import Path
    import smpdc_mpi as smp

    class Log(smp.Flow):
        seen: list = []

        def note(self, *values):
            self.seen.append(values)

        def pair(self, first, second=0):
            pass

        def named(self, *, name):
            pass

        def need(self, path):
            self.seen.append(Path(path).read_text())

        def wait(self):
            if not Path("enough").exists():
                smp.after(0.02, self.wait)

    def start(label: str = "", *, wait: bool = False):
        if label == "bad":
            raise ValueError(label)
        if wait:
            Log.at("keeper").wait()
"""


@pytest.fixture
def send(shell):
    """The command in this process, which spares the start of one for each message."""
    shell.write("log.py", PROGRAM)

    def send(*words):
        command.send.main([str(shell.folder / "log.run"), *map(str, words)], standalone_mode=False)

    return send


def seen(shell):
    states = smp.open(shell.folder / "log.run").states("Log")
    return {key: state["seen"] for key, state in states.items() if state["seen"]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-5", -5),
        ("1e3", 1000.0),
        ("None", None),
        ("'5'", "5"),
        ("'a # b'", "a # b"),
        ("1,'a'", (1, "a")),
        ("{'a': [b'x']}", {"a": [b"x"]}),
        pytest.param("1" + "0" * 5000, 10**5000, id="huge"),
    ],
)
def test_a_literal_is_its_value(text, value):
    found = command.literal(text)
    assert (type(found), found) == (type(value), value)


@pytest.mark.parametrize(
    "text",
    ["", "a b", "007", "2030-01-31", "12 # of 20", "...", "it's", "{[]}", "\udcff", "(" * 999],
    ids=lambda text: ascii(text[:12]),
)
def test_anything_else_is_text(text):
    assert command.literal(text) == text


def test_a_finished_run_is_extended_once_and_a_mistake_stores_nothing(shell, send):
    with pytest.raises(Refused, match="holds no run"):
        send("Log", "note")
    shell.smpdc("run", "log.py")
    for words, cause in [
        (["Lag", "note"], "no flow class Lag. It has: Log"),
        (["smp.Input:a", "record", 1, 2], "no flow class"),
        (["Log", "nose"], "no handler nose. Its handlers are: .*note"),
        (["Log", "pair"], "takes 1 to 2 arguments, not 0"),
        (["Log", "pair", 1, 2, 3], "takes 1 to 2 arguments, not 3"),
        (["Log", "named", 1], "needs keyword arguments"),
        (["Log:1.5", "note"], "put it in quotes"),
        (["Log", "note", "[...]"], "cannot be sent"),
    ]:
        with pytest.raises(Refused, match=cause):
            send(*words)
    assert not list(shell.folder.glob("log.run/inbox/*"))

    shell.smpdc("send", "log.run", "Log:-1", "note", "-5", "-high", "--help", "é", "[1.5]")
    send("Log:-1", "note", "--", "-6")
    for key in ("", ":a:b", ":'7'", ":7", ":1,'a'", ":b'x'"):
        send(f"Log{key}", "note")
    assert shell.status("log.run")["state"] == "interrupted"
    expected = {key: [()] for key in (None, "a:b", "7", 7, (1, "a"), b"x")}
    expected[-1] = [(-5, "-high", "--help", "é", [1.5]), (-6,)]
    for flags in (["--fresh"], []):
        shell.smpdc("run", "log.py", *flags)
        assert seen(shell) == expected


def test_a_message_to_a_failed_run_waits_behind_the_one_that_failed(shell, send):
    shell.smpdc("run", "log.py", "--", "bad", code=1)
    with pytest.raises(Refused, match="has not committed its `start`"):
        send("Log", "note")
    shell.smpdc("run", "log.py")
    send("Log:1", "need", "late.txt")
    shell.smpdc("run", "log.py", code=1)
    send("Log:1", "note", 1)
    send("Log:2", "note", 2)
    shell.smpdc("run", "log.py", code=1)
    assert seen(shell) == {2: [(2,)]}
    shell.write("late.txt", "here")
    shell.smpdc("run", "log.py")
    assert seen(shell) == {1: ["here", (1,)], 2: [(2,)]}


def test_a_message_goes_with_the_run_that_fresh_discards(shell, send):
    shell.smpdc("run", "log.py")
    send("Log", "note", "discarded")
    shell.smpdc("run", "log.py", "--fresh", "--", "other")
    assert seen(shell) == {}
    send("Log", "note", "kept")
    shell.smpdc("run", "log.py", "--fresh", "--", "bad", code=1)
    send("Log", "note", "too")
    shell.smpdc("run", "log.py", "--", "other")
    assert seen(shell) == {None: [("kept",), ("too",)]}


def test_many_senders_are_heard_once_and_in_order_through_kills(shell, send):
    line = ["run", "log.py", "--commit-interval", 0.02, "--", "--wait"]
    senders, rounds, each = range(6), [2, 1, 3], 10

    def speak(sender, first):
        for number in range(first, first + each):
            send(f"Log:{sender % 3}", "note", sender, number)

    with ThreadPoolExecutor(len(senders)) as pool:
        for turn, ranks in enumerate(rounds):
            job = shell.start(*line, np=ranks)
            until(lambda n=ranks: (h := shell.head("log.run")) and h.owner and h.ranks == n)
            taken = shell.head("log.run").inbox
            speaking = [pool.submit(speak, sender, turn * each) for sender in senders]
            until(lambda taken=taken: shell.head("log.run").inbox > taken)
            job.kill(random.Random(turn))
            for future in speaking:
                future.result()
    shell.write("enough", "")
    shell.smpdc(*line)
    logs = seen(shell)
    for sender in senders:
        heard = [number for who, number in logs[sender % 3] if who == sender]
        assert heard == list(range(len(rounds) * each))
