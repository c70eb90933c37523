"""`pool.map` over the chunks of no-op calls that the peers get."""

import smpdc_mpi as smp
from experiments.bench.peers.chunking import WARM_UP, chunks, total_by
from experiments.bench.programs import span


def main(count: int) -> None:
    with smp.Pool() as pool:
        total_by(pool.map, WARM_UP)
        span.measure(lambda: total_by(pool.map, chunks(count)))


def finish(run: smp.Run) -> None:
    span.report(run)
