"""A pool on real ranks: real libraries, crashes, timeouts, and scripts that do not repeat."""

import subprocess
import sys

import pytest
from cases import slow_after

import smpdc_mpi as smp
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.store.call_files import is_unrepeatable

EVOLUTION = """
    from scipy.optimize import differential_evolution, rosen

    def main():
        with POOL as pool:
            options = {"rng": 1, "maxiter": 15, "updating": "deferred", "polish": False}
            print(differential_evolution(rosen, [(-2, 2)] * 3, workers=pool.map, **options).x)
"""
OPTUNA = """
    import optuna

    def loss(x, depth):
        return (x - 2) ** 2 + depth

    def main():
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))
        with POOL as pool:
            for _ in range(6):
                trials = [study.ask() for _ in range(4)]
                points = [(t.suggest_float("x", -9, 9), t.suggest_int("d", 1, 5)) for t in trials]
                for trial, future in zip(trials, [pool.submit(loss, *each) for each in points]):
                    study.tell(trial, future.result())
        print(study.best_params)
"""


@pytest.mark.parametrize("script", slow_after(1, [OPTUNA, EVOLUTION]), ids=["optuna", "scipy"])
def test_a_library_gives_its_serial_answer_and_a_second_job_runs_nothing(shell, script):
    threads = "__import__('concurrent.futures').futures.ThreadPoolExecutor(1)"
    serial = shell.write("serial.py", script.replace("POOL", threads) + "\n    main()")
    expected = subprocess.check_output([sys.executable, serial], text=True)
    shell.write("script.py", "    import smpdc_mpi as smp" + script.replace("POOL", "smp.Pool()"))
    assert shell.smpdc("run", "script.py", np=2).out == expected
    again = shell.smpdc("run", "script.py")
    assert again.out == expected
    assert " reused, 0 run." in again.err


@pytest.mark.slow
def test_a_grid_search_is_extended_without_fitting_anything_twice(shell):
    script = """
        import joblib
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import SVC

        def main(count: int):
            search = GridSearchCV(SVC(), {"C": range(1, 1 + count)}, n_jobs=-1)
            with joblib.parallel_config(backend="smpdc"):
                search.fit(*load_iris(return_X_y=True))
    """
    shell.write("search.py", script)
    shell.smpdc("run", "search.py", "--", 2)
    extended = shell.smpdc("run", "search.py", "--accept-changes", "--", 3)
    assert "Calls: 10 reused, 5 run." in extended.err


def test_a_crash_and_a_timeout_raise_in_their_calls_which_the_next_job_tries_again(shell):
    script = """
        import os, signal, time
        import smpdc_mpi as smp

        def work(n):
            if n == 7 and os.path.exists("broken"):
                signal.raise_signal(signal.SIGSEGV)
            if n == 9 and os.path.exists("broken"):
                time.sleep(100)
            return n

        def main():
            with smp.Pool(timeout=2) as pool:
                futures = [pool.submit(work, n) for n in range(20)]
            for n, future in enumerate(futures):
                if future.exception():
                    print(n, repr(future.exception())[:90])
    """
    shell.write("script.py", script)
    broken = shell.write("broken", "")
    crash, timeout = shell.smpdc("run", "script.py", np=2).out.splitlines()
    assert crash.startswith("7 RuntimeError") and "SIGSEGV" in crash
    assert timeout.startswith("9 TimeoutError")
    broken.unlink()
    mended = shell.smpdc("run", "script.py")
    assert (mended.out, "Calls: 18 reused, 2 run." in mended.err) == ("", True)


def test_progress_counts_all_waiting_calls_and_not_the_few_that_the_ranks_hold(shell):
    script = """
        import time
        import smpdc_mpi as smp

        def main():
            with smp.Pool() as pool:
                list(pool.map(time.sleep, [2.1] + [0] * 99))
    """
    shell.write("script.py", script)
    said = shell.smpdc("run", "script.py").err
    assert "Calls so far: 0 reused, 1 run, 99 waiting." in said
    assert " handled (" in said and " tasks, " not in said


def test_a_script_that_asks_for_no_stored_result_is_told_which_argument_differs(shell):
    script = """
        import time
        import smpdc_mpi as smp

        def main():
            smp.Pool().submit(pow, time.time(), 1).result()
    """
    shell.write("script.py", script)
    assert "not reproducible" not in shell.smpdc("run", "script.py").err
    said = shell.smpdc("run", "script.py").err
    assert "not reproducible" in said
    assert "the argument 1 was 1" in said
    run = smp.open(shell.folder / "script.run")._origin.run
    assert is_unrepeatable(RealDisk(shell.folder / "script.run"), run)


def test_calls_see_the_settings_of_mains_process_and_are_rerun_when_those_change(shell):
    script = """
        import decimal, os, string, sys
        import smpdc_mpi as smp

        def look():
            import found_by_path
            third = str(decimal.Decimal(1) / 3)
            return os.environ.get("MODE"), os.listdir(), third, string.whitespace

        def main(mode: str):
            pool = smp.Pool(max_workers=8)
            sys.path.append(os.path.abspath("library"))
            os.environ["MODE"] = mode
            os.chdir("data")
            decimal.getcontext().prec = 3
            string.whitespace = "_"
            print(pool.submit(look).result())
    """
    for name, text in {"script.py": script, "data/a": "", "library/found_by_path.py": ""}.items():
        shell.write(name, text)
    for mode in ("fast", "slow"):
        out = shell.smpdc("run", "script.py", "--accept-changes", "--", mode).out
        assert out == f"{(mode, ['a'], '0.333', '_')}\n"


def test_threads_and_callbacks_of_main_lose_no_result(shell):
    script = """
        import threading, time
        import smpdc_mpi as smp

        def late(n):
            time.sleep(0.2)
            print(smp.Pool().submit(abs, -n).result())

        def main():
            found = []
            def note(future):
                time.sleep(0.2)
                try:
                    smp.Pool().submit(time.sleep, 0.1).result()
                except RuntimeError as error:
                    found.append(str(error)[:31])
            with smp.Pool() as pool:
                pool.submit(time.sleep, 0.2).add_done_callback(note)
            print(found)
            threading.Thread(target=late, args=[7]).start()
    """
    shell.write("script.py", script)
    assert shell.smpdc("run", "script.py").out == """["A future's callback cannot wait"]\n7\n"""


def test_the_first_pools_may_be_opened_by_several_threads_at_once(shell):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import smpdc_mpi as smp

        def main():
            print(sum(ThreadPoolExecutor(6).map(lambda n: smp.Pool().submit(abs, n).result(), N)))

        N = range(6)
    """
    assert shell.smpdc("run", shell.write("script.py", script)).out == "15\n"
