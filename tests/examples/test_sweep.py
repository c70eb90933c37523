from jobs import ROOT

import smpdc_mpi as smp


def test_the_sweep_agrees_with_the_formula_and_reports_its_two_crashes(shell):
    arguments = ("--points", 21, "--games", 400, "--stake", 10)
    out = shell.smpdc("run", ROOT / "examples/sweep.py", "--", *arguments, np=2).out
    assert "19 estimates" in out
    assert "crashed at odds of [0.0, 1.0]" in out
    assert "Verified" in out
    assert len(list(smp.open(shell.folder / "sweep.run").results())) == 21
