# mypy: disable-error-code="import-not-found"
"""paper01_B1: Dask's distributed scheduler. It replaces a killed worker by itself."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import dask
from distributed import Client, LocalCluster

from experiments.v1.folder import Plan
from experiments.v1.models.tasks import Chunk, Outcome, coordinate, serve, set_cancelled

TUNING = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing-interval": "20ms",
}


@dataclass
class StealingPool:
    client: Client

    def set_cancelled(self, is_cancelled: bool) -> None:
        """`Client.cancel` would leave a running chunk to run on, and drop its result."""
        self.client.run(set_cancelled, is_cancelled)

    def outcomes(self, number: int, chunks: Iterable[Chunk]) -> list[Outcome]:
        futures = [
            self.client.submit(serve, number, chunk, pure=False, priority=-turn)
            for turn, chunk in enumerate(chunks)
        ]
        return list(self.client.gather(futures))


if __name__ == "__main__":
    with (
        dask.config.set(TUNING),
        LocalCluster(
            n_workers=len(Plan.read().cpus),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        # As with the other models, imports and first connections belong to the start-up.
        pool = StealingPool(client)
        client.run(serve, 0, [])
        pool.outcomes(0, [[], []])
        coordinate(pool)
