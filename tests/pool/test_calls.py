"""A pool's calls in the simulator, with kills and rollbacks at any moment."""

import subprocess
import sys

import pytest

import smpdc_mpi as smp
from smpdc_mpi.pool import dispatcher
from smpdc_mpi.pool.frames import KEY_BYTES, decode_results
from smpdc_mpi.runtime.engine import restore
from smpdc_mpi.store.script_record import CALLS


def outcome(desk, text, *args, **options):
    """What the script's `main` has emitted, once."""
    (result,) = desk.results(text, *args, **{"faults": False} | options)
    return result


DRAWS = """
    import random
    import numpy as np

    random.seed(1)
    OWN = np.random.default_rng(2)

    def draw(n, scale=1):
        return n * scale, int(smp.rng().integers(1 << 60)), random.random(), OWN.random()

    def main(extra: int):
        with smp.Pool() as pool:
            found = list(pool.map(draw, [*range(100, 100 + extra), *range(30), 3, 3]))[extra:]
            for step in range(4):
                found += pool.map(lambda x: draw(x[1] % 7 + step), found[-6:])
            found.append(pool.submit(draw, 5, scale=2).result())
        smp.emit(found)
"""


def test_results_and_random_numbers_depend_on_neither_ranks_nor_kills_nor_other_calls(desk):
    expected = outcome(desk, DRAWS, 0, ranks=1)
    assert [each[0] for each in expected[:32]] == [*range(30), 3, 3]
    assert all(len({each[column] for each in expected}) == 57 for column in (1, 2, 3))
    assert outcome(desk, DRAWS, 7, ranks=4) == expected
    assert outcome(desk, DRAWS, 0, faults=True) == expected


def test_no_committed_call_is_run_again_even_if_its_result_was_on_its_way(desk, monkeypatch):
    text = """
        def main():
            with smp.Pool() as pool:
                smp.emit(sum(pool.map(lambda n: n, range(400))))
    """

    def stored_calls(seed):
        run = desk.run(text, seed=seed, ranks=4)
        assert list(run.results()) == [sum(range(400))]
        keys = b"".join(decode_results(data).keys for _, data in run._snapshot.frames(CALLS))
        return len(keys) // KEY_BYTES

    monkeypatch.setattr(dispatcher, "_CHUNK_CALLS", 2)
    with monkeypatch.context() as without:
        without.setattr(restore, "_results_of_calls", lambda _: [])
        seed = next(seed for seed in range(40) if stored_calls(seed) > 400)
    assert {stored_calls(each) for each in range(seed + 3)} == {400}


def test_a_loop_that_decides_by_the_order_of_completion_repeats_it(desk):
    text = """
        class Order(smp.Flow):
            def note(self, n):
                smp.emit(n)

        def main():
            with smp.Pool() as pool:
                for future in pool.as_completed([pool.submit(abs, -n) for n in range(25)]):
                    Order.at().note(future.result())
                    smp.wait()
    """
    orders = [desk.results(text, seed=seed) for seed in range(6)]
    assert all(sorted(order) == list(range(25)) for order in orders)
    assert any(order != list(range(25)) for order in orders)


def test_it_is_an_executor_of_the_standard_library(desk):
    text = """
        import concurrent.futures as cf
        import operator

        def main():
            with smp.Pool() as pool:
                futures = [pool.submit(pow, n, 2) for n in range(20)]
                assert futures[-1].cancel() and not futures[0].cancel()
                done, _ = cf.wait(futures[:5])
                rest = sorted(each.result() for each in cf.as_completed(futures[5:-1]))
                late = pool.map(operator.add, (n for n in range(6000)), range(9000), chunksize=7)
                chained = []
                pool.submit(bytes, 2).add_done_callback(lambda it: chained.append(it.result()))
            try:
                pool.submit(abs, 1)
            except RuntimeError as error:
                smp.emit((len(done), rest[-1], sum(late), chained, str(error)[:28]))
    """
    assert outcome(desk, text) == (5, 18**2, 5999 * 6000, [b"\0\0"], "This pool has been shut down")


def test_an_endless_input_is_read_as_far_on_any_number_of_ranks(desk):
    text = """
        import itertools

        def main():
            numbers = itertools.count()
            with smp.Pool() as pool:
                results = pool.map(abs, numbers)
                last = next(itertools.islice(results, 3000, None))
            smp.emit((last, next(numbers)))
    """
    assert outcome(desk, text, ranks=1) == outcome(desk, text, ranks=3) == (3000, 6400)


FAILING = """
    from smpdc_mpi.sim.tasks import Signalled

    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def work(n):
        if n == 21:
            raise KeyError(n)
        if n == 22:
            raise Odd(1, 2)
        if n == 23:
            smp.emit(n)
        if n == 24:
            return (each for each in [])
        if n == 35:
            raise Signalled
        return n

    def main():
        with smp.Pool() as pool:
            futures = [pool.submit(work, n) for n in range(60)]
        errors = {n: each.exception() for n, each in enumerate(futures) if each.exception()}
        assert all(each.result() == n for n, each in enumerate(futures) if n not in errors)
        smp.emit({n: f"{error!r} {error.__cause__}" for n, error in errors.items()})
"""


def test_a_failure_or_crash_is_pinned_on_its_call(desk):
    errors = outcome(desk, FAILING)
    assert list(errors) == [21, 22, 23, 24, 35]
    assert errors[21].startswith("KeyError(21)") and "raise KeyError(n)" in errors[21]
    assert "worker.py" not in errors[21]
    assert "Odd: 1 and 2" in errors[22]
    assert "cannot send, emit or submit" in errors[23]
    assert "result of the call cannot be pickled" in errors[24]
    assert "A call of work crashed" in errors[35]


def test_a_map_gives_the_results_before_a_failure_and_retries_are_counted(desk):
    text = """
        def work(n):
            if n == 30:
                with open("tries", "a") as file:
                    file.write(".")
                raise ValueError(n)
            return n

        def main():
            found = []
            try:
                found.extend(smp.Pool(retries=2).map(work, range(50)))
            except ValueError:
                smp.emit(found)
    """
    assert outcome(desk, text) == list(range(30))
    assert (desk.folder / "tries").read_text() == "..."


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("pool.submit(use, 1, lock=Lock())", "use: the argument lock cannot be pickled"),
        ("pool.map(use, [1, Lock()])", "use: the argument number 1 cannot be pickled"),
        ("pool.submit(lambda: pool)", "a pool stays in `main`"),
        ("LOCK = Lock(); pool.submit(use, 1)", "`main` has changed program.LOCK"),
        ("pool.submit(smp.Pool).result()", "Only a script's `main` can use a pool"),
        ("pool.submit(7)", "A pool runs a function"),
        ("smp.Pool(2, initializer=use, initargs=(1,))", "Call the initializer yourself in `main`"),
        ("smp.Pool(mp_context=None)", "smp.Pool takes no `mp_context`. Leave it out"),
        ("smp.Pool(retry=1)", "smp.Pool takes no `retry`. It takes `max_workers`, `retries`"),
        ("smp.Pool(timeout=0)", "positive number of seconds"),
    ],
)
def test_a_mistake_is_named(desk, line, said):
    text = f"""
        from threading import Lock
        LOCK = Lock()

        def use(n, lock=None):
            return LOCK.locked()

        def main():
            global LOCK
            pool = smp.Pool()
            assert pool.submit(use, 0).result() is False
            {line}
    """
    assert said in desk.failure(text)


def test_a_pool_outside_a_job_says_where_it_belongs():
    with pytest.raises(RuntimeError, match=r"inside `def main.*`smpdc run FILE"):
        smp.Pool()


def test_a_call_sees_the_globals_that_main_has_set(desk):
    desk.write("settings.py", "SHIFT = 0\n")
    text = """
        import functools
        import numpy as np
        import settings

        SCALE, TABLE, ARRAY, _memo = 1, {"a": 0}, np.zeros(3), {}

        class Config:
            offset = 0

        @functools.cache
        def cached():
            return SCALE

        def by_hand():
            if "scale" not in _memo:
                _memo["scale"] = SCALE
            return _memo["scale"]

        def look(_):
            found = SCALE, TABLE["a"], int(ARRAY[1]), Config.offset, settings.SHIFT
            return (*found, cached(), by_hand())

        def main():
            global SCALE
            seen = []
            with smp.Pool() as pool:
                seen.append(set(pool.map(look, range(9))))
                for n in (2, 3):
                    SCALE = TABLE["a"] = ARRAY[1] = Config.offset = settings.SHIFT = n
                    seen.append(pool.map(lambda x: look(x), range(9)))
            smp.emit([set(each) for each in seen])
    """
    assert outcome(desk, text) == [{(1, 0, 0, 0, 0, 1, 1)}, {(2,) * 7}, {(3,) * 7}]


def test_a_large_argument_is_pickled_once_and_unpickled_once_in_each_process(desk):
    text = """
        import itertools
        import numpy as np

        def note(what):
            with open("notes", "a") as file:
                file.write(what)

        class Data:
            def __init__(self):
                self.array = np.arange(50_000)
            def __reduce_ex__(self, protocol):
                note("p" * (protocol == 5))
                return Data, (), vars(self)
            def __setstate__(self, state):
                note("u")
                vars(self).update(state)

        def pick(data, n):
            return int(data.array[n])

        def main():
            data = Data()
            with smp.Pool() as pool:
                found = list(pool.map(pick, itertools.repeat(data), range(40)))
                found += pool.map(partial(pick, data), range(40, 80))
                found += [pool.submit(pick, data, n=n).result() for n in range(80, 90)]
            smp.emit(found)
    """
    assert outcome(desk, text, ranks=2) == list(range(90))
    assert (desk.folder / "notes").read_text() == "puu"


@pytest.mark.parametrize("size", [3, 50_000])
def test_no_call_sees_what_another_or_main_later_does_to_an_argument(desk, size):
    text = """
        import itertools
        import numpy as np

        def spoil(array, n):
            first = int(array[0])
            array[0] += n > 20
            return first

        def main(size: int):
            array = np.zeros(size)
            with smp.Pool() as pool:
                found = list(pool.map(spoil, itertools.repeat(array), range(60)))
                array[1] = 1
                found += pool.map(partial(spoil, array), range(60))
                futures = []
                for array[0] in range(9):
                    futures.append(pool.submit(spoil, array, 99))
            smp.emit((set(found), [each.result() for each in futures]))
    """
    assert outcome(desk, text, size) == ({0}, list(range(9)))


def test_functions_and_classes_that_main_makes_travel(desk):
    text = """
        import dataclasses

        def main():
            global late

            @dataclasses.dataclass
            class Point:
                x: int

            def factorial(n):
                return n * factorial(n - 1) if n else 1

            def late(point):
                return Point(factorial(point.x))

            smp.emit([each.x for each in smp.Pool().map(late, [Point(3), Point(4)])])
    """
    assert outcome(desk, text) == [6, 24]


def test_a_call_goes_on_from_its_checkpoint_with_the_same_random_numbers(desk):
    text = """
        def walk(n):
            step, total = smp.restore((0, 0))
            if step:
                open("resumed", "w").close()
            while step < 40:
                step, total = step + 1, total + int(smp.rng().integers(1000))
                smp.checkpoint((step, total))
            return total

        def main():
            smp.emit(list(smp.Pool().map(walk, [1, 1, 2])))
    """
    expected = outcome(desk, text)
    assert len(set(expected)) == 3 and not (desk.folder / "resumed").exists()
    assert all(outcome(desk, text, seed=seed, faults=True) == expected for seed in range(6))
    assert (desk.folder / "resumed").exists()


@pytest.mark.slow
def test_results_are_typed(tmp_path):
    (tmp_path / "typed.py").write_text(
        "from collections.abc import Iterator\nfrom concurrent.futures import Future\n"
        "from typing import assert_type\nimport smpdc_mpi as smp\n"
        "def half(n: int) -> float: return n / 2\n"
        "with smp.Pool() as pool:\n"
        "    assert_type(pool.map(half, range(3)), Iterator[float])\n"
        "    assert_type(next(pool.as_completed([pool.submit(half, 1)])), Future[float])\n"
        "    pool.submit(half, 'a')  # type: ignore[arg-type]\n"
        "    pool.map(half, ['a'])  # type: ignore[arg-type]\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", str(tmp_path / "typed.py")]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(
    ("value", "line", "said"),
    [
        ("[time.time_ns()]", "len(VALUE)", "program.VALUE, which has another value in each"),
        ("0", "np.memmap('out', mode='w+', shape=3)", "this writable memory map"),
    ],
)
def test_what_a_call_would_not_share_with_main_is_refused(desk, value, line, said):
    text = f"""
        import time
        import numpy as np
        VALUE = {value}

        def work(argument):
            return VALUE

        def main():
            smp.Pool().submit(work, {line}).result()
    """
    assert said in desk.failure(text)
