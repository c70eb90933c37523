"""Gathers sends in one buffer for each rank, until they leave as batches between handlers.

After `savepoint`, everything that is sent can be taken back by `discard`, however much it is.
"""

from array import array
from collections.abc import Callable, Iterator
from typing import Any

from smpdc_mpi.core.leases import Leases
from smpdc_mpi.core.records import RunIdentity
from smpdc_mpi.core.slot_sets import from_mask, members, to_mask
from smpdc_mpi.flows import column_rows, part_rows, rows
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.key_sets import cells_for
from smpdc_mpi.flows.rows import CELLS, FULL_CELLS, Row, Rows, each, weight_bytes
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.hotpath import route_messages
from smpdc_mpi.program.definition import Program
from smpdc_mpi.program.handler_codes import HandlerCodes
from smpdc_mpi.runtime.buffers.pool import BufferPool, RowBuffer
from smpdc_mpi.runtime.transport.job_context import JobContext

_FULL_BYTES = 1 << 20
_HEAVY_CELL_BYTES = 1 << 10
# These rows stay on the rank that makes them, each kind in a buffer after those of the ranks.
_LOCAL_CODES = (rows.EMIT, rows.TASK, rows.EFFECT, rows.TIMER)

type Sink = Callable[[RowBuffer], None]


class Outbox(JobContext):
    """A rank's send context. It routes each row to a buffer, and full buffers to their sinks."""

    def __init__(
        self,
        rank: int,
        handler_codes: HandlerCodes,
        leases: Leases,
        pool: BufferPool,
        program: Program,
        origin: RunIdentity,
        wall_s: Callable[[], float],
        sinks: list[Sink],
        send_rows: Callable[[int, Rows], None],
    ) -> None:
        """`sinks` take full buffers: one for each rank, then results, tasks, effects and timers.

        `send_rows` is a shorter way to another rank.
        """
        super().__init__(program.loaded, program.arguments, origin, program.declared.setdefault)
        self.now_s = wall_s  # type: ignore[method-assign]
        self._rank = rank
        self._handler_codes = handler_codes
        self._pool = pool
        self.buffers: list[Rows] = [[] for _ in range(leases.ranks + len(_LOCAL_CODES))]
        self.local = self.buffers[rank]
        self._staying = [self.local, *self.buffers[leases.ranks :]]
        self._sinks = sinks
        self._send_rows = send_rows
        self._index_of = {id(buffer): index for index, buffer in enumerate(self.buffers)}
        self.peer_of_buffer = {
            id(self.buffers[peer]): peer for peer in range(leases.ranks) if peer != rank
        }
        self._heavy_bytes = [0] * len(self.buffers)
        self._buffer_of_code = dict.fromkeys((rows.IDLE, rows.TO_SCRIPT), self.buffers[0]) | {
            code: self.buffers[leases.ranks + offset] for offset, code in enumerate(_LOCAL_CODES)
        }
        self._next_part_rank = rank
        self.combined: int = 0
        self._combined_at_savepoint = 0
        self._savepoint: dict[int, int] | None = None
        """The lengths of the buffers that held rows at the savepoint, by their `id`."""
        self._staged: list[tuple[int, RowBuffer]] = []
        """The buffers that have filled since the savepoint, each with the index of its sink."""
        self.routes: dict[int, list[Rows]] = {cls: [] for cls in handler_codes.specs}
        self._by_code = {
            code + form: (self.routes[cls], handler_codes.specs[cls].senders.slot_of)
            for cls, codes in handler_codes.codes.items()
            for code in codes.values()
            for form in range(rows.FORMS)
        }
        self.follow(leases)

    def follow(self, leases: Leases) -> None:
        """Route by these leases from now on."""
        self._leases = leases
        count = leases.slot_count
        dealt = (self.buffers[: leases.ranks] * (count // leases.ranks + 1))[:count]
        for routes in self.routes.values():
            routes[:] = dealt
        for cls, slots, rank, _ in leases.grants:
            for slot in members(slots):
                self.routes[cls][slot] = self.buffers[rank]
        self._ranks_of_slots = {
            cls: array("q", [self._index_of[id(buffer)] for buffer in routes])
            for cls, routes in self.routes.items()
            if self._handler_codes.specs[cls].is_columns
        }

    def post(self, code: int, key: Any, argument: Any, size_bytes: int) -> None:
        buffer = self._buffer_of_code.get(code)
        if buffer is None:
            if code == rows.ALL:
                self._post_to_holders(from_mask(key), argument)
                return
            if code == rows.COLUMNS:
                self.post_columns(key, argument)
                return
            if code == rows.PART:
                self._deal(part_rows.separate((code, key, argument)))
                return
            buffer = self.local
            if code == rows.ASK:
                routes, slot_of = self._by_code[argument[0]]
                buffer = routes[slot_of(key, len(routes))]
            elif code == rows.ANSWER:
                buffer = self._by_code[argument[0]][0][argument[1]]
        if not buffer:
            self.filled[id(buffer)] = buffer
        buffer.append(code)
        buffer.append(key)
        buffer.append(argument)
        if size_bytes or len(buffer) >= FULL_CELLS:
            self.weigh(buffer, size_bytes)

    def post_columns(self, code: int, argument: tuple[Any, ...]) -> None:
        """Split the row by the ranks that hold its keys."""
        ranks_of_slots = self._ranks_of_slots[self._handler_codes.handler_of(code)[0]]
        for rank, own in column_rows.split(argument, ranks_of_slots).items():
            self.put(rank, rows.COLUMNS, code, own, weight_bytes(own))

    def _deal(self, parts: list[Row]) -> None:
        """Give the parts of a source to the ranks in turn."""
        ranks = self._leases.ranks
        for turn in range(min(len(parts), ranks)):
            for row in part_rows.joined(parts[turn::ranks]):
                self.put((self._next_part_rank + turn) % ranks, *row, weight_bytes(row[2]))
        self._next_part_rank += len(parts)

    def _post_to_holders(self, slots: int, argument: Any) -> None:
        cls, _ = self._handler_codes.handler_of(argument[0])
        for rank in range(self._leases.ranks):
            if share := slots & self._leases.held(cls, rank):
                own = (*argument[:3], *cells_for(argument[3:], slots, members(share)))
                self.put(rank, rows.ALL, to_mask(share), own, weight_bytes(own))

    def holds(self, code: int, slot: int) -> bool:
        """Whether this rank holds a slot of the class with this handler."""
        return self._by_code[code][0][slot] is self.local

    def put(self, rank: int, code: int, key: Any, argument: Any, size_bytes: int) -> None:
        buffer = self.buffers[rank]
        self.filled[id(buffer)] = buffer
        buffer += (code, key, argument)
        self.weigh(buffer, size_bytes)

    def forward(self, rank: int, some: Rows) -> None:
        """Send rows to the given rank, wherever they would go otherwise."""
        for code, key, argument in each(some):
            self.put(rank, code, key, argument, weight_bytes(argument))

    def route(self, some: Rows) -> None:
        """Send rows that were made elsewhere: by a task, in the inbox, or under other leases."""
        route_messages(some, self._by_code, self, self._route_other)

    def _route_other(self, row: Row) -> None:
        if row[0] != rows.NOTE:
            self.post(*row, weight_bytes(row[2]))

    def weigh(self, buffer: Rows, size_bytes: int) -> None:
        index = self._index_of[id(buffer)]
        self._heavy_bytes[index] += size_bytes
        if self._heavy_bytes[index] >= _FULL_BYTES or len(buffer) >= FULL_CELLS:
            self.overflow(buffer)

    def overflow(self, buffer: Rows) -> None:
        index = self._index_of[id(buffer)]
        if self._savepoint is None:
            self._sinks[index](self._cut(index, len(buffer)))
        else:
            if saved := self._savepoint.pop(id(buffer), 0):
                self._sinks[index](self._cut(index, saved))
            self._staged.append((index, self._cut(index, len(buffer))))
        current.interrupt = True
        self._pool.make_room()

    def _cut(self, index: int, cells: int) -> RowBuffer:
        buffer, pool = self.buffers[index], self._pool
        some = buffer[:cells]
        del buffer[:cells]
        heavy_bytes = self._heavy_bytes[index]
        if not buffer:
            self._clear(index)
        # What stays on this rank is not encoded, unless it will have to wait and would shrink.
        stays = index == self._rank or index >= self._leases.ranks
        is_bytes = some[0] == rows.COLUMNS and heavy_bytes > cells * _HEAVY_CELL_BYTES
        if stays and (is_bytes or pool.resident_bytes < min(pool.budget_bytes // 16, 1 << 22)):
            return pool.of_rows(some, heavy_bytes)
        return pool.packed(some)

    def _clear(self, index: int) -> None:
        """Empty a buffer whose rows have been taken."""
        buffer = self.buffers[index]
        buffer.clear()
        self._heavy_bytes[index] = 0
        del self.filled[id(buffer)]

    def flush(self) -> None:
        for buffer in list(self.filled.values()):
            index = self._index_of[id(buffer)]
            if index == self._rank or index >= self._leases.ranks:
                self._sinks[index](self._cut(index, len(buffer)))
            else:
                self._send_rows(index, buffer)
                self._clear(index)

    @property
    def has_remote_rows(self) -> bool:
        """Whether any rows wait to leave this rank."""
        return len(self.filled) > sum(map(bool, self._staying))

    def take_local(self, most: int) -> tuple[Rows, int]:
        """Remove and count the rows for this rank, unless they are more than `most`."""
        if not 0 < (count := len(self.local) // CELLS) <= most:
            return [], 0
        some = self.local.copy()
        self._clear(self._rank)
        return some, count

    def savepoint(self) -> None:
        filled, self._combined_at_savepoint = self.filled, self.combined
        self._savepoint = (
            dict(zip(filled, map(len, filled.values()), strict=True)) if filled else {}
        )

    def since_savepoint(self) -> Iterator[Row]:
        assert self._savepoint is not None
        for _, row_buffer in self._staged:
            yield from each(unpack_rows(self._pool.data(row_buffer)))
        for identity, buffer in self.filled.items():
            yield from each(buffer[self._savepoint.get(identity, 0) :])

    def release(self) -> None:
        self._savepoint = None
        if self._staged:
            for index, row_buffer in self._staged:
                self._sinks[index](row_buffer)
            self._staged.clear()

    def discard(self) -> None:
        assert self._savepoint is not None
        for identity, buffer in list(self.filled.items()):
            del buffer[self._savepoint.get(identity, 0) :]
            if not buffer:
                self._clear(self._index_of[identity])
        for _, row_buffer in self._staged:
            self._pool.release(row_buffer)
        self._staged.clear()
        self._savepoint, self.combined = None, self._combined_at_savepoint
