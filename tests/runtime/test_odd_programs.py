"""Programs that are written in ways that the examples are not."""

import sys

import pytest

import smpdc_mpi as smp

NO_CURSOR = """
import smpdc_mpi as smp

class Pages(smp.Source):
    def parts(self):
        return range(40)

    def read(self, part, cursor):
        yield [part], None

def start():
    smp.feed(Pages(), smp.emit)
"""

PLACED_BY_ARGUMENTS = """
import smpdc_mpi as smp

class Tile(smp.Flow, place=lambda key: key[0] * smp.args().width + key[1]):
    n: int = 0

    def add(self):
        self.n += 1

def start(width: int = 2):
    Tile.at((1, 1)).add()
"""

DRAWN_DEFAULT = """
from dataclasses import field
import smpdc_mpi as smp

class Walker(smp.Flow):
    x: float = field(default_factory=lambda: smp.rng().random())

    def go(self):
        pass

def start():
    Walker.at(0).go()
"""


def test_a_source_that_yields_no_cursor_repeats_nothing_through_kills(shell):
    path = shell.write("pages.py", NO_CURSOR)
    for seed in range(8):
        assert sorted(smp.simulate(path, seed=seed).results()) == list(range(40))


def test_a_place_may_read_the_arguments_also_for_a_reader_and_for_changed_code(shell):
    path = shell.write("tiled.py", PLACED_BY_ARGUMENTS)
    run = smp.simulate(path, faults=False)
    assert run.states(sys.modules["tiled"].Tile)[1, 1].n == 1
    shell.smpdc("run", "tiled.py")
    shell.write("tiled.py", PLACED_BY_ARGUMENTS.replace("+= 1", "+= 2"))
    shell.smpdc("run", "tiled.py", "--accept-changes")


def test_a_default_cannot_draw_from_whichever_flow_ran_last(shell):
    with pytest.raises(RuntimeError, match="before its flow exists"):
        smp.simulate(shell.write("drawn.py", DRAWN_DEFAULT), faults=False)
