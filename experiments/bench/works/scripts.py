"""Scripts with a pool or with `ask`, beside the same ones on pools that store nothing."""

from experiments.bench import answers, clustering
from experiments.bench.launchers import local_peer, mpirun, product, resumed, with_bytes_written
from experiments.bench.model import Contender, Quantity, Ratio, Work
from experiments.bench.works.contenders import (
    EXECUTOR,
    FEW_ROUNDS,
    KEEPS_MEMORY,
    PRODUCT,
    Sizer,
    python_peer,
)


def _against(at_least: float, other: str) -> list[Ratio | Quantity]:
    return [Ratio(PRODUCT, other, at_least), Ratio(PRODUCT, other, until_answer=True)]


def works(size: Sizer) -> list[Work]:
    return [make(size) for make in (_resume, _chain, _search, _kmeans, _asking)]


def _resume(size: Sizer) -> Work:
    calls, first, second = size(1_000_000, 2000), "smpdc, first job", "smpdc, resumed"
    title = "Resuming past a million no-op calls, against running them"
    return Work(
        "pool-resume",
        "A million finished calls",
        "calls",
        answers.tasks,
        [
            Contender(first, product("pool_resume"), calls),
            Contender(second, resumed("pool_resume"), calls),
        ],
        [Ratio(second, first, 2, title=title), Quantity(second, "peak_mb", 200)],
        FEW_ROUNDS,
    )


def _chain(size: Sizer) -> Work:
    steps, pool = size(200, 3), f"{EXECUTOR} in chunks"
    return Work(
        "emcee",
        "emcee, 1 ms a call",
        "steps",
        answers.chain,
        [
            Contender(PRODUCT, product("chain"), steps),
            Contender(pool, python_peer("pooled_chain", "chain"), steps),
        ],
        _against(0.95, pool),
    )


def _search(size: Sizer) -> Work:
    fits = size(150, 5)
    return Work(
        "grid-search",
        "`GridSearchCV`",
        "fits",
        answers.search,
        [
            Contender(PRODUCT, product("search"), fits),
            Contender("joblib", python_peer("with_joblib", "search", "joblib"), fits),
        ],
        _against(0.95, "joblib"),
    )


def _kmeans(size: Sizer) -> Work:
    megabytes, by_hand = size(256, 1), "mpi4py"
    python = [*KEEPS_MEMORY, *mpirun(2, "--bind-to", "core")]
    return Work(
        "k-means",
        "k-means, 30 steps",
        "MB",
        answers.centres,
        [
            Contender(PRODUCT, with_bytes_written(product("kmeans")), megabytes),
            Contender(by_hand, local_peer("mpi_kmeans", "kmeans", python), megabytes),
        ],
        [*_against(0.9, by_hand), Quantity(PRODUCT, "written_mb", 10, title="k-means on 256 MB")],
        more_args=(size(30, 2),),
        write_input=clustering.write_points,
    )


def _asking(size: Sizer) -> Work:
    count = size(8000, 20)
    return Work(
        "ask",
        "`ask` of two flows",
        "rounds",
        answers.pairs,
        [
            Contender(PRODUCT, product("asking"), count),
            Contender(EXECUTOR, python_peer("process_pool", "pairs"), count),
        ],
        _against(1, EXECUTOR),
    )
