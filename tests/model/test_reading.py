import sys

import pytest

import smpdc_mpi as smp

COUNT = """
    class X(smp.Flow):
        n: int = 0
        def add(self, n):
            self.n += 1
            smp.emit((self.key, self.n, n))
    def item(n):
        X.at(n % 5).add(n)
    def start(count):
        smp.feed(range(count), item)
"""


def test_states_are_a_mapping_of_flows_or_of_plain_dicts(desk):
    run = desk.run(COUNT, 12)
    states = run.states(desk.program.X)
    assert {key: (state.key, state.n) for key, state in states.items()} == {
        key: (key, 3 if key < 2 else 2) for key in range(5)
    }
    assert isinstance(states[0], desk.program.X)
    assert (len(states), 5 in states, states.get(1.5)) == (5, False, None)
    assert run.states("X")[4] == {"n": 2}
    with pytest.raises(KeyError, match=r"no flow class Y\. It has: X"):
        run.states("Y")


def test_one_senders_results_keep_their_order(desk):
    results = desk.results(COUNT, 200, seed=1)
    for key in range(5):
        assert [n for sender, n, _ in results if sender == key] == list(range(1, 41))


def test_one_seed_gives_one_history(desk):
    first, again, other = (desk.results(COUNT, 100, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_job_tells_its_own_counts(desk):
    job = desk.run(COUNT, 10, ranks=4, faults=False).job
    assert (job.ranks, job.masters, job.acks) == (4, [0], [1, 2, 3])
    assert (job.work[0].items, job.work[0].results, job.recovered.pending) == (10, 10, 0)


def test_each_simulated_rank_has_its_own_globals_and_the_callers_are_untouched(desk):
    results = desk.results(
        """
        SEEN = []
        class X(smp.Flow):
            def go(self):
                SEEN.append(self.key)
                smp.emit(SEEN)
        def start():
            for key in range(3):
                X.at(key).go()
        """,
        faults=False,
    )
    assert sorted(results) == [[0], [1], [2]]
    assert desk.program.SEEN == []


def test_a_failed_simulation_raises_with_the_traceback(desk):
    said = desk.failure(COUNT.replace("self.n += 1", "1 / 0"), 1)
    assert "ZeroDivisionError" in said
    assert "X.at(0).add(0)" in said


def test_a_handler_can_be_called_on_a_bare_flow(desk):
    desk.run("class X(smp.Flow):\n n: int = 1\n def add(self): self.n += 1\ndef start(): pass")
    flow = sys.modules["program"].X()
    flow.add()
    assert flow.n == 2


def test_opening_what_is_no_run_says_so(tmp_path):
    with pytest.raises(Exception, match="holds no run"):
        smp.open(tmp_path / "missing")
