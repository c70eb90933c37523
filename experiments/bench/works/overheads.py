"""What commits, a flow, an idle rank and a launch cost."""

from experiments.bench import answers
from experiments.bench.launchers import product, whole_job
from experiments.bench.model import Contender, Quantity, Ratio, Work
from experiments.bench.works.contenders import CLOSE_ROUNDS, FEW_ROUNDS, PRODUCT, WORDS, Sizer

ONE_COMMIT = "smpdc, one commit"


def _with_and_without_commits(program: str, size: int) -> list[Contender]:
    return [
        Contender(PRODUCT, product(program), size),
        Contender(ONE_COMMIT, product(program, "--commit-interval", "1e9"), size),
    ]


def works(size: Sizer) -> list[Work]:
    commits = Work(
        "commits",
        "The cost of commits in the keyed count",
        "messages",
        answers.keyed_count,
        _with_and_without_commits("keyed_count", size(6_000_000, 5000)),
        [
            Ratio(
                PRODUCT, ONE_COMMIT, 0.95, title="Single sends with commits, against one at the end"
            )
        ],
        CLOSE_ROUNDS,
    )
    word_commits = Work(
        "commits-words",
        "The cost of commits in `words.py`",
        "words",
        answers.word_index,
        _with_and_without_commits("timed_words", size(*WORDS)),
        [Ratio(PRODUCT, ONE_COMMIT, 0.95, title="`words.py`, likewise")],
        CLOSE_ROUNDS,
        write_input=answers.write_text,
    )
    memory = Work(
        "memory",
        "Resident memory of a million small flows",
        "flows",
        lambda flows: flows,
        [Contender(PRODUCT, product("memory"), size(1_000_000, 2000))],
        [Quantity(PRODUCT, "bytes_per_flow", 150, title="A million small flows")],
        FEW_ROUNDS,
    )
    idle = Work(
        "idle",
        "An idle rank",
        "ms of waiting",
        lambda idle_ms: 2,
        [Contender(PRODUCT, product("idle"), size(6000, 100))],
        [Quantity(PRODUCT, "core_percent", 3, title="An idle rank")],
        FEW_ROUNDS,
    )
    launch = "A trivial job, launch to exit"
    trivial = Work(
        "trivial",
        launch,
        "messages",
        answers.keyed_count,
        [Contender(PRODUCT, whole_job("keyed_count"), 1)],
        [Quantity(PRODUCT, "span_s", 1, title=launch)],
    )
    return [commits, word_commits, memory, idle, trivial]
