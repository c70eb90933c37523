"""Each rule of the protocol is switched off in turn, and the simulator must notice.

Seeds are tried in order, so a change to the runtime may change which one finds the violation. That
seed must then pass with the rule back on.
"""

from dataclasses import replace

import pytest
from msgspec import structs

from smpdc_mpi.core import messages as m
from smpdc_mpi.core.channels import Channels
from smpdc_mpi.core.counts import Stock
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.machine import Seat
from smpdc_mpi.core.waves import Waves
from smpdc_mpi.flows import rows
from smpdc_mpi.runtime import rank as ranks
from smpdc_mpi.runtime.conductor import Conductor, Phase
from smpdc_mpi.runtime.dispatch import Dispatcher
from smpdc_mpi.runtime.effects import Effects
from smpdc_mpi.runtime.gate import Gate
from smpdc_mpi.runtime.handlers import Handler
from smpdc_mpi.runtime.incarnation import Incarnation
from smpdc_mpi.runtime.outbox import Outbox
from smpdc_mpi.runtime.placer import Placer
from smpdc_mpi.runtime.rank import Rank
from smpdc_mpi.runtime.refencing import Starter
from smpdc_mpi.runtime.sealing import Sealer
from smpdc_mpi.runtime.tasks import TaskRunner
from smpdc_mpi.runtime.turns import Turns
from smpdc_mpi.runtime.worker import Worker
from smpdc_mpi.sim import faults, simulation
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.disk import SimDisk
from smpdc_mpi.sim.trial import Plot, Trial
from smpdc_mpi.store import inbox, receipts
from smpdc_mpi.store.cleanup import Janitor
from smpdc_mpi.store.disk import discard
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.series import Series
from smpdc_mpi.store.snapshot import Snapshot

ONCE, ORDER, WRITER, HISTORY = "exactly once", "order", "one writer", "one history"
EARLY, MISSING, PROGRESS = "nothing early", "nothing named is missing", "progress"
SEEDS = 150
STUCK_S = 0.7


def nothing(*_):
    pass


class Brisk(Trial):
    """It commits and trims as often as it can, and lets a script set ambushes."""

    def __init__(self, seed, inflicts, script=nothing, plot=None, masters_of=None, **tuning):
        super().__init__(seed, inflicts, 3, masters_of, plot or Plot())
        self._tuning = {"kept_commits": 1, "slice_rows": 8} | tuning
        script(self)

    def options(self):
        options = super().options()
        tuning = replace(options.tuning, **self._tuning)
        return replace(options, commit_interval_s=0.0005, memory_bytes=1 << 20, tuning=tuning)


class Rule:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.set = monkeypatch.setattr

    def wrap(self, owner, name):
        """Decorates a stand-in, whose first parameter is what it stands in for."""
        original = getattr(owner, name)
        return lambda new: self.set(owner, name, lambda *args: new(original, *args))

    def is_missed(self, *invariants, inflicts=(nothing,), **scenario):
        self.set(simulation, "_STUCK_S", STUCK_S)
        for seed in range(SEEDS):
            try:
                Brisk(seed, inflicts, **scenario).run()
            except Violation as violation:
                # Any other crash would be a mistake in the switch.
                if not isinstance(violation.__cause__, AssertionError | None):
                    raise
                if violation.invariant in invariants:
                    break
        else:
            pytest.fail(f"None of {SEEDS} seeds broke {invariants}.")
        self._monkeypatch.undo()
        self.set(simulation, "_STUCK_S", STUCK_S)
        Brisk(seed, inflicts, **scenario).run()


@pytest.fixture
def rule(monkeypatch):
    for replaced in (False, True):  # The expected results are worked out with all rules on.
        Trial(0, plot=Plot(replaced=replaced))
    return Rule(monkeypatch)


def at(moment, fault, skip=0):
    """A script: `fault` strikes the job that reaches `moment`, after `skip` times that pass."""

    def script(trial, skip=skip):
        def strike(thread):
            if skip:
                script(trial, skip - 1)
            elif job := next((job for job in trial.jobs if thread in job.threads), None):
                fault(trial, job)

        trial.cluster.moments.at(moment, strike)

    return script


def a_move_in_heavy_traffic(trial):
    at("Batch", faults.move, skip=trial.cluster.scheduler.random.randrange(3, 30))(trial)


def a_kill_in_heavy_traffic(trial):
    at("sync ledger", faults.kill, skip=trial.cluster.scheduler.random.randrange(2, 5))(trial)


def a_slow_channel(trial):
    """Rank 1 hears of a seal from rank 2, which has sealed already, and not from rank 0."""
    skip = trial.cluster.scheduler.random.randrange(3, 20)
    at("Batch", lambda trial, job: job.fabric.block(0, 1, 0.01), skip)(trial)


# Epochs


@pytest.mark.parametrize("kind", [m.Batch, m.Ack], ids=["batch", "acknowledgement"])
def test_a_rank_seals_before_it_takes_in_a_later_epochs(rule, kind):
    @rule.wrap(Incarnation, "take")
    def _(take, self, peer, message, payload):
        if type(message) is kind:
            message.epoch = 0
        take(self, peer, message, payload)

    rule.is_missed(ONCE, script=a_slow_channel)


def test_a_seal_first_turns_buffers_into_batches(rule):
    @rule.wrap(Sealer, "seal")
    def _(seal, self, *args):
        self._engine.outbox.flush = nothing
        try:
            return seal(self, *args)
        finally:
            del self._engine.outbox.flush

    rule.is_missed(ONCE, ORDER, script=a_kill_in_heavy_traffic)


def test_a_rank_skips_its_pack_only_if_nothing_has_changed(rule):
    @rule.wrap(Sealer, "_layers")
    def _(layers, self, writer, victims):
        if writer.size_bytes or not hasattr(self, "last_layers"):
            self.last_layers = layers(self, writer, victims)
        return self.last_layers

    rule.is_missed(ONCE, ORDER)


def test_a_rank_seals_only_after_applying_the_commit_before(rule):
    @rule.wrap(Incarnation, "take")
    def _(take, self, peer, message, payload):
        if message.epoch > self.link.epochs.current:
            self.seal(None)
        take(self, peer, message, payload)

    rule.is_missed(PROGRESS, WRITER, masters_of=1, script=a_move_in_heavy_traffic)


def test_the_first_rank_counts_itself_last_and_fires_in_that_step(rule):
    rule.set(Waves, "complete", property(lambda self: self._answers is not None))

    @rule.wrap(Waves, "conclude")
    def _(conclude, self, own, now_s):
        self._answers = None
        return [own]

    rule.set(Waves, "add", nothing)
    rule.is_missed(ONCE)


def test_registrations_gather_on_the_rank_that_runs_the_waves(rule):
    @rule.wrap(Outbox, "post")
    def _(post, self, *row):
        self._doors[rows.IDLE] = self.buffers[1]
        post(self, *row)

    rule.is_missed(PROGRESS)


def test_a_run_with_a_batch_in_flight_is_not_finished(rule):
    to_come = Stock.to_come.fget
    rule.set(Stock, "to_come", property(lambda s: to_come(structs.replace(s, in_flight=0))))
    rule.is_missed(ONCE)


def test_a_broadcast_is_replaced_by_its_copies_in_place(rule):
    def queue_last(self):
        self._queue.append(self._queue._depot.packed(self._copies))
        self._copies = []

    rule.set(Dispatcher, "_queue_copies", queue_last)
    rule.is_missed(ORDER)


def test_a_copy_never_revives_a_closed_flow(rule):
    rule.set(Handler, "is_stale", nothing)
    rule.is_missed(ONCE)


# The ledger and the inbox


def a_starter_stalls_at(moment):
    def start_and_stall(trial, _):
        starter = trial.start().processes[0].thread

        def catch(thread):
            if thread is starter:
                thread.freeze(0.1)
            else:
                trial.cluster.moments.at(moment, catch)

        trial.cluster.moments.at(moment, catch)

    return at("Batch", start_and_stall)


def test_a_writer_lists_the_ledger_after_making_its_private_file(rule):
    def list_first(self, number, data, private):
        if self.highest() != number - 1:
            return False
        self.disk.write(private, [data])
        try:
            self.disk.link(private, self.name(number))
        except OSError:
            return self._outcome(number, data)
        return True

    rule.set(Series, "_try_to_append", list_first)
    rule.is_missed(HISTORY, script=a_starter_stalls_at("write ledger"))


def test_private_files_go_before_any_commit_does(rule):
    rule.set(Series, "_remove_private_files", nothing)
    rule.is_missed(HISTORY, script=a_starter_stalls_at("link ledger"))


def test_a_refence_is_never_deleted(rule):
    rule.wrap(Ledger, "trim")(lambda trim, self, head, refences: trim(self, head, set()))
    rule.is_missed(MISSING)


def test_only_older_incarnations_are_swept(rule):
    rule.set(Janitor, "_is_over", lambda *_: True)
    rule.is_missed(MISSING, masters_of=1)


@pytest.mark.parametrize(("folder", "invariant"), [("objects", MISSING), ("ledger", EARLY)])
def test_a_folder_is_synced_before_anybody_relies_on_it(rule, folder, invariant):
    rule.wrap(SimDisk, "sync")(lambda sync, self, name: name.startswith(folder) or sync(self, name))
    rule.is_missed(invariant)


def test_the_entry_at_the_inboxs_cursor_is_kept(rule):
    rule.set(inbox, "_KEPT", 0)
    rule.is_missed(ONCE, MISSING, plot=Plot(letters=3))


# Effects


def test_an_effect_waits_for_its_commit(rule):
    rule.set(Effects, "add", lambda self, parcel: self.ready.append(parcel))
    rule.is_missed(EARLY)


def test_an_effects_token_is_the_jobs_newest_refence(rule):
    """A slot's token, after a move, is the number of an ordinary commit."""

    @rule.wrap(Worker, "__init__")
    def _(initialize, self, *args):
        initialize(self, *args)
        self.token += 1

    rule.is_missed(WRITER)


@pytest.mark.parametrize(("kept", "tries"), [(True, 1), (False, 2)], ids=["found", "lost"])
def test_a_fenced_jobs_receipt_prevents_the_retry(monkeypatch, kept, tries):
    if not kept:
        monkeypatch.setattr(receipts, "outcome", nothing)
    trial = Brisk(0, ())

    def fence_before_the_commit(task):
        for thread in trial.jobs[0].threads:
            thread.freeze(0 if thread is task else 0.5)
        trial.cluster.scheduler.after(0.01, trial.start)

    trial.cluster.moments.at("write receipts", fence_before_the_commit)
    trial.run()
    keys = [ticket.key for ticket in trial.world.tickets]
    assert keys.count(keys[0]) == tries


# Recovery and rollback


def test_a_job_that_finds_start_committed_resumes(rule):
    @rule.wrap(Conductor, "__init__")
    def _(initialize, self, *args):
        initialize(self, *args)
        self._start_is_due = True

    rule.is_missed(ONCE, ORDER, script=at("Committed", faults.start_another))


def test_start_is_due_until_it_has_committed(rule):
    @rule.wrap(Conductor, "__init__")
    def _(initialize, self, *args):
        initialize(self, *args)
        self._start_is_due = self.refence.number == 1

    rule.is_missed(ONCE, script=at("Begin", faults.kill))


def test_a_fresh_start_does_not_wipe_the_fence(rule):
    @rule.wrap(Starter, "take_over")
    def _(take_over, self):
        for name in self._disk.names("ledger") if self._options.fresh else ():
            discard(self._disk, f"ledger/{name}")
        return take_over(self)

    rule.is_missed(MISSING, plot=Plot(replaced=True))


def test_what_a_rank_held_is_routed_before_what_was_on_its_way(rule):
    @rule.wrap(Snapshot, "lane")
    def _(lane, self, rank):
        parcels, held = list(lane(self, rank)), len(self._pending_of(rank).waiting)
        return parcels[held:] + parcels[:held]

    rule.is_missed(ORDER, script=a_kill_in_heavy_traffic, slice_rows=2, window_batches=1)


def test_no_handler_runs_until_all_is_routed_everywhere(rule):
    @rule.wrap(Incarnation, "recover")
    def _(recover, self):
        recover(self)
        self.gate.open = True

    def restart_with_a_slow_rank(trial, job):
        """Listener 3 goes from the first rank to a new one, and its old messages come late."""
        trial.remove(job)
        fabric = trial.start(4).fabric
        trial.cluster.moments.at("Begin", lambda _: fabric.block(0, 3, 0.05))

    rule.is_missed(ORDER, script=at("sync ledger", restart_with_a_slow_rank, 2), slice_rows=1)


def test_a_rollback_refences_only_on_its_own_jobs_commit(rule):
    @rule.wrap(ranks, "roll_back")
    def _(roll_back, ledger, *args):
        trusting = Ledger(ledger.disk)
        trusting.check_fence = lambda job: trusting.head()
        return roll_back(trusting, *args)

    rule.is_missed(WRITER, plot=Plot(raises=True), script=at("Undo", faults.freeze_and_replace))


@pytest.mark.parametrize("age", [-1, +1], ids=["older", "newer"])
def test_traffic_of_another_incarnation_is_not_taken_in(rule, age):
    @rule.wrap(Rank, "_take")
    def _(take, self, peer, message, payload):
        ours = self.incarnation
        if type(message) is m.Batch and ours and message.incarnation == ours.number + age:
            message.epoch = message.acknowledged = 0
            ours.take(peer, message, payload)
        else:
            take(self, peer, message, payload)

    def delay_the_news(trial, job):
        """Rank 2 hears last of the rollback, and rank 1 late of rank 2."""
        job.fabric.block(0, 2, 0.02)
        job.fabric.block(2, 1, 0.03)

    rule.is_missed(ONCE, ORDER, PROGRESS, plot=Plot(raises=True), script=at("Undo", delay_the_news))


def test_task_results_of_an_older_incarnation_are_dropped(rule):
    rule.set(TaskRunner, "forget_the_rest", nothing)
    rule.wrap(TaskRunner, "_take")(
        lambda take, self, outcomes, now_s: take(self, outcomes[: len(self.in_hand)], now_s)
    )
    rule.is_missed(ONCE, plot=Plot(raises=True))


# Moves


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


# Overload


def test_staged_sends_join_their_channels_one_queue(rule):
    @rule.wrap(Outbox, "keep")
    def _(keep, self):
        if self._staged:
            self.flush()
        keep(self)

    rule.is_missed(ORDER, plot=Plot(flood=True), slice_rows=128)


def test_batches_behind_the_window_count_as_unacknowledged(rule):
    def only_those_flying(self):
        return {peer: list(channel.flying) for peer, channel in self._peers.items()}

    rule.set(Channels, "kept", only_those_flying)
    rule.is_missed(ONCE, window_batches=1)


def test_credit_stops_sources_only(rule):
    rule.wrap(Turns, "run_a_slice")(
        lambda run, self, now_s: self._engine.exchange.has_credit and run(self, now_s)
    )
    rule.is_missed(PROGRESS, pressed_rows=8)
