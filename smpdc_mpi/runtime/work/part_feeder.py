"""Feeds the items of source parts to the program, one part and slice at a time."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from smpdc_mpi.core.counts import Counters
from smpdc_mpi.flows import part_rows, rows
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.identity import activity_of
from smpdc_mpi.flows.permit import end_if_forked
from smpdc_mpi.flows.rows import Row, each
from smpdc_mpi.flows.targets import describe
from smpdc_mpi.hotpath import Activity, feed_items
from smpdc_mpi.program.user_errors import USER_ERRORS, ErrorGroups, reraise_if_internal
from smpdc_mpi.runtime.buffers.dead_letters import DeadLetters
from smpdc_mpi.runtime.buffers.pool import BufferPool, RowBuffer
from smpdc_mpi.runtime.buffers.queue import EncodedCache, OpenQueue
from smpdc_mpi.runtime.transport.outbox import Outbox
from smpdc_mpi.runtime.work.source_reader import PartCursor, PartReader

# The most failed items that one dead letter lists.
_FAILURES_PER_ROW = 4096


class PartFeeder:
    """Some parts that wait, and the one that is open. Failed items become dead letters."""

    def __init__(
        self, pool: BufferPool, outbox: Outbox, dead_letters: DeadLetters, counters: Counters
    ) -> None:
        self.parts = 0
        """How many there are, the open one included."""
        self._outbox = outbox
        self._dead_letters = dead_letters
        self._group_of = ErrorGroups()
        self._counters = counters
        self._waiting = OpenQueue(pool)
        self._next: deque[Row] = deque()
        """The other parts of the last row that was taken from the queue."""
        self._waiting_items = 0
        self._unsized = 0
        self._reader: PartReader | None = None
        self._one_by_one = False
        self._failed: PartCursor | None = None
        self._cache = EncodedCache(pool)

    def add(self, row: Row) -> int:
        """Returns how many parts the row holds."""
        self._waiting.add(row)
        parts = part_rows.separate(row)
        for part in parts:
            self._count(part, +1)
        self.parts += len(parts)
        return len(parts)

    def _take_waiting(self) -> Row:
        if not self._next:
            if not self._waiting.count:
                self._waiting.cut()
            [row] = each(self._waiting.take(1))
            self._next += part_rows.separate(row)
        row = self._next.popleft()
        self._count(row, -1)
        return row

    def _count(self, row: Row, sign: int) -> None:
        left = PartCursor(*row[2]).left
        self._waiting_items += sign * (left or 0)
        self._unsized += sign * (left is None)

    @property
    def items_left(self) -> int | None:
        left = self._reader.place.left if self._reader else 0
        return None if self._unsized or left is None else self._waiting_items + left

    def run(self, most: int) -> None:
        """Feed up to `most` items of the open part, or of the next one."""
        self._cache.changed()
        current.actor = None
        if self._reader is None:
            self._open(self._take_waiting(), one_by_one=False)
        if (reader := self._reader) is None:
            return
        try:
            items = reader.ahead(most)
        except USER_ERRORS as error:
            self._fail_part(reader.row, error)
            return
        current.actor = activity = activity_of(reader.identity)
        if not items:
            self._close()
        elif self._one_by_one or reader.place.only is not None:
            self._feed_one_by_one(reader, activity, items)
        else:
            self._feed_together(reader, activity, items)

    def _open(self, row: Row, one_by_one: bool) -> None:
        current.actor, self._one_by_one = None, one_by_one
        try:
            self._reader = PartReader(row)
        except USER_ERRORS as error:
            self._fail_part(row, error)

    def _feed_together(self, reader: PartReader, activity: Activity, items: Sequence[Any]) -> None:
        """Use one savepoint for all. A failure reopens the part, as `fn` may have changed items."""
        start, step = reader.place.position, reader.batch or 1
        end = start + (len(items) if reader.batch is None else sum(map(len, items)))
        self._outbox.savepoint()
        try:
            feed_items(reader.fn, items, activity, start, step)
        except USER_ERRORS as error:
            reraise_if_internal(error)
            self._outbox.discard()
            self._open(reader.row, one_by_one=True)
        else:
            end_if_forked()
            self._outbox.release()
            end = min(end, activity.position + step)
            self._counters.items += end - start
            reader.advance(end)

    def _feed_one_by_one(
        self, reader: PartReader, activity: Activity, items: Sequence[Any]
    ) -> None:
        for item in items:
            place, count = reader.place, 1 if reader.batch is None else len(item)
            activity.position = place.position
            self._outbox.savepoint()
            try:
                reader.fn(item)
            except USER_ERRORS as error:
                self._outbox.discard()
                self._fail_item(reader, error)
            else:
                end_if_forked()
                self._outbox.release()
                self._counters.items += count
            if place.only:
                del place.only[0]
            reader.advance(place.position + count)
            if current.interrupt:
                return

    def _fail_item(self, reader: PartReader, error: BaseException) -> None:
        """Failed items are kept as positions in their part, so they need not be values."""
        place, name = reader.place, describe(reader.fn)
        self._dead_letters.add_error(self._group_of("item", error, reader.where, name))
        failed = self._failed = self._failed or place._replace(only=[])
        assert failed.only is not None
        failed.only.append(place.position)
        if len(failed.only) >= _FAILURES_PER_ROW:
            self._keep_failed(reader)

    def _keep_failed(self, reader: PartReader) -> None:
        if self._failed:
            self._dead_letters.keep((rows.PART, reader.identity, tuple(self._failed)))
            self._failed = None

    def _fail_part(self, row: Row, error: BaseException) -> None:
        group = self._group_of("item", error, lambda: "the rest of a part", "a source")
        self._dead_letters.add_error(group)
        self._dead_letters.keep(row)
        self._close()

    def _close(self) -> None:
        if self._reader:
            self._keep_failed(self._reader)
        self._reader = None
        self.parts -= 1

    @property
    def waiting(self) -> int:
        return self.parts - (self._reader is not None)

    def give(self) -> Row:
        """Remove one part for another rank: a waiting one, or else the rest of the open one."""
        self._cache.changed()
        if self.waiting:
            self.parts -= 1
            return self._take_waiting()
        assert self._reader is not None
        row = self._reader.row
        self._close()
        return row

    def buffers(self) -> list[RowBuffer]:
        """What a seal must hold."""
        self._waiting.cut()
        cells: list[object] = []
        if self._reader:
            cells += self._reader.row
            if self._failed:
                cells += (rows.PART, self._reader.identity, tuple(self._failed))
        for row in part_rows.joined(self._next):
            cells += row
        return [*self._cache.buffers(iter(cells)), *self._waiting.buffers]
