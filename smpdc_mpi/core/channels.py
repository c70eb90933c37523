"""Numbered batches between each ordered pair of ranks.

A sender keeps a batch until it is acknowledged, so at any cut a batch is with its sender, its
receiver or both; the receiver's cursor says which copy counts. A receiver always takes in and
acknowledges, whatever else it waits for.
"""

from collections import deque
from collections.abc import Iterator
from typing import Protocol

WINDOW_BYTES = 4 << 20


class Sized(Protocol):
    count: int
    size_bytes: int


class Channel[B: Sized]:
    """Both directions between this rank and one peer."""

    __slots__ = ("cut", "flying", "flying_bytes", "queued", "taken")

    def __init__(self) -> None:
        self.queued: deque[B] = deque()
        self.flying: deque[tuple[B, int]] = deque()
        self.flying_bytes = 0
        self.cut = 0
        self.taken = 0


class Channels[B: Sized]:
    def __init__(self, window: int) -> None:
        self._window = window
        self._peers: dict[int, Channel[B]] = {}
        self.congested: set[int] = set()
        """The peers for which batches wait behind a full window."""
        self.owed: set[int] = set()
        """The peers that have not been told of all that was taken in from them."""
        self.unacknowledged = 0
        self.rows_sent = 0
        self.rows_taken = 0

    def _with(self, peer: int) -> Channel[B]:
        return self._peers.get(peer) or self._peers.setdefault(peer, Channel())

    def queue(self, peer: int, batch: B) -> None:
        channel = self._with(peer)
        channel.queued.append(batch)
        channel.cut += 1
        self.unacknowledged += 1
        self.rows_sent += batch.count
        self.congested.add(peer)

    def departures(self) -> Iterator[tuple[int, int, int, B]]:
        """Peer, number, acknowledgement and batch for each that the window lets go."""
        for peer in tuple(self.congested):
            channel = self._peers[peer]
            queued, flying = channel.queued, channel.flying
            while queued and len(flying) < self._window and channel.flying_bytes < WINDOW_BYTES:
                batch = queued.popleft()
                flying.append((batch, batch.size_bytes))
                channel.flying_bytes += batch.size_bytes
                self.owed.discard(peer)
                yield peer, channel.cut - len(queued), channel.taken, batch
            if not queued:
                self.congested.remove(peer)

    def take(self, peer: int, number: int, count: int) -> bool:
        """Whether a batch is the next one. A repeat is not."""
        channel = self._with(peer)
        if number <= channel.taken:
            return False
        if number != channel.taken + 1:
            raise AssertionError(f"batch {number} from rank {peer} follows {channel.taken}")
        channel.taken = number
        self.rows_taken += count
        self.owed.add(peer)
        return True

    def acknowledge(self, peer: int, number: int) -> list[B]:
        """The batches that the peer has now taken over."""
        channel = self._peers[peer]
        done = []
        for _ in range(number - (channel.cut - len(channel.queued) - len(channel.flying))):
            batch, size_bytes = channel.flying.popleft()
            channel.flying_bytes -= size_bytes
            done.append(batch)
        self.unacknowledged -= len(done)
        return done

    def acknowledgements(self) -> Iterator[tuple[int, int]]:
        while self.owed:
            peer = self.owed.pop()
            yield peer, self._peers[peer].taken

    def sent(self) -> dict[int, int]:
        return {peer: channel.cut for peer, channel in self._peers.items() if channel.cut}

    def taken(self) -> dict[int, int]:
        return {peer: channel.taken for peer, channel in self._peers.items() if channel.taken}

    def kept(self) -> dict[int, list[B]]:
        """The batches that a seal must hold, oldest first."""
        return {
            peer: [*(batch for batch, _ in channel.flying), *channel.queued]
            for peer, channel in self._peers.items()
            if channel.flying or channel.queued
        }


def past_the_cursor[B](kept: list[B], sent: int, taken: int) -> list[B]:
    """Of the batches that a sender sealed, those that its receiver's seal does not hold."""
    in_flight = sent - taken
    if not 0 <= in_flight <= len(kept):
        raise AssertionError(f"inconsistent cut: sent {sent}, taken {taken}, kept {len(kept)}")
    return kept[len(kept) - in_flight :]
