"""Ten million flows: how long they take to resume, and how long a commit stops them."""

from experiments.bench import answers
from experiments.bench.launchers import extended
from experiments.bench.model import Contender, Quantity, Work
from experiments.bench.works.contenders import FEW_ROUNDS, PRODUCT, Sizer


def works(size: Sizer) -> list[Work]:
    # A sample must last for several commits, which come once a second.
    flows, messages = size(10_000_000, 4000), size(22_000_000, 5000)
    pause = "Their longest pause, with a thousand active"
    few_active = Work(
        "few-active",
        "Ten million flows, a thousand of them active",
        "messages",
        answers.few_active,
        [Contender(PRODUCT, extended("many_flows", "work"), messages)],
        [
            Quantity(PRODUCT, "resumed_s", title="Resuming ten million flows"),
            Quantity(PRODUCT, "pause_ms", 100, in_every_round=True, title=pause),
        ],
        FEW_ROUNDS,
        more_args=(flows,),
    )
    return [few_active]
