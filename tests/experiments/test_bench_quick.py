import subprocess
import sys

import pytest

from experiments.bench import data
from experiments.bench.processes import ROOT
from experiments.bench.works import all_works


@pytest.mark.parametrize("work", all_works(quick=True), ids=lambda work: work.name)
def test_every_contender_of_a_quick_run_gives_the_right_answer(work, tmp_path):
    options = ["--quick", "--only", work.name, "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "experiments.bench", *options],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    series = data.load(tmp_path / "bench.h5")[work.name].series
    measured = {name for name, found in series.items() if found.metrics}
    assert measured == {entry.name for entry in work.contenders if not entry.launcher.needs}
