"""Jacobi on bands of rows. A tile steps when it has both neighbours' halos of that step."""

import numpy as np

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report
from experiments.bench.stencil import TILES, Grid, checksums, cold_row, initial_rows, relax


class Tile(smp.Flow[int]):
    rows: Grid = np.empty(0)
    step: int = 0
    halos: dict[int, Grid] = {}

    def fill(self) -> None:
        height = smp.args().rows // TILES
        self.rows = initial_rows(self.key * height, height)
        self._share()

    @smp.when(lambda self, step, sender, row: self.rows.size > 0 and step == self.step)
    def halo(self, step: int, sender: int, row: Grid) -> None:
        self.halos[sender] = row
        if len(self.halos) < (self.key > 0) + (self.key < TILES - 1):
            return
        above = self.halos.pop(self.key - 1, cold_row())
        below = self.halos.pop(self.key + 1, cold_row())
        relax(self.rows, above, below)
        self.step += 1
        if self.step < smp.args().steps:
            self._share()

    def _share(self) -> None:
        if self.key > 0:
            Tile.at(self.key - 1).halo(self.step, self.key, self.rows[0])
        if self.key < TILES - 1:
            Tile.at(self.key + 1).halo(self.step, self.key, self.rows[-1])


def start(steps: int, rows: int) -> None:
    span.begin()
    for key in range(TILES):
        Tile.at(key).fill()


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    tiles = run.states(Tile)
    Report(span_s, [crc for key in range(TILES) for crc in checksums(tiles[key].rows, 1)]).print()
