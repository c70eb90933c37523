# mypy: disable-error-code="import-not-found, misc"
"""Charm4py on two processes, with entry methods and quiescence detection."""

import sys
import time

from charm4py import Array, Chare, Future, Group, charm

from experiments.bench.peers.batching import Batch, Shard, by_owner
from experiments.bench.report import Report, digest, serve
from experiments.bench.shapes import KEYS, TURN

WINDOW = 2000  # A sender yields this often, so that its process receives too.


class Tally(Chare):
    def __init__(self) -> None:
        self.count = 0

    def add(self, n: int) -> None:
        self.count += n

    def read(self) -> tuple[int, int]:
        return self.thisIndex[0], self.count


class Sender(Chare):
    def __init__(self, tallies: Array) -> None:
        self.tallies = [tallies[key] for key in range(KEYS)]

    def send(self, first: int, messages: int) -> None:
        tallies = self.tallies
        mine = first + self.thisIndex * WINDOW
        for item in range(mine, min(mine + WINDOW, messages)):
            tallies[item % KEYS].add(1)
        if first + 2 * WINDOW < messages:
            self.thisProxy[self.thisIndex].send(first + 2 * WINDOW, messages)


class Owner(Chare):
    """Holds half of the keys, and sends half of the messages in batches."""

    def __init__(self) -> None:
        self.shard = Shard()

    def send(self, first: int, messages: int) -> None:
        mine = first + self.thisIndex * TURN
        for owner, batch in enumerate(by_owner(range(mine, min(mine + TURN, messages)))):
            self.thisProxy[owner].add_all(batch)
        if first + 2 * TURN < messages:
            self.thisProxy[self.thisIndex].send(first + 2 * TURN, messages)

    def add_all(self, batch: Batch) -> None:
        self.shard.add_all(batch)

    def read(self) -> dict[int, int]:
        return self.shard.read()


class Player(Chare):
    def meet(self, trips: int, done: Future) -> None:
        self.other = self.thisProxy[1 - self.thisIndex]
        self.trips, self.done = trips, done

    def ping(self, ball: int) -> None:
        self.other.pong(ball + 1)

    def pong(self, ball: int) -> None:
        if ball < self.trips:
            self.other.ping(ball)
        else:
            self.done(ball)


def keyed_count(messages: int) -> Report:
    owners = Group(Owner)
    charm.awaitCreation(owners)
    began = time.time()
    owners.send(0, messages)
    charm.waitQD()
    span_s = time.time() - began
    even, odd = owners.read(ret=True).get()
    return Report(span_s, digest(even | odd))


def single_sends(messages: int) -> Report:
    """A chare for each key and a call for each message, as the product's program is written."""
    tallies = Array(Tally, KEYS)
    senders = Group(Sender, args=[tallies])
    charm.awaitCreation(tallies, senders)
    began = time.time()
    senders.send(0, messages)
    charm.waitQD()
    span_s = time.time() - began
    return Report(span_s, digest(dict(tallies.read(ret=True).get())))


def ping_pong(trips: int) -> Report:
    players, done = Group(Player), Future()
    players.meet(trips, done, awaitable=True).get()
    began = time.time()
    players[0].pong(0)
    ball = done.get()
    return Report(time.time() - began, ball)


def main(args: list[str]) -> None:
    sys.argv = args  # without the options that Charm++ took for itself
    serve(keyed_count, single_sends, ping_pong)
    charm.exit()


if __name__ == "__main__":
    charm.start(main)
