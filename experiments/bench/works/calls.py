"""Calls that do nothing, commands and long tasks, beside the usual pools."""

import sys

from experiments.bench import answers
from experiments.bench.launchers import farm, local_peer, networked_peer, product
from experiments.bench.model import Contender, Quantity, Ratio, Work
from experiments.bench.works.contenders import (
    CHUNKED,
    EXECUTOR,
    FEW_ROUNDS,
    PRODUCT,
    SUBMITTED,
    Sizer,
    futures_peer,
    python_peer,
)


def works(size: Sizer) -> list[Work]:
    parallel = "GNU parallel `--joblog`"
    gnu_parallel = local_peer("gnu_parallel", "farm", [sys.executable], "parallel")
    commands = Work(
        "farm",
        "The farm, trivial target",
        "commands",
        answers.farm,
        [Contender(PRODUCT, farm(), size(1500, 10)), Contender(parallel, gnu_parallel, 600)],
        [Ratio(PRODUCT, parallel, 2)],
        FEW_ROUNDS,
        write_input=answers.write_seeds,
    )
    busy = "Two cores busy with tasks of 10 ms to 2 s, until the last is committed"
    heavy_tail = Work(
        "heavy-tail",
        "Heavy-tailed tasks",
        "tasks",
        lambda count: count,
        [Contender(PRODUCT, product("heavy_tail"), size(500, 8))],
        [Quantity(PRODUCT, "busy_to_end_percent", 95, is_floor=True, title=busy)],
        FEW_ROUNDS,
    )
    return [_no_ops(size), commands, heavy_tail]


def _no_ops(size: Sizer) -> Work:
    in_chunks = {
        EXECUTOR: (python_peer("process_pool", "calls"), 50_000_000),
        "`mpi4py.futures`": (futures_peer("calls"), 20_000_000),
        "Ray": (networked_peer("ray", "calls"), 40_000_000),
        "Dask": (networked_peer("dask", "calls"), 25_000_000),
        "`joblib.Memory`": (python_peer("with_joblib", "calls", "joblib"), 40_000_000),
        "DBOS": (networked_peer("dbos", "calls"), 20_000_000),
        "executorlib": (networked_peer("executorlib", "calls"), 25_000_000),
    }
    peers = [
        Contender(f"{name} in chunks", launcher, size(calls, 2000))
        for name, (launcher, calls) in in_chunks.items()
    ]
    # Like `pool.map`, these take a script's own function, and the second stores each result.
    single = [
        Contender(
            f"{EXECUTOR}, one at a time",
            python_peer("process_pool", "single_calls"),
            size(18_000, 50),
        ),
        Contender(
            "`joblib.Memory`, one at a time",
            python_peer("with_joblib", "single_calls", "joblib"),
            size(10_000, 50),
        ),
    ]
    ours = [
        Contender(PRODUCT, product("pool_map"), size(2_000_000, 2000)),
        Contender(
            CHUNKED, product("pool_chunks"), size(30_000_000, 2000), title="`pool.map` in chunks"
        ),
        Contender(SUBMITTED, product("tasks"), size(400_000, 200), title="`smp.submit` of a no-op"),
    ]
    goals = [Ratio(subject.name, peer.name) for subject in ours for peer in peers]
    goals += [Ratio(subject, peer.name) for subject in (PRODUCT, SUBMITTED) for peer in single]
    contenders = [*ours, *peers, *single]
    return Work(
        "calls", "`pool.map` of a no-op", "calls", answers.tasks, contenders, [*goals], FEW_ROUNDS
    )
