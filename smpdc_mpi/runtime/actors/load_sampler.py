"""The load sampler measures a rank's load: it charges the flow that ran last for recent time."""

from collections import defaultdict
from heapq import nlargest

from smpdc_mpi.core.messages import Load
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.keys import address_of
from smpdc_mpi.flows.rows import Rows, message_of, row_at
from smpdc_mpi.program.user_errors import printable
from smpdc_mpi.runtime.actors.handlers import Handler
from smpdc_mpi.runtime.actors.state_layers import StoredTable
from smpdc_mpi.runtime.buffers.trace import Trace

SAMPLE_S = 0.003
_SHORT_HANDLERS_S = 0.02
_SHARING_ROWS = 32
_RECENT_SHARE = 0.8
_STARVING_S = 1.0
_REPORTED_SLOTS = 256
_FEW_FLOWS = 64
# The trace's load samples get longer as a job ages, so their number grows only slowly.
_SAMPLES_TO_AN_AGE = 200


class LoadSampler:
    """Adds up a rank's busy time by slot, for the load balancer and the trace."""

    def __init__(
        self,
        state_layers: dict[int, StoredTable],
        handlers: dict[int, Handler],
        trace: Trace,
        now_s: float,
    ) -> None:
        self.unsampled_s = 0.0
        self.sealing_s = 0.0
        """Time in seals. Reports leave it out: it is neither load that can move nor spare time."""
        self.has_news = True
        self._layers = {c: each for c, each in state_layers.items() if not each.table.spec.built_in}
        self._by_code = {c: h.table for c, h in handlers.items() if h.table.cls in self._layers}
        self._tables = {table.spec.cls: table for table in self._by_code.values()}
        self._sampled_rows = 0
        self._trace = trace
        self._began_s = self._reported_s = self._traced_s = self._looked_s = now_s
        self._busy_s = self._crowded_s = self._tasks_s = 0.0
        self._traced_busy_s = self._traced_tasks_s = 0.0
        self._slots = defaultdict[tuple[int, int], float](float)

    def add_work(self, spent_s: float) -> None:
        self.unsampled_s += spent_s
        self.has_news = True

    def sample(self, waiting: int, recent: tuple[Rows, int] | None) -> None:
        """Charge the time since the last sample. Short handlers share it among `recent` rows."""
        spent_s, flow, current.actor, self.unsampled_s = self.unsampled_s, current.actor, None, 0.0
        self._busy_s += spent_s
        self._crowded_s += spent_s * (waiting > 1)
        if (table := self._tables.get(type(flow))) is None:
            return
        address = address_of(flow.key)
        if spent_s > _STARVING_S and waiting > 1:
            by = printable(table.spec.label(address))
            self._trace.pulse("starvation", by=by, took_s=spent_s, waiting=waiting)
        elif recent and recent[1] >= _SHARING_ROWS and spent_s < _SHORT_HANDLERS_S:
            # Only a slice that the ticker ended says which flow takes the time.
            shared_s = spent_s * (_RECENT_SHARE if current.interrupt else 1)
            self._share(*recent, shared_s)
            spent_s -= shared_s
        self._slots[table.cls, table.slot_of(address)] += spent_s

    def _share(self, some: Rows, done: int, spent_s: float) -> None:
        """Each sample goes on where the last left off, so flows that take turns get even shares."""
        first, self._sampled_rows = self._sampled_rows, self._sampled_rows + _SHARING_ROWS
        for row in range(first, self._sampled_rows):
            code, key, _ = message_of(row_at(some, row % done))
            if (table := self._by_code.get(code)) is not None:
                self._slots[table.cls, table.slot_of(key)] += spent_s / _SHARING_ROWS

    def charge_columns(self, cls: int, slots: list[int], spent_s: float) -> None:
        """Share the time of some batches among the slots of a few of their keys."""
        for slot in slots:
            self._slots[cls, slot] += spent_s / len(slots)

    def look_at_tasks(self, now_s: float, running: bool) -> None:
        self._tasks_s += (now_s - self._looked_s) * running
        self._looked_s = now_s
        self.has_news |= running

    def report(self, now_s: float, flows: int) -> Load:
        slots = dict(nlargest(_REPORTED_SLOTS, self._slots.items(), key=lambda item: item[1]))
        if flows <= _FEW_FLOWS:
            for cls, stored in self._layers.items():
                for number in stored.table.occupied_slots():
                    slots.setdefault((cls, number), 0)
        window_s, self.sealing_s = max(now_s - self._reported_s - self.sealing_s, 0.0), 0.0
        load = Load(
            window_s,
            min(self._busy_s + self._tasks_s, window_s),
            self._crowded_s,
            [(cls, n, busy_s, *self._layers[cls].extent(n)) for (cls, n), busy_s in slots.items()],
        )
        self._traced_busy_s += self._busy_s
        self._traced_tasks_s += self._tasks_s
        self._reported_s, self._busy_s, self._crowded_s, self._tasks_s = now_s, 0.0, 0.0, 0.0
        self._slots.clear()
        self.has_news = False
        if now_s - self._traced_s >= (now_s - self._began_s) / _SAMPLES_TO_AN_AGE:
            self._trace_load(now_s)
        return load

    def _trace_load(self, now_s: float) -> None:
        took_s = now_s - self._traced_s
        if took_s and (self._traced_busy_s or self._traced_tasks_s):
            flows, tasks = (
                min(round(100 * each_s / took_s), 100)
                for each_s in (self._traced_busy_s, self._traced_tasks_s)
            )
            self._trace.pulse("load", took_s=took_s, flows=flows, tasks=tasks)
        self._traced_s, self._traced_busy_s, self._traced_tasks_s = now_s, 0.0, 0.0
