"""The parts of a rank that hold and do the program's work, wired together."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import structs

from smpdc_mpi.core.counts import Stock, Work
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.machine import Seat
from smpdc_mpi.core.messages import Batch, Hurry, Quiet
from smpdc_mpi.core.records import Commit
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.context import Arguments, here
from smpdc_mpi.flows.lifecycle import State
from smpdc_mpi.flows.rows import CELLS, Row, weight_bytes
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.runtime.archive import Archive
from smpdc_mpi.runtime.authority import Authority
from smpdc_mpi.runtime.backlog import Backlog
from smpdc_mpi.runtime.calls import Caller, Registrations, Timers
from smpdc_mpi.runtime.caution import Caution
from smpdc_mpi.runtime.delivery import Delivery
from smpdc_mpi.runtime.depot import Depot, Parcel
from smpdc_mpi.runtime.dispatch import Dispatcher
from smpdc_mpi.runtime.effects import Effects
from smpdc_mpi.runtime.exchange import Exchange
from smpdc_mpi.runtime.failures import Blame
from smpdc_mpi.runtime.feeds import Feeds
from smpdc_mpi.runtime.handlers import handlers_of
from smpdc_mpi.runtime.journal import Journal, Recorder
from smpdc_mpi.runtime.link import Link
from smpdc_mpi.runtime.mailbox import Standing
from smpdc_mpi.runtime.mailroom import Mailroom, Parked
from smpdc_mpi.runtime.meter import Meter
from smpdc_mpi.runtime.outbox import Outbox
from smpdc_mpi.runtime.program import Binding
from smpdc_mpi.runtime.residence import Residence
from smpdc_mpi.runtime.setting import Setting
from smpdc_mpi.runtime.stealing import PartSharing, Stealing, pass_on
from smpdc_mpi.runtime.table import Table
from smpdc_mpi.runtime.tasks import Salvage, TaskRunner
from smpdc_mpi.runtime.trace import Trace
from smpdc_mpi.runtime.verdicts import Verdicts
from smpdc_mpi.store.events import EVENTS, PULSE
from smpdc_mpi.store.logs import RECORD, RESULTS
from smpdc_mpi.store.shelf import Shelf

_FEW_ROWS = 16
_CHAIN_LINKS = 64
_TRACE_BYTES = 256 << 10
_LEAST_TRACE_BYTES = 16 << 10


class Engine:
    def __init__(self, setting: Setting, link: Link, refence: Commit) -> None:
        ports, options, origin = setting.ports, setting.options, refence.origin
        assert origin is not None
        self.link = link
        self.leases = Leases(refence)
        self.work = work = Work()
        self.worked = False
        self._setting = setting
        self._tuning = options.tuning
        self._kept_here = 0
        self._clock = ports.clock
        self._feed_is_overdue = False
        blame = Blame()

        self.binding = binding = Binding(setting.program.loaded, origin.schema)
        self.depot = depot = Depot(
            Shelf(ports.disk), link.incarnation, link.rank, options.memory_bytes
        )
        arguments = Arguments(**setting.program.arguments)
        self.outbox = outbox = Outbox(
            link.rank, binding, self.leases, depot, arguments, origin.seed, ports.clock.wall_s
        )
        self.queue = Backlog(depot)
        self.exchange = Exchange(link, depot, self._tuning.window_batches)
        writer = depot, link.incarnation, link.rank
        trace_bytes = max(_TRACE_BYTES // link.size, _LEAST_TRACE_BYTES)
        self.journals = {log: Journal(*writer) for log in (RESULTS, RECORD)} | {
            log: Journal(*writer, trace_bytes) for log in (PULSE, EVENTS)
        }
        self.trace = trace = Trace(self.journals, ports.clock.wall_s)
        self.recorder = Recorder(self.journals[RECORD]) if options.record else None
        self.parked = parked = Parked(depot)

        self.caller = Caller(binding, outbox, parked, blame, work)
        self.timers = Timers(depot, outbox)
        self.registrations = Registrations(depot, outbox)
        self.feeds = Feeds(depot, outbox, parked, blame, work)
        self.effects = Effects(depot, origin.run, lambda: link.send(0, Hurry()))
        verdicts = Verdicts(outbox, self.effects, parked, work)
        self.tasks = TaskRunner(ports.tasks, refence, depot, self.effects, verdicts)
        self.stealing = Stealing(link, outbox, self.tasks, self.effects.ready)
        self.part_sharing = PartSharing(link, outbox, self.feeds)

        shapes = origin.schema.classes
        tables = {cls: Table(cls, spec, shapes[cls]) for cls, spec in binding.specs.items()}
        self.archives = {cls: Archive(table) for cls, table in tables.items()}
        self.handlers = handlers_of(binding, tables)
        self.mailroom = Mailroom(depot, trace)
        self.meter = Meter(self.archives, trace, ports.clock.now_s())
        self.residence = Residence(list(tables.values()), depot, self.queue, self.mailroom, trace)
        self.authority = Authority(binding, ports.clock.now_s)
        self.authority.revoked.update(() if refence.starts_afresh else refence.revoked)
        caution = Caution(outbox, blame, self.authority, setting.rollbacks, setting.suspects)
        record = self.recorder.add if self.recorder else None
        self._delivery = Delivery(self.handlers, self.mailroom, caution, work, record)
        self._dispatcher = Dispatcher(
            self.queue, self.handlers, self._takers(), self._delivery, self.residence, work
        )
        self.reseat()

        outbox.sinks += [partial(self.exchange.send, peer) for peer in range(link.size)]
        outbox.sinks[link.rank] = self._keep_here
        outbox.sinks += [self._add_results, self.tasks.queue.append, self.effects.add]

    def _takers(self) -> dict[int, Callable[[Row], None]]:
        def given(row: Row) -> None:
            self.outbox.post(*row, weight_bytes(row[2]))

        return {
            rows.CALL: self.caller.call,
            rows.SENT: self.caller.pass_on,
            rows.TIMER: self.timers.add,
            rows.IDLE: self.registrations.add,
            rows.PART: self.feeds.add,
            rows.TASK: given,
            rows.EFFECT: given,
            rows.GAVE: self.stealing.on_gift,
        }

    def _keep_here(self, parcel: Parcel) -> None:
        self._kept_here += parcel.count
        self.queue.append(parcel)

    def _add_results(self, parcel: Parcel) -> None:
        data = bytes(self.depot.data(parcel))
        self.depot.release(parcel)
        self.work.results += parcel.count
        self.journals[RESULTS].add(data)

    def enter(self) -> None:
        """Make this the rank that user code runs on."""
        self.binding.enter(self.outbox, self.outbox.routes)

    def leave(self) -> Salvage:
        """The states go at once, since a rollback is about to load them again."""
        self.binding.leave()
        for archive in self.archives.values():
            archive.table.slots.clear()
            archive.table.hot.clear()
        return self.tasks.salvage()

    @property
    def seat(self) -> Seat:
        return self._setting.seats[self.link.rank]

    def reseat(self) -> None:
        seat = self.seat
        cpus = seat.observed and seat.observed.cpus
        self.trace.note("seat", host=seat.host, cpus=cpus, bound=seat.bound, gen=seat.generation)
        if self.residence.reseat(seat):
            self._dispatcher.rewire()

    def revoke(self, rights: list[tuple[str, str]]) -> None:
        for name, right in sorted(set(rights) - self.authority.revoked):
            self.trace.note("revoke", cls=name, right=right)
            self.authority.revoked.add((name, right))
            self._dispatcher.rewire()

    def on_batch(
        self, peer: int, batch: Batch, payload: bytes | memoryview | None, at_once: bool
    ) -> None:
        """A small batch that finds the rank idle is answered before any books are kept."""
        if self.exchange.channels.take(peer, batch.number, batch.count):
            if at_once and batch.count <= _FEW_ROWS and not (payload or self.queue.count):
                self.worked = True
                self._dispatcher.run_now(unpack_rows(batch.data))
                self.outbox.flush()
            else:
                self.queue.append(self.depot.of_data(payload or batch.data, batch.count))
        self.exchange.on_ack(peer, batch)

    def run_a_slice(self, now_s: float) -> bool:
        """Give everything that can run a turn. Returns whether anything did."""
        most, queue, outbox = self._tuning.slice_rows, self.queue, self.outbox
        worked, self.worked = self.worked, False
        if worked and here.interrupt and queue.count:  # A batch has had a long turn already.
            return True
        if queue.count:
            self._dispatcher.run(most)
            worked = True
        if self.mailroom.ready:
            here.interrupt = False
            self._delivery.run_ready(most)
            worked = True
        if self.link.rank in self._setting.drained:
            self._hand_over()
        if self.feeds.parts and self._may_feed():
            here.interrupt = False
            self.feeds.run(most)
            worked = True
        elif not queue.count and any(outbox.buffers):
            self._follow_local_chains(min(most, _CHAIN_LINKS))
            outbox.flush()
            worked = True
        if self.tasks.in_hand or self.tasks.queue.count or self.effects.ready.count:
            worked |= self.tasks.step(now_s)
        return worked

    def _follow_local_chains(self, most: int) -> None:
        """While a few messages beget a few more on this rank, and nobody else is kept waiting."""
        buffers, local, queue = self.outbox.buffers, self.outbox.local, self.queue
        remote = [each for each in buffers[: self.link.size] if each is not local]
        for _ in range(most):
            if not 0 < len(local) <= _FEW_ROWS * CELLS or queue.count or any(remote):
                return
            some = self.outbox.take_local()
            self._kept_here += len(some) // CELLS
            self._dispatcher.run_now(some)
            if here.interrupt:
                return

    def _hand_over(self) -> None:
        """A drained rank passes on whatever work reaches it. Its slots leave by a move."""
        rank, size = self.link.rank, self.link.size
        following = ((rank + offset) % size for offset in range(1, size))
        heir = next(each for each in following if each not in self._setting.drained)
        self.stealing.give_all(heir)
        pass_on(self.outbox, heir, self.timers.give_all())
        while self.feeds.parts:
            pass_on(self.outbox, heir, list(self.feeds.give()))

    def _may_feed(self) -> bool:
        """Sources come last: a short queue is cheap to seal, and stays in the processor's cache."""
        short = self.queue.count <= self._tuning.slice_rows or self._feed_is_overdue
        self._feed_is_overdue = False
        return short and self.exchange.has_credit and self.pressure() < 1

    def chores(self, now_s: float) -> None:
        """What must happen soon, but not after every slice."""
        if self.timers.heap:
            self.timers.fire(self._clock.wall_s())
        self.outbox.flush()
        if self.link.rank in self._setting.drained:
            self._hand_over()
        else:
            self.worked |= self.tasks.step(now_s)
            self.stealing.step(now_s)
            self.part_sharing.step()
        self.outbox.flush()
        self._feed_is_overdue = True

    def pressure(self) -> float:
        """The runnable backlog, as a share of what is wanted. Blocked messages do not count."""
        tuning, tasks = self._tuning, self.tasks.queue
        return max(
            (self.queue.count + self.mailroom.rows[Standing.READY]) / tuning.pressed_rows,
            (tasks.count + self.effects.count) / tuning.pressed_tasks,
            (self.queue.size_bytes + tasks.size_bytes) * 8 / self.depot.budget_bytes,
        )

    @property
    def busy(self) -> bool:
        return bool(
            self.queue.count
            or self.mailroom.ready
            or self.feeds.parts
            or self.tasks.in_hand
            or self.tasks.queue.count
            or self.effects.count
            or self.residence.moving
            or any(self.outbox.buffers)
        )

    @property
    def failed(self) -> int:
        return self.mailroom.failed_flows + self.parked.count

    def waiting(self) -> int:
        return self.queue.count + len(self.mailroom.ready) + len(self.outbox.local) // CELLS

    def states(self) -> Iterator[State]:
        """Those that this rank's flows are in between two slices, Failed aside."""
        yield State.DORMANT
        if self.waiting():
            yield from (State.ACTIVE, State.READY)
        if self.mailroom.rows[Standing.BLOCKED]:
            yield State.BLOCKED

    def quiet(self) -> Quiet:
        channels, halted = self.exchange.channels, bool(self.failed or self.residence.paused)
        return Quiet(channels.rows_sent, channels.rows_taken, halted, bool(self.timers.heap))

    def tally(self) -> Work:
        work, channels = self.work, self.exchange.channels
        return structs.replace(
            work,
            sent=channels.rows_sent + self._kept_here,
            received=channels.rows_taken + self._kept_here,
            started=work.handled + self.failed + bool(self.tasks.in_hand),
            unrecorded=0 if self.recorder else work.messages,
        )

    def stock(self) -> Stock:
        """Right only while the outbox is flushed."""
        mail, channels = self.mailroom.rows, self.exchange.channels
        tasks, effects = self.tasks.counts()
        return Stock(
            flows=sum(len(a.table) for a in self.archives.values() if not a.table.spec.built_in),
            messages=self.queue.count + mail[Standing.READY] + self.residence.moving,
            in_flight=channels.rows_sent - channels.rows_taken,
            parts=self.feeds.parts,
            tasks=tasks,
            effects=effects,
            timers=len(self.timers.heap),
            registrations=self.registrations.count,
            blocked=mail[Standing.BLOCKED],
            paused=self.residence.paused,
            parked=mail[Standing.FAILED] + self.parked.count,
            failed=self.failed,
        )
