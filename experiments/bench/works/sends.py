"""The kinds of send that the plain keyed count leaves out, each against that."""

from experiments.bench import answers
from experiments.bench.launchers import product
from experiments.bench.model import Contender, Ratio, Work
from experiments.bench.works.contenders import FEW_ROUNDS, PRODUCT, Sizer

# The kinds of `programs/sends.py`. The first three encode their arguments, which is slower.
KINDS = {
    "keywords": ("with a keyword-only argument", 600_000, ""),
    "tuple": ("with a tuple argument", 800_000, "Sending a tuple, against an `int`"),
    "array": ("with an array of 8 floats", 400_000, "Sending an array of 8 floats, likewise"),
    "tuple-keys": ("with tuple keys", 3_000_000, ""),
    "placed": ("in a class with `place=`", 4_000_000, ""),
}


def works(size: Sizer) -> list[Work]:
    contenders, goals = [Contender(PRODUCT, product("keyed_count"), size(7_000_000, 2500))], []
    for kind, (how, messages, title) in KINDS.items():
        name = f"{PRODUCT}, {how}"
        contenders.append(Contender(name, product("sends", flags=[kind]), size(messages, 2500)))
        goals.append(Ratio(name, PRODUCT, title=title))
    return [
        Work(
            "sends", "Kinds of send", "messages", answers.keyed_count, contenders, goals, FEW_ROUNDS
        )
    ]
