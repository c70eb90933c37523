"""The size of G from which going on from a commit is faster than starting from nothing."""

from dataclasses import dataclass

from experiments.v1.contenders import B2, B5
from experiments.v1.figures import Estimate, Figures, Side, estimate

RECOVERING, RESTARTING = Side(B5, "G"), Side(B2, "G")


@dataclass(frozen=True)
class BreakEven:
    shown_from: int | None
    """The least size at and above which the recovering job's interval lies wholly lower."""
    events: Estimate | None
    """Where the two spans cross for the last time, if they do in every round."""


def _crossing(losses_s: dict[int, float]) -> float | None:
    """On the straight line from the last size that is lost to the next one."""
    lost = max((size for size, loss_s in losses_s.items() if loss_s > 0), default=None)
    if lost is None or lost == max(losses_s):
        return None
    won = min(size for size in losses_s if size > lost)
    return lost + (won - lost) * losses_s[lost] / (losses_s[lost] - losses_s[won])


def break_even(figures: Figures) -> BreakEven:
    shown_from = None
    losses_s: dict[int, dict[int, float]] = {}
    for size in figures.sizes("G"):
        ours, theirs = figures.estimate(RECOVERING, size), figures.estimate(RESTARTING, size)
        if ours and theirs:
            shown_from = (shown_from or size) if ours.is_below(theirs) else None
        ours_s, theirs_s = figures.by_round(RECOVERING, size), figures.by_round(RESTARTING, size)
        for turn in ours_s.keys() & theirs_s.keys():
            losses_s.setdefault(turn, {})[size] = ours_s[turn] - theirs_s[turn]
    crossings = [found for each in losses_s.values() if (found := _crossing(each))]
    is_in_all = crossings and len(crossings) == len(losses_s)
    return BreakEven(shown_from, estimate(*crossings) if is_in_all else None)
