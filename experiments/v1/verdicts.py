"""The hypotheses of §14.1 and the falsifying conditions of §14.7, each judged by its rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from experiments.v1.contenders import (
    B0,
    B1,
    B2,
    B3,
    B4,
    B5,
    BLOCK,
    CONTENDERS,
    FAMILIES,
    STEADY_FAMILIES,
)
from experiments.v1.figures import Comparison, Figures, Order, Side
from experiments.v1.jobs import Results

NOT_SHOWN, NOT_MEASURED = "not shown", "not measured"
POOLS = (B0, B1)


@dataclass(frozen=True)
class Finding:
    name: str
    claim: str
    rule: str
    verdict: str
    evidence: Sequence[Comparison] = ()
    note: str = ""


def _on(comparisons: Sequence[Comparison], order: Order) -> str:
    return ", ".join(dict.fromkeys(each.one.work for each in comparisons if each.order is order))


def _if_any(comparisons: Sequence[Comparison], order: Order, yes: str, no: str) -> str:
    """One case makes a claim of "may" true. Only the opposite in every case makes it false."""
    shown = {each.one for each in comparisons if each.order is order}
    others = [each for each in comparisons if each.one not in shown]
    parts = {
        f"{yes} on": _on(comparisons, order),
        "depends on the size on": _on(others, Order.MIXED),
    }
    if found := [f"{words} {on}" for words, on in parts.items() if on]:
        return "; ".join(found)
    opposite = Order.SLOWER if order is Order.FASTER else Order.FASTER
    return no if all(each.order is opposite for each in comparisons) else NOT_SHOWN


def _safety(results: Results) -> tuple[bool | None, str]:
    """Whether the flows stayed right through kills and moves, if they met both."""
    own = [sample for sample in results.samples if CONTENDERS[sample.contender].is_product]
    kills = sum(sample.counts.kills for sample in own)
    moves = sum(len(sample.moves) for sample in own)
    wrong = sum(sample.counts.wrong > 0 for sample in own)
    failed = sum(CONTENDERS[name].is_product for name, *_ in results.failures)
    note = (
        f"In B3 to B5, kills: {kills}; moves: {moves}; wrong answers: {wrong} of {len(own)}; "
        f"failed jobs: {failed}."
    )
    return False if wrong else True if kills and moves and not failed else None, note


def hypotheses(results: Results, figures: Figures) -> list[Finding]:
    repeated = figures.against(B3, POOLS, "BC")
    beats_both = [
        each
        for each in repeated
        if all(c.order is Order.FASTER for c in repeated if c.one == each.one)
    ]
    if beats_both:
        persist = f"supported on {_on(beats_both, Order.FASTER)}"
    else:
        persist = _if_any(
            repeated, Order.FASTER, "supported against one pool only,", "not supported"
        )
    reuse = figures.compare(Side(B3, "C"), Side(B3, "C", "cold"))
    pinning = figures.against(B4, [B3], "C")
    limits = figures.against(B5, POOLS, "BDE")
    is_safe, safety = _safety(results)
    return [
        Finding(
            "H01-PERSIST",
            "Lasting flows may lower the cost of repeated set-up and scheduling.",
            "Supported if B3 is faster than both pools on B or C. Not supported if it is slower "
            "than both on both.",
            persist,
            [*repeated, reuse],
        ),
        Finding(
            "H02-LOCALITY",
            "Pinning may speed up balanced work with strong locality.",
            "Supported if B4 is faster than B3 on C, and not supported if it is slower.",
            _if_any(pinning, Order.FASTER, "supported", "not supported"),
            pinning,
        ),
        Finding(
            "H03-HETEROGENEITY",
            "Unequal cores and cache domains change the best placement, as does the workload.",
            "It takes runs on cores of different kinds or cache domains, and all runs here use "
            "one pair of cores. The comparisons bear only on the part about workloads.",
            NOT_MEASURED,
            figures.against(B5, [B4], FAMILIES),
        ),
        Finding(
            "H04-RESILIENCE",
            "Leases, fencing and versioned state keep moves and recovery from writing twice.",
            "Contradicted by one wrong answer from B3 to B5. Supported if there is none, no job "
            "failed, and there were both kills and moves.",
            {True: "supported", False: "contradicted", None: NOT_SHOWN}[is_safe],
            note=f"{safety} A killed worker writes nothing more, so a stale writer that lives on "
            "is not tried here.",
        ),
        Finding(
            "H05-LIMIT",
            "With very short events, saturated bandwidth or frequent moves, flows may lose to a "
            "pool or to work stealing.",
            "Supported if B5 is slower than either pool on B, D or E. Not supported if it is "
            "faster than both on all three. Saturated bandwidth is not measured.",
            _if_any(limits, Order.SLOWER, "supported", "not supported"),
            limits,
        ),
    ]


def _credit(figures: Figures) -> tuple[str, list[Comparison]]:
    """Whether B5's gains over the pools are there without the contract, too."""
    gains = [each for each in figures.against(B5, POOLS, FAMILIES) if each.order is Order.FASTER]
    names = dict.fromkeys(each.one.workload for each in gains)
    own = [each for each in figures.against(B5, [B2], names) if each.order is Order.FASTER]
    plain = [
        figures.compare(Side(B2, gain.one.workload), gain.other)
        for gain in gains
        if all(each.one != gain.one for each in own)
    ]
    parts = {"holds on": _on(plain, Order.FASTER), "does not hold on": _on(own, Order.FASTER)}
    verdict = "; ".join(f"{words} {where}" for words, where in parts.items() if where)
    return verdict or NOT_SHOWN, [*gains, *plain, *own]


def conditions(results: Results, figures: Figures) -> list[Finding]:
    resident = figures.against(B5, [B2], (*FAMILIES, "H")) + [
        figures.compare(Side(B5, name, "steady"), Side(B2, name, "steady"))
        for name in sorted(STEADY_FAMILIES)
    ]
    crossing = [figures.compare(Side(B4, "E"), Side(B4, "E0"))]
    waking = [figures.compare(Side(name, "A"), Side(B0, "A")) for name in (B5, BLOCK)]
    is_safe, safety = _safety(results)
    return [
        Finding(
            "1",
            "With the same resources, flows reproducibly lose to a mature resident worker.",
            "Holds wherever B5 is slower than B2, which stores nothing. Does not hold if B5 is "
            "faster on every workload.",
            _if_any(resident, Order.SLOWER, "holds", "does not hold"),
            resident,
        ),
        Finding(
            "2",
            "Frequent messages between cores thrash the caches and cut the throughput.",
            "Holds if B4 is slower on E than on E0, whose messages all stay on their core, and "
            "does not hold if it is faster. Whether caches are the cause is not measured.",
            _if_any(crossing, Order.SLOWER, "holds", "does not hold"),
            crossing,
        ),
        Finding(
            "3",
            "Pinning pays only in synthetic benchmarks, and not in real multi-stage AI work.",
            "It takes such a workload, and all of these are synthetic. The comparisons show what "
            "pinning does on them.",
            NOT_MEASURED,
            figures.against(B4, [B3], FAMILIES),
        ),
        Finding(
            "4",
            "On P and E cores, the locally best placement raises the overall tail latency.",
            "It takes workers on cores of both kinds, which no run here has.",
            NOT_MEASURED,
        ),
        Finding(
            "5",
            "Heavy flows on SMT siblings compete, and gain less than expected.",
            "It takes workers on the siblings of one core, compared with workers on two cores.",
            NOT_MEASURED,
        ),
        Finding(
            "6",
            "Sleeping and waking cost more than making a short-lived task.",
            "Holds if B5 is slower on A than a new task in B0, with hybrid or blocking waits. "
            "Does not hold if it is faster with both.",
            _if_any(waking, Order.SLOWER, "holds", "does not hold"),
            waking,
        ),
        Finding(
            "7",
            "A change of carrier writes twice, loses state or commits in no explicable order.",
            "The opposite of H04. A job also fails if its chain of commits does not verify.",
            {True: "does not hold", False: "holds", None: NOT_SHOWN}[is_safe],
            note=safety,
        ),
        Finding(
            "8",
            "A gain comes from what the others were denied, and not from the contract.",
            "Of the workloads where B5 is faster than a pool, it does not hold where B5 is faster "
            "than B2 too. Elsewhere it holds if B2, with no contract, beats that pool as well.",
            *_credit(figures),
        ),
    ]
