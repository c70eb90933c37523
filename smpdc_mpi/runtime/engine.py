"""The parts of a rank that hold and do the program's work, wired together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from smpdc_mpi.core.counts import Stock, Work
from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.messages import Batch, Hurry, Quiet
from smpdc_mpi.core.records import Commit
from smpdc_mpi.flows import rows
from smpdc_mpi.flows.context import Arguments, here
from smpdc_mpi.flows.rows import Row, weight_bytes
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.runtime.archive import Archive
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
from smpdc_mpi.runtime.handlers import Handler
from smpdc_mpi.runtime.journal import Journal
from smpdc_mpi.runtime.link import Link
from smpdc_mpi.runtime.mailbox import Standing
from smpdc_mpi.runtime.mailroom import Mailroom, Parked
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.runtime.outbox import Outbox
from smpdc_mpi.runtime.ports import Ports
from smpdc_mpi.runtime.program import Binding, Program
from smpdc_mpi.runtime.stealing import Stealing
from smpdc_mpi.runtime.table import Table
from smpdc_mpi.runtime.tasks import Salvage, TaskRunner
from smpdc_mpi.runtime.verdicts import Verdicts
from smpdc_mpi.store.logs import RESULTS
from smpdc_mpi.store.shelf import Shelf

_FEW_ROWS = 16


@dataclass
class Setting:
    """What lasts for a whole job, through its rollbacks."""

    ports: Ports
    program: Program
    options: Options
    rollbacks: dict[int, int] = field(default_factory=dict)
    """How often each class has caused one."""
    suspects: set[bytes] = field(default_factory=set)
    salvage: Salvage = field(default_factory=Salvage)
    paused: bool = False
    stop_reason: str | None = None


class Engine:
    def __init__(self, setting: Setting, link: Link, refence: Commit) -> None:
        ports, options, origin = setting.ports, setting.options, refence.origin
        assert origin is not None
        self.link = link
        self.leases = Leases(refence)
        self.work = work = Work()
        self.worked = False
        self._tuning = options.tuning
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
        self.journals = {RESULTS: Journal(depot, link.incarnation, link.rank)}
        self.parked = parked = Parked(depot)

        self.caller = Caller(binding, outbox, parked, blame, work)
        self.timers = Timers(depot, outbox)
        self.registrations = Registrations(depot, outbox)
        self.feeds = Feeds(depot, outbox, parked, blame, work)
        self.effects = Effects(depot, origin.run, lambda: link.send(0, Hurry()))
        verdicts = Verdicts(outbox, self.effects, parked, work)
        self.tasks = TaskRunner(ports.tasks, refence, depot, self.effects, verdicts)
        self.stealing = Stealing(link, outbox, self.tasks, self.effects.ready)

        self.archives = {
            cls: Archive(Table(cls, spec, origin.schema.classes[cls]))
            for cls, spec in binding.specs.items()
        }
        self.handlers = {
            code + form: Handler(self.archives[cls].table, name, form)
            for cls, codes in binding.codes.items()
            for name, code in codes.items()
            for form in range(rows.FORMS)
        }
        self.mailroom = Mailroom(depot)
        caution = Caution(outbox, blame, setting.rollbacks, setting.suspects)
        self._delivery = Delivery(self.handlers, self.mailroom, caution, work)
        self._dispatcher = Dispatcher(
            self.queue, self.handlers, self._takers(), self._delivery, caution, work
        )

        outbox.sinks += [partial(self.exchange.send, peer) for peer in range(link.size)]
        outbox.sinks[link.rank] = self.queue.append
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
        if queue.count:
            self._dispatcher.run(most)
            worked = True
        if self.mailroom.ready:
            here.interrupt = False
            self._delivery.run_ready(most)
            worked = True
        if self.feeds.parts and self._may_feed():
            here.interrupt = False
            self.feeds.run(most)
            worked = True
        elif not queue.count and any(outbox.buffers):
            outbox.flush()
            worked = True
        if self.tasks.in_hand or self.tasks.queue.count or self.effects.ready.count:
            worked |= self.tasks.step(now_s)
        return worked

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
        self.worked |= self.tasks.step(now_s)
        self.stealing.step(now_s)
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
            or any(self.outbox.buffers)
        )

    @property
    def failed(self) -> int:
        return self.mailroom.failed_flows + self.parked.count

    def quiet(self) -> Quiet:
        channels = self.exchange.channels
        return Quiet(
            channels.rows_sent, channels.rows_taken, bool(self.failed), bool(self.timers.heap)
        )

    def stock(self) -> Stock:
        """Right only while the outbox is flushed."""
        mail, channels = self.mailroom.rows, self.exchange.channels
        tasks, effects = self.tasks.counts()
        return Stock(
            flows=sum(len(a.table) for a in self.archives.values() if not a.table.spec.built_in),
            messages=self.queue.count + mail[Standing.READY],
            in_flight=channels.rows_sent - channels.rows_taken,
            parts=self.feeds.parts,
            tasks=tasks,
            effects=effects,
            timers=len(self.timers.heap),
            registrations=self.registrations.count,
            blocked=mail[Standing.BLOCKED],
            parked=mail[Standing.FAILED] + self.parked.count,
            failed=self.failed,
        )
