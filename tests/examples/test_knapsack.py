import random
from itertools import combinations
from pathlib import Path

import smpdc_mpi as smp

PROGRAM = Path(__file__).parents[2] / "examples" / "knapsack.py"


def test_the_search_finds_what_trying_everything_finds_through_faults():
    weights = random.Random(14).choices(range(1, 1001), k=14)
    loads = (load for count in range(15) for load in combinations(weights, count))
    best = max(sum(load) + 100 * len(load) for load in loads if sum(load) <= sum(weights) // 2)
    run = smp.simulate(PROGRAM, "--items", "14", "--stint", "20", "--width", "4")
    values = [result["value"] for result in run.results()]
    assert values == sorted(set(values))
    assert values[-1] == best
    search = run.states("Search")[None]
    assert (search["running"], search["waiting"]) == (0, [])
    assert 20 < search["visited"] < 2**14 / 4


def test_the_command_checks_its_own_answer(shell):
    assert "Verified" in shell.smpdc("run", PROGRAM, "--", "--items", 20, "--stint", 100).out
