# mypy: disable-error-code="import-not-found, untyped-decorator"
"""DBOS on SQLite in WAL mode. Each chunk is a step of one workflow, its cheapest durable unit.

The steps run in one process, so this takes one core.
"""

import sqlite3
import time
from contextlib import closing

import numpy as np
from dbos import DBOS

from experiments.bench.peers import chunking
from experiments.bench.report import Report, serve


@DBOS.step()
def echo_all(items: range) -> np.ndarray:
    return chunking.echo_all(items)


@DBOS.workflow()
def add_up(parts: list[range]) -> int:
    return chunking.total(map(echo_all, parts))


def calls(count: int) -> Report:
    add_up(chunking.WARM_UP)
    began = time.time()
    total = add_up(chunking.chunks(count))
    return Report(time.time() - began, total)


if __name__ == "__main__":
    with closing(sqlite3.connect("dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    DBOS(
        config={
            "name": "bench",
            "system_database_url": "sqlite:///dbos.sqlite",
            "enable_otlp": False,
        }
    )
    DBOS.launch()
    serve(calls)
    DBOS.destroy()
