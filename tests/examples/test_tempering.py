from pathlib import Path

import numpy as np
import pytest

import smpdc_mpi as smp

PROGRAM = Path(__file__).parents[2] / "examples" / "tempering.py"


@pytest.fixture
def samples(tmp_path):
    rng = np.random.default_rng(1)
    np.save(tmp_path / "samples.npy", np.append(rng.normal(0, 1, 600), rng.normal(3, 1, 1400)))
    return tmp_path / "samples.npy"


def draws(run):
    return [(draw["first"], draw["second"]) for draw in run.results()]


def test_the_cold_chain_leaves_the_false_peak_whatever_befalls_the_job(samples):
    calm = draws(smp.simulate(PROGRAM, samples, ranks=1, faults=False))
    assert calm[0] == (3.0, 0.5)
    assert np.median(calm[50:], axis=0) == pytest.approx([0, 3], abs=0.15)
    assert draws(smp.simulate(PROGRAM, samples, ranks=3)) == calm


def test_a_run_that_is_extended_equals_one_that_was_longer(shell, samples):
    line = ["run", PROGRAM, "--", samples, "--rounds", 2]
    assert "NOT CONVERGED" in shell.smpdc(*line, code=1).err
    shell.smpdc("send", "tempering.run", "Ladder", "extend", 98)
    assert "Verified" in shell.smpdc(*line, np=2).out
    whole = smp.simulate(PROGRAM, samples, ranks=1, faults=False)
    assert draws(smp.open(shell.folder / "tempering.run")) == draws(whole)
