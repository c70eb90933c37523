"""What tasks and effects mean, on the simulator and through its faults."""

from collections import Counter

import pytest

import smpdc_mpi as smp
from smpdc_mpi.sim.simulation import RunFailed


@pytest.mark.parametrize("seed", range(3))
def test_what_a_task_sends_emits_submits_and_feeds_counts_once(bench, seed):
    program = bench.write("""
        class Log(smp.Flow[int]):
            seen: list = []

            def add(self, what):
                self.seen.append(what)

        def item(pair):
            smp.emit(("item", *pair))

        def child(n):
            return ("child", n)

        def parent(n):
            for step in range(3):
                Log.at(n).add(step)
            smp.emit(("parent", n))
            smp.submit(child, n, then=smp.emit)
            smp.feed([(n, 0), (n, 1)], item)
            if note(f"tries{n}") == 1:
                raise RuntimeError
            return "returned"

        def start():
            for n in range(10):
                smp.submit(parent, n, then=Log.at(n).add, retries=1)
    """)
    run = smp.simulate(program, seed=seed)
    assert [log["seen"] for log in run.states("Log").values()] == [[0, 1, 2, "returned"]] * 10
    assert Counter(run.results()) == Counter(
        each
        for n in range(10)
        for each in [("parent", n), ("child", n), ("item", n, 0), ("item", n, 1)]
    )


def test_a_task_draws_the_same_numbers_on_every_try_and_any_number_of_ranks(bench):
    program = bench.write("""
        def draw(name):
            number = smp.rng().random()
            if note(f"draws {name}", number) == 1:
                raise RuntimeError
            if len(name) < 3:
                smp.submit(draw, name + "'", then=smp.emit, retries=1)
            return name, number

        def submit(n):
            smp.submit(draw, str(n), then=smp.emit, retries=1)

        def start():
            smp.feed(range(6), submit)
    """)
    alone = dict(smp.simulate(program, ranks=1, faults=False).results())
    assert dict(smp.simulate(program, ranks=4, faults=False).results()) == alone
    assert dict(smp.simulate(program, ranks=3).results()) == alone
    assert len(set(alone.values())) == 18
    for name, number in alone.items():
        assert set(bench.notes(f"draws {name}")) == {str(number)}


def test_pickled_parameters_reach_a_task_or_effect_and_its_callbacks(bench):
    program = bench.write("""
        import re

        def match(pattern: smp.Pickled[re.Pattern], text):
            return re.compile(pattern.match(text)[0])

        def matched(pattern: smp.Pickled[re.Pattern]):
            smp.emit(pattern.pattern)

        def refuse(ticket, pattern: smp.Pickled[re.Pattern]):
            raise RuntimeError

        def failed(failure):
            smp.emit(("failed", failure.args[0].pattern))

        def start():
            smp.submit(match, re.compile("a+"), "aab", then=matched)
            smp.submit(match, re.compile("x"), "aab", failed=failed)
            smp.effect(refuse, re.compile("y"), key=1, failed=failed)
    """)
    results = smp.simulate(program, faults=False).results()
    assert Counter(results) == Counter(["aa", ("failed", "x"), ("failed", "y")])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("smp.submit(lambda: 1)", "A lambda cannot be sent"),
        ("smp.submit(plain)", "cannot take what it would be given"),
        ("smp.submit(plain, 1, then=start)", "cannot take what it would be given"),
        ("smp.submit(plain, object())", "argument n"),
        ("smp.submit(smp.emit, 1)", "runs a module-level function"),
        ("smp.submit(awaited)", "would run nothing"),
        ("smp.submit(generator)", "would run nothing"),
        ("smp.submit(plain, 1, retries=-1)", "count of further tries"),
        ("smp.submit(plain, 1, retries=None)", "count of further tries"),
        ("smp.submit(plain, 1, timeout='5')", "positive number of seconds"),
        ("smp.submit(plain, 1, timeout=0)", "positive number of seconds"),
        ("smp.effect(plain, key=None)", "needs a `key`"),
        ("smp.publish('', b'')", "path of a file"),
        ("smp.publish('a', 5)", "bytes or text, not int"),
    ],
)
def test_a_mistaken_call_is_refused_where_it_is_made(bench, call, words):
    program = bench.write(f"""
        def plain(n): pass
        async def awaited(): pass
        def generator(): yield
        def start(): {call}
    """)
    with pytest.raises(RunFailed, match=f"(?s){words}.*`start` failed"):
        smp.simulate(program, ranks=1, faults=False)


ASKING = """
    def act(ticket, what):
        note("acts", ticket.key)
        return "done"

    def other(ticket, what):
        pass

    def start():
        smp.effect(act, {first}, key="k", then=smp.emit)
        smp.effect({fn}, {second}, key="k", then=smp.emit)
        smp.when_idle(late)

    def late():
        smp.effect({fn}, {second}, key="k", then=smp.emit)
"""


def test_the_same_request_runs_once_and_answers_everyone(bench):
    first, second = "{'a': {0, 8}, 'b': 1}", "{'b': 1, 'a': {8, 0}}"
    program = bench.write(ASKING.format(first=first, second=second, fn="act"))
    assert list(smp.simulate(program, faults=False).results()) == ["done"] * 3
    assert bench.notes("acts") == ["k"]


@pytest.mark.parametrize(("fn", "second"), [("act", "'YQ=='"), ("other", "b'a'")])
def test_a_key_with_another_request_is_an_error_and_the_first_is_still_done(bench, fn, second):
    program = bench.write(ASKING.format(first="b'a'", second=second, fn=fn))
    with pytest.raises(RunFailed, match="The effect key 'k' was used before"):
        smp.simulate(program, faults=False)
    assert bench.notes("acts") == ["k"]


def test_a_failed_effect_frees_its_key_and_an_asker_without_failed_gets_tries_of_its_own(bench):
    program = bench.write("""
        def act(ticket, n):
            if note(f"acts {ticket.key}") <= 2:
                raise RuntimeError("declined")
            return ticket.key, n

        def again(failure):
            assert (failure.args, failure.cause) == ((1,), "exception")
            smp.effect(act, 2, key="again", then=smp.emit)

        def tell(failure):
            smp.emit(("failed", *failure.args))

        def start():
            smp.effect(act, 1, key="again", failed=again, retries=1)
            smp.effect(act, 3, key="shared", failed=tell, retries=1)
            smp.effect(act, 3, key="shared", then=smp.emit)
    """)
    results = smp.simulate(program, faults=False).results()
    assert sorted(results) == [("again", 2), ("failed", 3), ("shared", 3)]


@pytest.mark.parametrize("seed", range(3))
def test_the_last_version_published_is_the_one_that_stays(bench, seed):
    program = bench.write("""
        class Writer(smp.Flow):
            def write(self, version):
                smp.publish(HOME / "out/deep/file", str(version))
                if version < 30:
                    smp.after(0.004, self.write, version + 1)

        def start():
            Writer.at().write(0)
    """)
    smp.simulate(program, seed=seed)
    files = {path.name: path.read_text() for path in (bench.folder / "out/deep").iterdir()}
    assert files == {"file": "30"}
