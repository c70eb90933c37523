"""A class of columns that the contract's tests direct, as they do `cast_of_flows`."""

import numpy as np

import smpdc_mpi as smp


class Cell(smp.Columns):
    count: smp.Column[np.int64] = 0
    seen: smp.Ragged[np.int32]

    def add(self, n: smp.Column[np.int64]) -> None:
        if (n < 0).any():
            raise ValueError("as asked")
        self.count += n

    def end(self) -> None:
        self.close()

    def bump(self) -> int:
        self.count += 1
        return 0

    def refuse(self) -> int:
        raise ValueError("as asked")


class Sender(smp.Flow):
    def add(self, keys: list[int], n: int) -> None:
        Cell.at(np.array(keys)).add(n)

    def end(self, keys: list[int]) -> None:
        Cell.at(np.array(keys)).end()

    def ask_twice(self) -> None:
        smp.ask(Cell.all().refuse, combine=max, then=smp.emit)
        smp.ask(Cell.all().bump, combine=max, then=smp.emit)


def start() -> None:
    smp.after(1e6, smp.emit, "the end")
