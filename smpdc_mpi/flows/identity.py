"""Identities of flows and tasks, and `smp.rng`, whose numbers depend on nothing else.

Everything that runs has an identity. A flow's is its name and its ordinal: how many closed flows of
that name used their identity before it. A task's, item's or call's is its creator's, plus a count
of what that one has made. So random numbers never depend on where or when they are drawn.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from smpdc_mpi.flows.context import current, refuse_outside
from smpdc_mpi.flows.keys import address_of
from smpdc_mpi.flows.permit import may_send, refuse_send
from smpdc_mpi.flows.values import pack_rows
from smpdc_mpi.hotpath import Activity

if TYPE_CHECKING:
    from numpy.random import Generator

# The cells of `_identity_state`: a plain list, so that it is stored with a flow's fields.
ORDINAL, MADE, GENERATOR, NAME = range(4)

# An identity is longer than its creator's. Past this length it is replaced by its hash.
_LONGEST_IDENTITY = 32


def new_identity_state(ordinal: int) -> list[Any]:
    return [ordinal, 0, None, None]


def activity_of(identity: bytes) -> Activity:
    """What stands in for a flow while a task, an item or a call runs."""
    return Activity(identity if len(identity) <= _LONGEST_IDENTITY else _digest(identity))


def _digest(name: bytes) -> bytes:
    return blake2b(name, digest_size=16).digest()


def _current_state() -> list[Any]:
    if not may_send():
        refuse_send()
    actor = current.actor
    if actor is None:
        refuse_outside()
    state: list[Any] | None = actor._identity_state
    if type(actor) is Activity:
        if state is None or state[ORDINAL] != actor.position:
            name = actor.identity + actor.position.to_bytes(6)
            state = actor._identity_state = [actor.position, 0, None, name]
        return state
    if state is None:
        state = actor._identity_state = new_identity_state(0)
    if state[NAME] is None:
        state[NAME] = _digest(pack_rows([actor._spec.name, address_of(actor._key), state[ORDINAL]]))
    return state


def new_identity() -> bytes:
    """The identity of the next thing that the current actor makes."""
    if type(actor := current.actor) is Activity and may_send():
        return actor.next_identity()
    if may_send() and actor is not None and actor._spec.is_columns:
        return actor._batch.next_identity()  # type: ignore[no-any-return]
    state = _current_state()
    made = state[MADE] = state[MADE] + 1
    identity: bytes = state[NAME] + made.to_bytes(6)
    return identity


def existing_rng() -> Generator | None:
    """The current actor's generator, if it has asked for one."""
    generator: Generator | None = _current_state()[GENERATOR]
    return generator


def rng() -> Generator:
    """Return the current flow's, task's or item's own NumPy generator, the same in any job.

    It is made from `--seed` and that identity, and is stored with a flow's state. A retry gets the
    same numbers, and a flow that follows a closed one gets new ones. With `batch=`, a batch has one
    generator.

    Other generators that are seeded at import are seeded anew from that seed: the process-wide ones
    of `random`, NumPy and PyTorch, and those in the program's globals and their attributes. `start`
    gets the numbers of the seed itself, a task gets its own in any job, and handlers and items get
    their rank's. Generators in a list or dict are left alone. So is one from which only a cached
    function draws, since its data must be the same everywhere; one that serves both a cache and
    others is refused.
    """
    state = _current_state()
    if state[GENERATOR] is None:
        from numpy.random import PCG64, Generator

        entropy = _digest(state[NAME] + current.context.seed.to_bytes(8))
        state[GENERATOR] = Generator(PCG64(int.from_bytes(entropy)))
    generator: Generator = state[GENERATOR]
    return generator
