"""Rows: everything that waits to be done, as three cells with a code, a key and an argument.

Rows lie end to end in flat lists, which msgpack encodes in one call. Timers, tasks and the parts
of a source are rows like any message, so one mechanism stores, recovers and moves them all.
The codes are part of the stored format.
"""

from collections.abc import Iterator
from typing import Any, Final

type Rows = list[Any]
type Row = tuple[int, Any, Any]
type Address = int | str | bytes | None
"""The key cell of a message, which stands for its flow's key."""

CELLS: Final = 3
# A run has a power of two of slots. So a key's slot among the most gives its slot among fewer.
DEFAULT_SLOTS: Final = 1024
MOST_SLOTS: Final = 1 << 16

# The rows that are not messages to one flow. Beside each code: its key; its argument.
COLUMNS: Final = 0  # a handler's code and form; see `columns/messages.py`
CALL: Final = 1  # identity; a target and its arguments, encoded
EMIT: Final = 2  # whether the record is encoded; the record
TIMER: Final = 3  # due time; [identity, encoded call]
IDLE: Final = 4  # identity; encoded call
PART: Final = 5  # identity; [plan, part, size, cursor, its position, position, only these]
# Parts with a large plan share a row: see flows/part_rows.py
TASK: Final = 6  # identity; [plan, arguments, timeout, retries], and see flows/tasks.py
# In the inbox, a row with that code is from `smpdc retry`: None; the request, encoded
EFFECT: Final = 7  # address; [plan, arguments, timeout, retries, digest]
ALL: Final = 8  # mask of slots; [handler's code, encoded arguments, question or None, *keys]
SHARED_BY: Final = 9  # the rank that passed on the tasks before this row; None
SENT: Final = 10  # None; class, key, handler and arguments from `smpdc send`, encoded
REVOKE: Final = 11  # a class's name; what it may no longer use. Only in the inbox.
NOTE: Final = 12  # address; [class, state, cause] of a mailbox. For readers: recovery drops it.
TO_SCRIPT: Final = 13  # what it is, as `ToScript`; an encoded answer, or results of a pool
# A message to one flow that wants an answer. Its code has its form. It ends in an identity and an
# encoded target, or for a question to many in its gathering's key and slot, and the flow's slot.
ASK: Final = 14  # address; [code, encoded arguments, generation or None, ...]
ANSWER: Final = 15  # a gathering's key; see `runtime/actors/answers.py`

# Each handler has four codes from here on, one for each form that its arguments can take.
FIRST_HANDLER: Final = 16
FORMS: Final = 4
ONE: Final = 0  # a single scalar
MANY: Final = 1  # a list of scalars
ENCODED: Final = 2  # encoded values
COPY: Final = 3  # [generation, encoded values]: one flow's share of a message to all

# A buffer of this many rows leaves as a batch.
FULL_ROWS: Final = 4096
FULL_CELLS: Final = FULL_ROWS * CELLS
# Longer text is encoded, which counts its size. So a row of scalars is always small.
SHORT_TEXT: Final = 200
CACHED_REFERENCES: Final = 1 << 17
KEY_BYTES: Final = 8
# Columns with dense keys: a page is of consecutive keys, of which each slot has a run of so many.
RUN_ROWS: Final = 64
# How many lone batches a rank answers before it looks at their acknowledgements.
SETTLED_TOGETHER: Final = 8


def each(rows: Rows) -> Iterator[Row]:
    cells = iter(rows)
    return zip(cells, cells, cells, strict=True)


def count_of(rows: Rows) -> int:
    return len(rows) // CELLS


def row_at(rows: Rows, position: int) -> Row:
    start = position * CELLS
    return rows[start], rows[start + 1], rows[start + 2]


def message_of(row: Row) -> Row:
    """A row that waits for one flow, as the plain message that it is or that it asks."""
    if row[0] != ASK:
        return row
    code, encoded, generation = row[2][:3]
    return code, row[1], encoded if generation is None else (generation, encoded)


def weight_bytes(argument: Any) -> int:
    """The size of the encoded values in a row's argument."""
    if type(argument) is bytes:
        return len(argument)
    size_bytes = 0
    if type(argument) is list or type(argument) is tuple:
        for cell in argument:
            if type(cell) is bytes:
                size_bytes += len(cell)
    return size_bytes
