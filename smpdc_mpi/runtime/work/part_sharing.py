"""Passes waiting source parts to the ranks that have read all of theirs."""

from collections.abc import Iterator

from smpdc_mpi.core.messages import WantParts
from smpdc_mpi.flows import part_rows
from smpdc_mpi.flows.rows import Row
from smpdc_mpi.runtime.transport.messenger import EpochMessenger
from smpdc_mpi.runtime.transport.outbox import Outbox
from smpdc_mpi.runtime.work.source_queue import SourceQueue

# A rank asks only the next few, so that messages do not grow with the square of the ranks.
_RANKS_ASKED = 16


class PartSharing:
    """Asks for parts when this rank runs out, and answers the requests of others.

    Parts are dealt evenly at first, but some take longer than others, and some lie on a rank that
    is overloaded.
    """

    def __init__(self, messenger: EpochMessenger, outbox: Outbox, sources: SourceQueue) -> None:
        self._messenger = messenger
        self._outbox = outbox
        self._sources = sources
        self._requesters: dict[int, int | None] = {}
        """Each with the one source that it has asked for, if any."""
        self._had_parts = False

    def on_request(self, peer: int, request: WantParts) -> None:
        if request.plan is not None or self._sources.spare > 0:
            self._requesters[peer] = request.plan

    def step(self) -> None:
        sources = self._sources
        if self._had_parts and not sources.parts:
            self._ask(None)
        self._had_parts = bool(sources.parts)
        while sources.ended_early:
            self._ask(sources.ended_early.pop())
        while self._requesters:
            peer, plan = self._requesters.popitem()
            parts = self._share() if plan is None else sources.give_half_of(plan)
            for row in part_rows.joined(parts):
                self._outbox.forward(peer, list(row))

    def _ask(self, plan: int | None) -> None:
        self._messenger.send_to(self._messenger.following()[:_RANKS_ASKED], WantParts(plan))

    def _share(self) -> Iterator[Row]:
        sources = self._sources
        for _ in range(min(sources.parts // (len(self._requesters) + 2), sources.spare)):
            yield sources.give()
