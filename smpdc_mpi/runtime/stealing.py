"""Idle ranks get the tasks that would wait on busy ones, over the ordinary channels.

Nobody polls. A rank counts every other as hungry until it has fed it, and a rank that runs dry
tells those who fed it. So the messages grow with the gifts, not with the square of the ranks.
"""

from math import inf

from smpdc_mpi.core.messages import Hungry, Unfed
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.rows import CELLS, Row, Rows, each, weight_bytes
from smpdc_mpi.runtime.backlog import Backlog
from smpdc_mpi.runtime.feeds import Feeds
from smpdc_mpi.runtime.link import Link
from smpdc_mpi.runtime.outbox import Outbox
from smpdc_mpi.runtime.tasks import TaskRunner

_RECALL_AFTER_S = 0.01
_LARGEST_GIFT = 2048
# A rank that has read its parts asks only the next few, so that messages grow with the ranks.
_ASKED_FOR_PARTS = 16


def pass_on(outbox: Outbox, peer: int, some: Rows) -> None:
    for code, key, argument in each(some):
        outbox.put(peer, code, key, argument, weight_bytes(argument))


class PartSharing:
    """Parts are dealt evenly, but are not equally slow. Who is done first gets more."""

    def __init__(self, link: Link, outbox: Outbox, feeds: Feeds) -> None:
        self._link = link
        self._outbox = outbox
        self._feeds = feeds
        following = range(link.rank + 1, link.rank + min(link.size, _ASKED_FOR_PARTS + 1))
        self._neighbours = [rank % link.size for rank in following]
        self._unfed: dict[int, None] = {}
        self._had_parts = False

    def on_unfed(self, peer: int, _: Unfed) -> None:
        if self._feeds.spare > 0:
            self._unfed[peer] = None

    def step(self) -> None:
        feeds = self._feeds
        if self._had_parts and not feeds.parts:
            self._link.send_to(self._neighbours, Unfed())
        self._had_parts = bool(feeds.parts)
        while self._unfed:
            peer, _ = self._unfed.popitem()
            for _ in range(min(feeds.parts // (len(self._unfed) + 2), feeds.spare)):
                pass_on(self._outbox, peer, list(feeds.give()))


class Stealing:
    def __init__(self, link: Link, outbox: Outbox, runner: TaskRunner, effects: Backlog) -> None:
        self._link = link
        self._outbox = outbox
        self._runner = runner
        self._backlogs = runner.queue, effects
        following = ((link.rank + offset) % link.size for offset in range(1, link.size))
        self._hungry = dict.fromkeys(following)
        self._feeders: set[int] = set()

    @property
    def next_look_in_s(self) -> float:
        return _RECALL_AFTER_S if self._hungry and len(self._runner.in_hand) > 1 else inf

    def on_hungry(self, peer: int, _: Hungry) -> None:
        self._hungry[peer] = None

    def on_gift(self, row: Row) -> None:
        if row[1] < self._link.size and row[1] != self._link.rank:  # It may be an older job's.
            self._feeders.add(row[1])

    def give_all(self, peer: int) -> None:
        """Those who fed this rank are not told, so they feed it no more."""
        self._runner.recall()
        for backlog in self._backlogs:
            for some in backlog.drain():
                pass_on(self._outbox, peer, some)

    def step(self, now_s: float) -> None:
        """Call it with the outbox flushed, so that every task is in a backlog."""
        runner = self._runner
        if runner.in_hand:
            if self._hungry and now_s - runner.started_s > _RECALL_AFTER_S:
                runner.recall()
            for backlog in self._backlogs:
                while self._hungry and backlog.count:
                    self._give(backlog)
        elif self._feeders and not any(backlog.count for backlog in self._backlogs):
            self._link.send_to(sorted(self._feeders), Hungry())
            self._feeders.clear()

    def _give(self, backlog: Backlog) -> None:
        share = min(-(-backlog.count // (len(self._hungry) + 1)), _LARGEST_GIFT)
        peer = next(iter(self._hungry))
        del self._hungry[peer]
        while share:
            some = backlog.take(share)
            share -= len(some) // CELLS
            pass_on(self._outbox, peer, some)
        self._outbox.put(peer, rows.GAVE, self._link.rank, None, 0)
