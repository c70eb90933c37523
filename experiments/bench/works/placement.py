"""How work spreads over two ranks, and what a move costs."""

from experiments.bench import answers
from experiments.bench.launchers import product
from experiments.bench.model import Contender, Quantity, Ratio, Work
from experiments.bench.works.contenders import CLOSE_ROUNDS, FEW_ROUNDS, PRODUCT, Sizer

PINNED, ONE_RANK = "smpdc, pinned", "smpdc, one rank"
# Ordinary commits, which a move is held against, have to fall between the moves.
TO_AND_FRO = ("--placement", "to_and_fro", "--commit-interval", "0.03")


def works(size: Sizer) -> list[Work]:
    messages = size(400_000, 500)

    def beside_pinned(name: str, title: str, goal: float, stride: int, rounds: int) -> Work:
        contenders = [
            Contender(PRODUCT, product("busy"), messages),
            Contender(PINNED, product("busy", "--placement", "pinned"), messages),
        ]
        ratio = Ratio(PRODUCT, PINNED, goal, title=f"{title}, against `pinned`")
        return Work(name, title, "messages", answers.busy, contenders, [ratio], rounds, (stride,))

    two_ranks = "Two ranks against one, at about 10 µs a message"
    scaling = Work(
        "scaling",
        two_ranks,
        "messages",
        answers.arithmetic,
        [
            Contender(PRODUCT, product("arithmetic"), messages),
            Contender(ONE_RANK, product("arithmetic", ranks=1), messages),
        ],
        [Ratio(PRODUCT, ONE_RANK, 1.8, title=two_ranks)],
    )
    skewed = beside_pinned("skewed", "Busy flows starting on one rank", 1.7, 2, FEW_ROUNDS)
    skewed.goals.append(Quantity(PRODUCT, "late_moves", 0, in_every_round=True))
    balanced = beside_pinned("balanced", "Busy flows starting balanced", 0.97, 1, CLOSE_ROUNDS)
    pause = "The pause for moving a small flow"
    move = Work(
        "move",
        pause,
        "moves",
        lambda moves: moves,
        [Contender(PRODUCT, product("move", *TO_AND_FRO), size(8, 2))],
        [Quantity(PRODUCT, "pause_ms", title=pause), Quantity(PRODUCT, "pause_commits", 10)],
        FEW_ROUNDS,
    )
    return [scaling, skewed, balanced, move]
