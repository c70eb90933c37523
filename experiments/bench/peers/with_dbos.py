# mypy: disable-error-code="import-not-found, untyped-decorator"
"""DBOS on SQLite in WAL mode. A step of one workflow is its cheapest durable unit."""

import sqlite3
import time
from collections import defaultdict
from contextlib import closing

from dbos import DBOS

from experiments.bench.report import Report, digest, serve
from experiments.bench.shapes import KEYS


@DBOS.step()
def echo[Item](item: Item) -> Item:
    return item


@DBOS.workflow()
def count_keys(messages: int) -> dict[int, int]:
    """Recovery rebuilds the counts from the recorded steps, so they need no table of their own."""
    counts: dict[int, int] = defaultdict(int)
    for item in range(messages):
        key, n = echo((item % KEYS, 1))
        counts[key] += n
    return dict(counts)


@DBOS.workflow()
def add_up(count: int) -> int:
    return sum(echo(item) for item in range(count))


def keyed_count(messages: int) -> Report:
    count_keys(20)
    began = time.time()
    counts = count_keys(messages)
    return Report(time.time() - began, digest(counts))


def tasks(count: int) -> Report:
    add_up(20)
    began = time.time()
    total = add_up(count)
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
    serve(keyed_count, tasks)
    DBOS.destroy()
