"""Whatever ends a try costs that try, and nothing else."""

import os
import signal
from collections import Counter

from jobs import is_alive, until


def test_each_way_to_fail_costs_only_that_try(bench):
    bench.write("""
        import asyncio, ctypes

        def hang():
            for apart in (False, True):
                note("children", subprocess.Popen(["sleep", "600"], start_new_session=apart).pid)
            time.sleep(600)

        def cancel():
            raise asyncio.CancelledError

        WAYS = {
            "segfault": lambda: ctypes.string_at(0),
            "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "_exit": lambda: os._exit(0),
            "exit": lambda: sys.exit(3),
            "exception": lambda: 1 / 0,
            "cancelled": cancel,
            "unstorable": object,
            "hang": hang,
        }

        def fail(way):
            note("tries", way)
            smp.emit(("from a failed try", way))
            return WAYS[way]()

        def recover(way):
            smp.emit(("tried", way))
            if note(way) < 3:
                WAYS[way]()

        def innocent(n):
            note("innocent", n)
            return ("innocent", n)

        def tell(failure):
            smp.emit(("failed", failure.args, failure.cause, failure.traceback))

        def start():
            for n in range(400):
                smp.submit(innocent, n, then=smp.emit)
                if n % 50 == 49:
                    way = list(WAYS)[n // 50]
                    timeout = 2 if way == "hang" else None
                    smp.submit(fail, way, then=smp.emit, failed=tell, timeout=timeout)
            smp.submit(recover, "exception", retries=2)
            smp.submit(recover, "segfault", retries=5)
    """)
    bench.run(np=2)
    results = bench.results()
    failures = {each[1]: each[2:] for each in results if each[0] == "failed"}
    for way, cause, words in [
        ("segfault", "signal", "in fail"),
        ("kill", "signal", "out of memory"),
        ("_exit", "signal", "exited with status 0"),
        ("exit", "exception", "SystemExit: 3"),
        ("exception", "exception", "ZeroDivisionError"),
        ("cancelled", "exception", "CancelledError"),
        ("unstorable", "exception", "object"),
        ("hang", "timeout", "timed out after 2 s"),
    ]:
        assert failures[way,][0] == cause
        assert words in failures[way,][1]
    assert Counter(each[0] for each in results) == {"failed": 8, "innocent": 400, "tried": 2}
    assert len(bench.notes("tries")) == 8
    assert sorted(map(int, bench.notes("innocent"))) == list(range(400))
    assert len(bench.notes("exception")) == len(bench.notes("segfault")) == 3
    assert len(bench.notes("children")) == 2
    until(lambda: not any(is_alive(int(pid)) for pid in bench.notes("children")))


def test_a_parked_task_or_effect_is_named_and_gets_all_its_tries_in_the_next_run(bench):
    bench.write("""
        def flaky(n):
            if note("task") < 4:
                raise KeyError("not yet")
            return n

        def charge(ticket, cents):
            if note("effect", (ticket.run, ticket.key)) < 4:
                raise KeyError("not yet")
            return cents

        def start():
            smp.submit(flaky, 7, then=smp.emit, retries=1)
            smp.effect(charge, 250, key="bill", then=smp.emit, retries=1)
            smp.when_idle(smp.emit, "idle")
    """)
    err = bench.run(code=1).err
    for words in ("1 task failed", "flaky(7)", "1 effect failed", "charge(250, key='bill')"):
        assert words in err
    assert (len(bench.notes("task")), len(bench.notes("effect")), bench.results()) == (2, 2, [])
    bench.run()
    assert Counter(bench.results()) == {7: 1, 250: 1, "idle": 1}
    assert len(set(bench.notes("effect"))) == 1


def test_neither_a_kill_nor_a_signal_to_the_whole_job_costs_a_try_or_leaves_a_child(bench):
    bench.write("""
        def long(n):
            children = [
                subprocess.Popen(["sleep", "600"], start_new_session=apart)
                for apart in (False, True)
            ]
            note("began", " ".join(str(each) for each in [os.getpid(), *(c.pid for c in children)]))
            wait_for("go")
            return n

        def start():
            for n in range(2):
                smp.submit(long, n, then=smp.emit, failed=smp.emit)
    """)

    def started(tries):
        job = bench.start("--commit-interval", 0.1, np=2)
        until(lambda: len(bench.notes("began")) == tries)
        commit = bench.head().number
        until(lambda: bench.head().number > commit + 3, "commits while the tasks run")
        return job

    def none_is_left():
        return not any(is_alive(int(pid)) for line in bench.notes("began") for pid in line.split())

    started(2).kill()
    until(none_is_left)

    job = started(4)
    tasks = [int(line.split()[0]) for line in bench.notes("began")[2:]]
    job.signal(signal.SIGTERM, tasks + job.ranks())
    err = job.wait(75).err
    assert "Pending: 2 tasks" in err
    assert "2 tasks running: long" in err
    until(none_is_left)

    bench.touch("go")
    bench.run()
    assert sorted(bench.results()) == [0, 1]
    until(none_is_left)


def test_an_edit_of_the_program_does_not_reach_a_restarted_task_process(bench):
    program = bench.write("""
        def version():
            if note("pids", os.getpid()) == 1:
                time.sleep(600)
            return "as started"

        def start():
            smp.submit(version, then=smp.emit, retries=1)
    """)
    job = bench.start()
    (pid,) = until(lambda: bench.notes("pids"))
    program.write_text(program.read_text().replace("as started", "edited"))
    os.kill(int(pid), signal.SIGKILL)
    job.wait(0)
    assert bench.results() == ["as started"]
