"""The rules of moves, each switched off in turn."""

from rules import ONCE, ORDER, PROGRESS, WRITER, Brisk, a_move_in_heavy_traffic, at, nothing

from smpdc_mpi.core import messages as m
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.machine import Seat
from smpdc_mpi.runtime.conductor import Conductor, Phase
from smpdc_mpi.runtime.gate import Gate
from smpdc_mpi.runtime.incarnation import Incarnation
from smpdc_mpi.runtime.placer import Placer
from smpdc_mpi.sim import faults


def test_one_move_runs_at_a_time(rule):
    @rule.wrap(Conductor, "move")
    def _(move, self, moves):
        if self._moves:
            self.phase = Phase.RUNNING
        return move(self, moves)

    def move_again_and_again(trial, job):
        for turn in range(20):
            trial.cluster.scheduler.after(turn / 1000, lambda: faults.move(trial, job))

    rule.is_missed(ONCE, ORDER, PROGRESS, WRITER, script=at("Batch", move_again_and_again, 10))


def test_a_moves_destinations_are_checked(rule):
    rule.set(Placer, "allowed", lambda self, cls: tuple(range(len(self._setting.seats))))

    def leave_one_cpu(trial, job):
        for process in trial.cluster.scheduler.random.sample(job.processes, 2):
            process.errands.append(lambda rank: rank.reseat(Seat("host", generation=1)))

    rule.is_missed(PROGRESS, script=at("Begin", leave_one_cpu))


def test_a_paused_rank_sends_nothing_new(rule):
    @rule.wrap(Gate, "hold")
    def _(hold, self):
        hold(self)
        self.open = True

    rule.is_missed(ONCE, ORDER, WRITER, script=a_move_in_heavy_traffic)


def test_the_new_leases_wait_until_every_batch_is_acknowledged(rule):
    @rule.wrap(Incarnation, "_on_hold")
    def _(on_hold, self, *args):
        on_hold(self, *args)
        self._owes_settled = False
        self.link.send(0, m.Settled())

    def move_past_a_slow_channel(trial, job):
        job.fabric.block(1, 2, 0.1)
        trial.cluster.scheduler.after(0.005, lambda: faults.move(trial, job))

    # The old holder gets a message, and the master then refuses its seal.
    rule.is_missed(PROGRESS, script=at("Batch", move_past_a_slow_channel, 5))


def test_no_report_is_of_a_later_epoch_than_the_rank_that_gets_it(rule):
    """The rank that runs a move also calls every seal, so a report never has one to force."""
    leads = []

    @rule.wrap(Incarnation, "take")
    def _(take, self, peer, message, payload):
        if type(message) is m.Settled:
            leads.append(message.epoch - self.link.epochs.current)
        take(self, peer, message, payload)

    for seed in range(3):
        Brisk(seed, [faults.move], a_move_in_heavy_traffic, masters_of=1).run()
    assert max(leads) == 0


def test_a_rank_stops_writing_the_slots_that_it_has_lost(rule):
    rule.set("smpdc_mpi.runtime.archive.Archive.give_up", nothing)
    rule.set(Leases, "permits", lambda *_: True)
    rule.is_missed(WRITER, script=a_move_in_heavy_traffic)
