import pytest

import smpdc_mpi as smp

PROGRAM = """
import asyncio

import smpdc_mpi as smp


class Odd(smp.Flow):
    def go(self):
        raise asyncio.CancelledError


def start():
    Odd.at().go()
"""


def test_an_exception_that_is_no_exception_fails_only_its_flow(tmp_path):
    (tmp_path / "odd.py").write_text(PROGRAM)
    with pytest.raises(RuntimeError, match=r"1 flow failed: Odd\.go: CancelledError"):
        smp.simulate(tmp_path / "odd.py", faults=False)
