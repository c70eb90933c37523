"""Whole programs, beside the same ones in mpi4py."""

from experiments.bench import answers
from experiments.bench.launchers import product
from experiments.bench.model import Contender, Quantity, Ratio, Work
from experiments.bench.works.contenders import BATCHED, FEW_ROUNDS, PRODUCT, WORDS, Sizer, mpi_peer


def works(size: Sizer) -> list[Work]:
    words, counted, by_hand = size(*WORDS), "mpi4py, counting locally", "mpi4py"
    word_index = Work(
        "words",
        "`words.py`",
        "words",
        answers.word_index,
        [
            Contender(PRODUCT, product("timed_words"), words),
            Contender(counted, mpi_peer("mpi_batched", "word_index_counted"), words),
            Contender(BATCHED, mpi_peer("mpi_batched", "word_index"), words),
        ],
        [Ratio(PRODUCT, counted), Ratio(PRODUCT, BATCHED, 0.65)],
        write_input=answers.write_text,
    )

    def jacobi(name: str, steps: int, goal: float, rounds: int) -> Work:
        contenders = [
            Contender(PRODUCT, product("jacobi"), size(steps, 3)),
            Contender(by_hand, mpi_peer("mpi_jacobi", "jacobi"), size(steps, 3)),
        ]
        title = f"Jacobi, 256 MiB, {steps} steps"
        goals: list[Ratio | Quantity] = [Ratio(PRODUCT, by_hand, goal)]
        return Work(
            name, title, "steps", answers.jacobi, contenders, goals, rounds, (size(8192, 128),)
        )

    # The first and the last commit cost the same however long the job is.
    return [word_index, jacobi("jacobi", 400, 0.9, FEW_ROUNDS), jacobi("jacobi-short", 40, 0.7, 5)]
