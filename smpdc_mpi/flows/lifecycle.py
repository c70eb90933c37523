"""The eleven states of a flow: what each means, and the table of the steps between them.

No flow stores its state. `state_of` derives it from what a rank or a commit holds, and the
simulator checks the steps that it sees against the table (`sim/lifecycle.py`).
"""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    """The lifecycle state of a flow."""

    CREATED = "Created"
    DORMANT = "Dormant"
    READY = "Ready"
    ACTIVE = "Active"
    BLOCKED = "Blocked"
    QUIESCENT = "Quiescent"
    PAUSED = "Paused"
    MIGRATING = "Migrating"
    RECOVERING = "Recovering"
    FAILED = "Failed"
    CLOSED = "Closed"


def state_of(
    *, exists: bool, has_arrivals: bool, mailbox: State | None, hold: State | None, runs: bool
) -> State:
    """A flow's state.

    `exists`: it has fields. `has_arrivals`: a message has come, and no guard has tested it.
    `mailbox`: Ready, Blocked or Failed, if it has one. `hold`: Recovering, Quiescent, Migrating or
    Paused, if its rank may not run it. `runs`: one of its handlers or guards is running.
    """
    if runs:
        return State.ACTIVE
    if not (exists or has_arrivals or mailbox):
        return State.CLOSED
    if mailbox is State.FAILED and hold is not State.RECOVERING:
        return State.FAILED
    if hold:
        return hold
    if not exists:
        return State.CREATED
    return State.READY if has_arrivals else mailbox or State.DORMANT


class Rule(NamedTuple):
    """A permitted step from any of some states to another, and when it happens."""

    sources: tuple[State, ...]
    target: State
    when: str


S = State
_OPEN = tuple(state for state in State if state is not S.CLOSED)
_WAITING = S.CREATED, S.DORMANT, S.READY, S.BLOCKED
_HELD = S.QUIESCENT, S.MIGRATING, S.PAUSED, S.RECOVERING

REQUIRED = (
    Rule((S.CREATED,), S.DORMANT, "it has its default state, and no message"),
    Rule((S.DORMANT,), S.READY, "a message arrives"),
    Rule((S.READY,), S.ACTIVE, "its turn comes, on the rank that holds its lease"),
    Rule((S.ACTIVE,), S.READY, "its handler or guard returns, and a message can be tried"),
    Rule((S.ACTIVE,), S.BLOCKED, "the guard of every waiting message is false"),
    Rule((S.BLOCKED,), S.READY, "another message arrives"),
    Rule((S.ACTIVE,), S.QUIESCENT, "a move stops its handler"),
    Rule((S.QUIESCENT,), S.MIGRATING, "a commit gives its slot to another rank"),
    Rule((S.MIGRATING,), S.READY, "the move is over, and a message waits"),
    Rule((S.ACTIVE,), S.PAUSED, "a pause stops its handler"),
    Rule((S.PAUSED,), S.READY, "the pause is over, and a message waits"),
    Rule(_OPEN, S.RECOVERING, "a new job or a rollback takes it back to the last commit"),
    Rule((S.RECOVERING,), S.READY, "all ranks have loaded their shares, and a message waits"),
    Rule(_OPEN, S.FAILED, "its handler or guard raises, or it oversteps a right or budget"),
    Rule((S.DORMANT, S.QUIESCENT, S.FAILED), S.CLOSED, "it is closed, and not by its own handler"),
)
"""The least that SMPDC Paper 01 asks for, in the order of its section 7.2."""

ADDED = (
    Rule((S.CREATED,), S.READY, "it gets its default state as its first message is delivered"),
    Rule((S.ACTIVE,), S.DORMANT, "its handler returns, and nothing waits"),
    Rule((S.ACTIVE,), S.CLOSED, "its handler has closed it"),
    Rule((*_WAITING, S.PAUSED), S.QUIESCENT, "a move begins"),
    Rule((S.QUIESCENT,), S.READY, "a move of other flows is over, and a message waits"),
    Rule((S.QUIESCENT, S.PAUSED), S.BLOCKED, "it may run again, and its guards are still false"),
    Rule(_HELD, S.DORMANT, "it may run again, and nothing waits"),
    Rule(_HELD, S.CREATED, "it may run again, and its first message waits"),
    Rule(
        (*_WAITING, S.QUIESCENT, S.MIGRATING, S.RECOVERING),
        S.PAUSED,
        "the job is paused, or its rank lacks the CPUs that its class names",
    ),
    Rule((S.FAILED,), S.MIGRATING, "it moves, and its messages get another try"),
    Rule((S.FAILED,), S.QUIESCENT, "a move gives the parked messages of columns another try"),
    Rule((S.FAILED,), S.PAUSED, "its rank loses its CPUs, and its messages will get another try"),
    Rule((S.READY,), S.DORMANT, "its mailbox held only messages for a closed flow of its name"),
    Rule(
        (S.CREATED, S.PAUSED, S.MIGRATING),
        S.CLOSED,
        "it never existed: all that waited was for a closed flow of its name",
    ),
)
"""The further steps of this runtime. `docs/contract.md` says why it takes them."""

TABLE = REQUIRED + ADDED
RULE_FOR = {(source, rule.target): rule for rule in TABLE for source in rule.sources}


def is_legal(source: State, target: State) -> bool:
    return (source, target) in RULE_FOR
