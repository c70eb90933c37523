"""Examples with a pool, `ask` or columns, on real ranks. A campaign kills them ten times."""

import random
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from jobs import ROOT

from experiments.scripts import EXAMPLES, Trial

SMALL = {
    "sweep": {"points": 60, "games": 1000, "stake": 20},
    "grid_search": {"steps": 2},
    "chain": {"steps": 300, "points": 100},
    "kmeans": {"steps": 30},
    "kmers": {},
    "bfs": {},
    "pagerank": {"rounds": 20},
    "epidemic": {"agents": 200_000, "days": 40},
}
SIZES = {"kmeans": 40_000, "kmers": 40_000_000, "bfs": 19, "pagerank": 14}


def case(example):
    marks = [pytest.mark.slow] if example.name not in ("sweep", "epidemic") else []
    return pytest.param(example, id=example.name, marks=marks)


@pytest.mark.parametrize("example", list(map(case, EXAMPLES)))
def test_a_killed_example_prints_what_the_serial_script_does_and_redoes_nothing(example, tmp_path):
    small = replace(example, options=SMALL[example.name], size=SIZES.get(example.name))
    # So small a run can end before the kill, which proves nothing.
    trials = (Trial(small, Path(mkdtemp(dir=tmp_path)), random.Random(seed)) for seed in range(4))
    assert any(trial.run(kills=1)[1] for trial in trials)


def test_the_sweep_is_extended_by_running_only_the_new_points(shell):
    line = ["run", ROOT / "examples/sweep.py", "--accept-changes", "--", "--stake", 10, "--points"]
    assert "Calls: 0 reused, 9 run." in shell.smpdc(*line, 10, np=2).err
    extended = shell.smpdc(*line, 20)
    assert "Calls: 9 reused, 10 run." in extended.err
    assert "Verified" in extended.out


@pytest.mark.parametrize(
    ("name", "right", "wrong", "arguments"),
    [
        ("sweep.py", "ends[0] < 0", "ends[0] > 0", ["--points", 5]),
        ("kmeans.py", "[self.key]", "[self.key // 2]", ["points.npy", "--steps", 1]),
    ],
)
def test_an_examples_check_catches_a_wrong_answer(shell, name, right, wrong, arguments):
    np.save(shell.folder / "points.npy", np.random.default_rng(0).random((500, 2)))
    shell.write(name, (ROOT / "examples" / name).read_text().replace(right, wrong))
    assert "WRONG" in shell.smpdc("run", name, "--", *arguments, code=1).err
