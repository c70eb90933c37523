"""executorlib with two lasting workers, and its cache of results. It stores a file a chunk."""

from executorlib import SingleNodeExecutor

from experiments.bench.peers.process_pool import in_chunks
from experiments.bench.report import Report, serve


def calls(count: int) -> Report:
    options = {"block_allocation": True, "hostname_localhost": True, "cache_directory": "cache"}
    with SingleNodeExecutor(max_workers=2, **options) as pool:
        return in_chunks(pool, count)


if __name__ == "__main__":
    serve(calls)
