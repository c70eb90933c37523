from pathlib import Path

import numpy as np
import pytest

import smpdc_mpi as smp

PROGRAM = Path(__file__).parents[2] / "examples" / "pagerank.py"
EDGES = [(0, 1), (0, 2), (1, 2), (2, 0), (3, 2), (3, 3), (2, 4)]
PLAIN = "".join(f"{source} {target}\n" for source, target in EDGES)
UNTIDY = (
    "\ufeff# From\tTo\r\n% 9 9\r\n\r\n0\t1\r\n 0  2 \r\n1,2,\r\n,,\r\n"
    '2; 0 # back\r\n"3","2"\n3 3\n2 4\n0 1'
)


def ranks(tmp_path, text, **how):
    (tmp_path / "edges.txt").write_bytes(text.encode())
    run = smp.simulate(PROGRAM, str(tmp_path / "edges.txt"), **how)
    return {result["node"]: result["rank"] for result in run.results()}


def solved():
    steps = np.zeros((5, 5))
    for source, target in EDGES:
        steps[target, source] = 1
    steps[:, 4] = 1
    steps /= steps.sum(axis=0)
    return dict(enumerate(np.linalg.solve(np.eye(5) - 0.85 * steps, np.full(5, 0.15 / 5))))


def test_the_ranks_solve_the_equations_and_are_the_same_through_faults(tmp_path):
    calm = ranks(tmp_path, PLAIN, ranks=1, faults=False)
    assert calm == pytest.approx(solved(), abs=1e-5)
    assert ranks(tmp_path, UNTIDY, ranks=3) == calm


@pytest.mark.parametrize(
    "line", ["from to", "1 2 0.5", "7", "1.5 2", "1,203,2", "#N/A,2", "#REF!,2"]
)
def test_a_line_that_is_no_edge_is_named(tmp_path, line):
    with pytest.raises(RuntimeError, match=r"(?s)edges.txt, line 2.*is not two node numbers"):
        ranks(tmp_path, f"0 1\n{line}\n", ranks=1, faults=False)


def test_the_command_checks_its_own_answer(shell):
    shell.write("edges.txt", PLAIN)
    out = shell.smpdc("run", PROGRAM, "--", "edges.txt").out
    assert "5 nodes with 7 edges" in out
    assert "Verified" in out
