"""Placement policies: from what was measured to proposed moves. The runtime checks them.

Ranks sample which flow is running, and report ten times a second while they work. The default,
`topology`, sends the heaviest slots to where load plus distance (L3 cache, NUMA node, host) is
least. It moves only if the expected gain beats the cost plus a threshold. The cost is twice the
last commit's time, plus the copying. The threshold doubles with each move and halves every ten
seconds, so that flows settle.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from smpdc_mpi.core.topology import CpuBinding

# An imbalance is expected to go on for this many times as long as it has lasted.
_HORIZON = 4
_LEAST_GAIN = 0.1
_COPIED_BYTES_PER_S = 200e6
_REBUILT_FLOWS_PER_S = 500e3
_STEALING_PATIENCE_S = 0.05


@dataclass(frozen=True)
class RankLoad:
    """The measured load of one rank, and its CPU binding."""

    rank: int
    seat: CpuBinding
    busy: float
    """The share of the time in which it ran handlers, sources or tasks."""
    crowded: float
    """The share of the time in which it ran one message while another waited."""


@dataclass(frozen=True)
class SlotLoad:
    """The measured load of one slot. Flows move by the slot; a small integer key has its own."""

    cls: str
    slot: int
    rank: int
    busy: float
    flows: int
    size_bytes: int
    allowed: tuple[int, ...]
    """The ranks that may have it."""


@dataclass(frozen=True)
class Survey:
    """The measurements that a placement policy of your own gets."""

    ranks: Sequence[RankLoad]
    """How busy each rank is."""
    slots: Sequence[SlotLoad]
    """The load of each busy slot, which is a group of flows that move together.

    On a rank that has few flows, all slots that hold any are listed.
    """
    uneven_s: float
    """For how many seconds one rank has been crowded while another had time to spare."""
    move_cost_s: float
    """The measured pause of a move, whatever it carries."""
    threshold_s: float
    """The seconds that a move must gain beyond its cost.

    It rises after each move, and then sinks again.
    """


type Proposal = Mapping[SlotLoad, int]
type Policy = Callable[[Survey], Proposal]


def is_uneven(ranks: Sequence[RankLoad], usable: Sequence[int]) -> bool:
    loads = _core_loads(ranks)
    crowded = any(rank.busy > 0.85 and rank.crowded > 0.4 for rank in ranks)
    return crowded and any(loads[_core(ranks[rank])] < 0.7 for rank in usable)


def _core(rank: RankLoad) -> object:
    binding = rank.seat
    return (binding.host, binding.core) if binding.bound and binding.core is not None else rank.rank


def _core_loads(ranks: Sequence[RankLoad]) -> dict[object, float]:
    loads = dict.fromkeys(map(_core, ranks), 0.0)
    for rank in ranks:
        loads[_core(rank)] += rank.busy
    return loads


def distance(one: CpuBinding, other: CpuBinding) -> float:
    """The assumed cost to a flow of moving away from its cached data, as a share of a core."""
    if one.host != other.host:
        return 0.15
    return 0.06 if one.numa != other.numa else 0.03 if one.l3 != other.l3 else 0.0


def _heaviest_first(slots: Sequence[SlotLoad]) -> list[SlotLoad]:
    """Similar slots keep their order: picking those measured high would move too few."""
    measured = [slot.busy for slot in slots if slot.busy]
    usual = sum(measured) / max(len(measured), 1)

    def weight(slot: SlotLoad) -> float:
        return usual if usual / 2 < slot.busy < 2 * usual else slot.busy

    return sorted(slots, key=lambda slot: (-weight(slot), slot.cls, slot.slot))


def _level(
    survey: Survey, far: Callable[[CpuBinding, CpuBinding], float]
) -> tuple[Proposal, float]:
    """Move the heaviest slots first, each to where load plus distance is least.

    Returns the moves, and the most load that they take off one core.
    """
    ranks, before = survey.ranks, _core_loads(survey.ranks)
    loads, proposal = dict(before), {}
    for slot in _heaviest_first(survey.slots):
        home = ranks[slot.rank]
        if slot.busy and slot.allowed and home.crowded > 0.4:
            cost, to = min(
                (loads[_core(ranks[rank])] + far(home.seat, ranks[rank].seat), rank)
                for rank in slot.allowed
            )
            if slot.busy < 0.9 * (loads[_core(home)] - cost):
                proposal[slot] = to
                loads[_core(home)] -= slot.busy
                loads[_core(ranks[to])] += slot.busy
    gains = (
        before[_core(ranks[slot.rank])] - max(loads[_core(ranks[r])] for r in (slot.rank, to))
        for slot, to in proposal.items()
    )
    return proposal, max(gains, default=0.0)


def topology(survey: Survey) -> Proposal:
    """Move only if the expected gain beats the cost of the move plus the threshold."""
    if not survey.uneven_s:
        return {}
    proposal, gain = _level(survey, distance)
    copying_s = sum(
        slot.size_bytes / _COPIED_BYTES_PER_S + slot.flows / _REBUILT_FLOWS_PER_S
        for slot in proposal
    )
    gain_s = gain * _HORIZON * survey.uneven_s
    worth_it = gain >= _LEAST_GAIN and gain_s > survey.move_cost_s + copying_s + survey.threshold_s
    return proposal if worth_it else {}


def stealing(survey: Survey) -> Proposal:
    """A rank with time to spare takes load from a crowded one at once, whatever that costs."""
    return _level(survey, lambda *_: 0.0)[0] if survey.uneven_s > _STEALING_PATIENCE_S else {}


def one_to_one(survey: Survey) -> Proposal:
    """Each slot that holds flows gets a rank to itself while there are any, and then stays."""
    occupied = [slot for slot in survey.slots if slot.flows]
    taken = {slot.rank for slot in occupied}
    staying, proposal = set[int](), {}
    for slot in occupied:
        free = [rank for rank in slot.allowed if rank not in taken]
        if slot.rank in staying and free:
            proposal[slot] = free[0]
            taken.add(free[0])
        staying.add(slot.rank)
    return proposal


def stay(survey: Survey) -> Proposal:
    return {}


POLICIES: dict[str, Policy] = {
    "topology": topology,
    "stealing": stealing,
    "pinned": stay,
    "pinned-1to1": one_to_one,
    "unpinned": stay,
}


def suits(binding: CpuBinding, cpus: Sequence[int] | None) -> bool:
    """Whether a rank is sure to run on one of these CPUs, or on its core."""
    if cpus is None:
        return True
    if binding.bound:
        return not set(cpus).isdisjoint(binding.desired)
    return bool(binding.eligible) and set(cpus).issuperset(binding.eligible or ())
