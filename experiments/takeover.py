"""Enumerate the 104 takeover scenarios of Report 005, and write artifacts/takeover.md.

This is a finite model with no disk, clock or chance. Run it with `python -m experiments.takeover`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from experiments.reports import ROOT, table

ARTIFACT = ROOT / "artifacts" / "takeover.md"
OLD, NEW = 1, 2
TOKENS = {"O": OLD, "N": NEW, "R": NEW}
REPLICAS = "abc"


@dataclass(frozen=True)
class Policy:
    """What a resource checks, and whether it still knows after a restart."""

    name: str
    fences: bool
    deduplicates: bool
    durable: bool


COORDINATOR = Policy("Coordinator only", fences=False, deduplicates=False, durable=False)
FENCE = Policy("Durable fence, no dedup", fences=True, deduplicates=False, durable=True)
MEMORY = Policy("Fence and dedup in memory", fences=True, deduplicates=True, durable=False)
DURABLE = Policy(
    "Durable fence, atomic durable dedup", fences=True, deduplicates=True, durable=True
)
POLICIES = [COORDINATOR, FENCE, MEMORY, DURABLE]
COUNTEREXAMPLES = [("FONR", COORDINATOR), ("FONR", FENCE), ("FNRXO", MEMORY), ("OFNR", DURABLE)]


@dataclass
class Resource:
    policy: Policy
    token: int = 0
    has_receipt: bool = False

    def take(self, event: str) -> str:
        if event == "F":
            self.token = NEW
            return "is confirmed"
        if event == "X":
            if not self.policy.durable:
                self.token, self.has_receipt = 0, False
            return "restarts"
        if self.policy.fences and TOKENS[event] < self.token:
            return "is refused"
        # Only F installs a token: a request is checked against it, but does not raise it.
        if self.policy.deduplicates and self.has_receipt:
            return "gets the receipt"
        self.has_receipt = True
        return "runs"


def orders(*, restart: bool) -> list[str]:
    """Every order with F before N before R, F before X, and O anywhere."""
    return [
        order
        for order in map("".join, permutations("OFNRX" if restart else "OFNR"))
        if order.index("F") < order.index("N") < order.index("R")
        and "X" not in order[: order.index("F")]
    ]


def play(order: str, policy: Policy) -> dict[str, str]:
    """What became of each event, in order."""
    resource = Resource(policy)
    return {event: resource.take(event) for event in order}


def effects(order: str, policy: Policy) -> int:
    return list(play(order, policy).values()).count("runs")


def old_runs_after_fence(order: str, policy: Policy) -> bool:
    return order.index("O") > order.index("F") and play(order, policy)["O"] == "runs"


def partitions(replicas: str) -> Iterator[list[str]]:
    """Every way to split the replicas into groups that can reach only each other."""
    if not replicas:
        yield []
        return
    for groups in partitions(replicas[1:]):
        yield [replicas[0], *groups]
        for joined in groups:
            yield [replicas[0] + group if group == joined else group for group in groups]


MAY_WRITE: dict[str, Callable[[str], bool]] = {
    "Each side promotes itself": lambda group: True,
    "Only a majority writes": lambda group: 2 * len(group) > len(REPLICAS),
}


@dataclass
class Authority:
    """The new owner's store, as the old owner's messages reach it."""

    checks: frozenset[str]  # The kinds of message that need the current token.
    writes: int = 0
    results: set[str] = field(default_factory=set)

    def take(self, kind: str, token: int) -> None:
        if kind in self.checks and token < NEW:
            return
        if kind == "state":
            self.writes += 1
        else:
            self.results.add("the event's key")


STALE_MESSAGES = ("state", "result", "result")
STALE_CHECKS = {
    "Refuse every old message": frozenset({"state", "result"}),
    "Accept every old message": frozenset[str](),
    "Check the right to commit apart from past results": frozenset({"state"}),
}


def deliver(messages: Sequence[str], checks: frozenset[str]) -> Authority:
    authority = Authority(checks)
    for kind in messages:
        authority.take(kind, OLD)
    return authority


def takeover_table() -> str:
    header = ["Policy"]
    rows: list[list[object]] = [[policy.name] for policy in POLICIES]
    for prefix, group in ("", orders(restart=False)), ("With X: ", orders(restart=True)):
        of = f"(of {len(group)})"
        header += [f"{prefix}O runs after F {of}", f"{prefix}Duplicate effect {of}"]
        for row, policy in zip(rows, POLICIES, strict=True):
            row.append(sum(old_runs_after_fence(order, policy) for order in group))
            row.append(sum(effects(order, policy) > 1 for order in group))
    return table(header, rows)


def effects_table() -> str:
    def tally(policy: Policy, group: list[str]) -> str:
        counts = Counter(effects(order, policy) for order in group)
        return ", ".join(f"{count} in {times}" for count, times in sorted(counts.items()))

    groups = orders(restart=False), orders(restart=True)
    every = groups[0] + groups[1]
    rows = []
    for policy in POLICIES:
        plays = [play(order, policy) for order in every]
        answered = sum("is refused" not in (fate["N"], fate["R"]) for fate in plays)
        rows.append([policy.name, *(tally(policy, group) for group in groups), answered])
    return table(
        ["Policy", "Effects", "With X: Effects", f"N and R answered (of {len(every)})"], rows
    )


def counterexample_table() -> str:
    rows = [
        [
            " → ".join(order),
            policy.name,
            ", ".join(f"{event} {fate}" for event, fate in play(order, policy).items()),
            effects(order, policy),
        ]
        for order, policy in COUNTEREXAMPLES
    ]
    return table(["Order", "Policy", "What happens", "Effects"], rows)


def partition_table() -> str:
    splits = list(partitions(REPLICAS))
    rows = []
    for name, may_write in MAY_WRITE.items():
        writers = [sum(map(may_write, groups)) for groups in splits]
        rows.append([name, sum(count > 1 for count in writers), writers.count(0), max(writers)])
    of = f"(of {len(splits)})"
    return table(["Policy", f"Several writers {of}", f"No writer {of}", "Most writers"], rows)


def stale_table() -> str:
    arrivals = list(permutations(STALE_MESSAGES))
    rows = []
    for name, checks in STALE_CHECKS.items():
        ends = [deliver(messages, checks) for messages in arrivals]
        kept = [len(end.results) for end in ends]
        distinct = " or ".join(map(str, sorted(set(kept))))
        rows.append([name, sum(end.writes > 0 for end in ends), kept.count(0), distinct])
    of = f"(of {len(arrivals)})"
    return table(["Policy", f"Old state accepted {of}", f"Result lost {of}", "Results kept"], rows)


def report() -> str:
    takeovers = len(POLICIES) * len(orders(restart=False) + orders(restart=True))
    splits = len(MAY_WRITE) * len(list(partitions(REPLICAS)))
    stale = len(STALE_CHECKS) * len(list(permutations(STALE_MESSAGES)))
    return f"""\
# Takeover: Report 005 by enumeration

`python -m experiments.takeover` writes this page from a finite model of \
{takeovers + splits + stale} scenarios:
{takeovers} takeovers, {splits} partitions and {stale} stale results.
The numbers count orders of events. They are not probabilities.

## A resource changes owner

O is the old owner's request, with token {OLD}. N is the new owner's, with token {NEW}, and R
repeats it. All three ask for the same effect. F installs the new token at the resource, and X
restarts the resource. F comes before N and X, and N before R.

{takeover_table()}

How often the effect happens ("2 in 3" means twice in three of the orders):

{effects_table()}

## Three counterexamples

{counterexample_table()}

1. A fence stops the old owner, but not the new owner's own repeat.
2. A resource that forgets its token and receipts in a restart lets the old owner back in.
3. Under the best policy O can still run before F. The effect then counts as done.

## The network splits

Three replicas fall into groups, and each group asks to write.

{partition_table()}

## The old owner reports late

Its state, its result and a repeat of that result arrive in any order.

{stale_table()}

## Beyond the model

The model assumes that an effect and its receipt are stored in one step. `smp.once` does that for
SQLite. `tests/flows/test_sqlite_fencing.py` plays the same orders against a real database, with
`kill -9` for X. It adds R before N, and a kill in the middle of the action.
"""


if __name__ == "__main__":
    ARTIFACT.parent.mkdir(exist_ok=True)
    ARTIFACT.write_text(report(), encoding="utf-8")
