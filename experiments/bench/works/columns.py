"""Columns, beside the same exchange by hand with NumPy and `Alltoallv`."""

import sys

from experiments.bench import answers, arrays
from experiments.bench.launchers import extended, local_peer, mpirun, product
from experiments.bench.model import Contender, Quantity, Ratio, Work
from experiments.bench.works.contenders import FEW_ROUNDS, KEEPS_MEMORY, PRODUCT, Sizer

BY_HAND = "NumPy with `Alltoallv`"
SCIPY = "SciPy, one core"
NUMPY = "NumPy, one core"


def _by_hand(work: str, size: int) -> Contender:
    python = [*KEEPS_MEMORY, *mpirun(2, "--bind-to", "core")]
    return Contender(BY_HAND, local_peer("mpi_arrays", work, python), size)


def _one_core(name: str, work: str, size: int, **more: object) -> Contender:
    return Contender(
        name, local_peer("one_core", work, [*KEEPS_MEMORY, sys.executable]), size, **more
    )


def works(size: Sizer) -> list[Work]:
    messages, reads_bytes = size(600_000_000, 200_000), size(200_000_000, 100_000)
    keyed_count = Work(
        "column-count",
        "Messages to columns",
        "messages",
        answers.keyed_count,
        [
            Contender(PRODUCT, product("column_count"), messages),
            _by_hand("keyed_count", messages),
        ],
        [Ratio(PRODUCT, BY_HAND, 0.8)],
    )
    kmers = Work(
        "k-mers",
        "21-mers on columns",
        "bytes",
        arrays.kmer_counts,
        [
            Contender(PRODUCT, product("column_kmers"), reads_bytes),
            _by_hand("kmer_counts", reads_bytes),
        ],
        [Ratio(PRODUCT, BY_HAND, 1)],
        FEW_ROUNDS,
        write_input=arrays.write_reads,
    )
    agents = size(10_000_000, 5000)
    epidemic = Work(
        "epidemic",
        "A 60-day epidemic",
        "agents",
        arrays.course_of_flows,
        [
            Contender(PRODUCT, product("column_epidemic"), agents),
            _one_core(NUMPY, "course", agents, answer=arrays.course_of_numpy),
        ],
        [Ratio(PRODUCT, NUMPY, 1)],
        FEW_ROUNDS,
    )
    return [
        keyed_count,
        kmers,
        *_graphs(size),
        epidemic,
        _many(size, "dense", 16),
        _many(size, "sparse", 48),
    ]


def _graphs(size: Sizer) -> list[Work]:
    edges = size(1 << 24, 1 << 12)
    kinds = {
        "search": ("bfs", "Breadth-first search", arrays.levels),
        "ranks": ("pagerank", "PageRank, 20 rounds", arrays.ranks),
    }
    return [
        Work(
            name,
            title,
            "edges",
            answer,
            [
                Contender(PRODUCT, product(f"column_{work}"), edges),
                _by_hand(work, edges),
                _one_core(SCIPY, work, edges),
            ],
            [Ratio(PRODUCT, BY_HAND, 0.7), Ratio(PRODUCT, SCIPY)],
            FEW_ROUNDS,
            write_input=arrays.write_graph,
        )
        for work, (name, title, answer) in kinds.items()
    ]


def _many(size: Sizer, keys: str, most_bytes: int) -> Work:
    flows = size(100_000_000, 40_000)
    creating, resuming = "smpdc, creating", "smpdc, resuming"
    title = f"A hundred million in columns, {keys} keys, at the peak"
    return Work(
        f"{keys}-columns",
        f"A hundred million flows with {keys} keys",
        "flows",
        lambda flows, _: flows,
        [
            Contender(creating, product("many_columns"), flows),
            Contender(resuming, extended("many_columns", "touch", arguments=2), flows),
        ],
        [
            Quantity(creating, "bytes_per_flow", most_bytes, in_every_round=True, title=title),
            Quantity(creating, "span_s", title="Making them"),
            Quantity(resuming, "bytes_per_flow", most_bytes, in_every_round=True),
            Ratio(resuming, creating, 1),
        ],
        rounds=FEW_ROUNDS,
        more_args=(keys,),
    )
