"""paper01_B0. It has processes, because a pool of CPython's threads would use only one core."""

import multiprocessing
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from experiments.v1.folder import Plan
from experiments.v1.models.tasks import Chunk, Outcome, coordinate, serve, set_cancelled


def _started() -> ProcessPoolExecutor:
    executor = ProcessPoolExecutor(len(Plan.read().cpus), multiprocessing.get_context("fork"))
    executor.submit(int).result()
    return executor


class StandardPool:
    def __init__(self) -> None:
        self.executor = _started()

    def set_cancelled(self, is_cancelled: bool) -> None:
        set_cancelled(is_cancelled)

    def outcomes(self, number: int, chunks: Iterable[Chunk]) -> list[Outcome]:
        """A killed worker breaks the pool. A new one gets the chunks that had not returned."""
        done: list[Outcome] = []
        lost: list[Chunk] = []
        futures = []
        for chunk in chunks:
            try:
                futures.append((chunk, self.executor.submit(serve, number, chunk)))
            except BrokenProcessPool:
                lost.append(chunk)
        for chunk, future in futures:
            try:
                done.append(future.result())
            except BrokenProcessPool:
                lost.append(chunk)
        if not lost:
            return done
        self.executor.shutdown()
        self.executor = _started()
        return done + self.outcomes(number, lost)


if __name__ == "__main__":
    coordinate(StandardPool())
