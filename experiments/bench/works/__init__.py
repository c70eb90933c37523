"""Every work, its contenders and its goals.

Sizes give samples of a second or more on two cores. Where the work per unit depends on the size
(words, Jacobi, skew), all contenders get the same one.
"""

from experiments.bench.model import Work
from experiments.bench.works import (
    applications,
    calls,
    columns,
    large_tables,
    large_values,
    messages,
    overheads,
    placement,
    scripts,
    sends,
)


def all_works(quick: bool) -> list[Work]:
    def size(full: int, tiny: int) -> int:
        return tiny if quick else full

    groups = (
        applications,
        overheads,
        messages,
        sends,
        placement,
        calls,
        scripts,
        large_tables,
        columns,
        large_values,
    )
    return [work for group in groups for work in group.works(size)]
