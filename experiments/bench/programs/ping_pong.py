"""One message going back and forth between two ranks."""

import os

import smpdc_mpi as smp
from experiments.bench.programs import span
from experiments.bench.report import Report


class Player(smp.Flow[int]):
    ball: int = 0
    pid: int = 0

    def ping(self, ball: int, trips: int) -> None:
        Player.at(0).pong(ball + 1, trips)

    def pong(self, ball: int, trips: int) -> None:
        if ball < trips:
            Player.at(1).ping(ball, trips)
        else:
            self.stop(ball)
            Player.at(1).stop(ball)

    def stop(self, ball: int) -> None:
        self.ball, self.pid = ball, os.getpid()


def start(trips: int) -> None:
    span.begin()
    Player.at(0).pong(0, trips)


def finish(run: smp.Run) -> None:
    span_s = span.end(run)
    players = run.states(Player)
    if players[0].pid == players[1].pid:
        raise RuntimeError("Both players ended on one rank. Measure with --placement pinned.")
    Report(span_s, players[0].ball).print()
