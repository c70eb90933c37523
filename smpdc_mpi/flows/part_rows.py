"""Joins the rows of a source's parts into one, so that a large plan is not copied for each part.

Every PART row holds its plan: the source and the target, with all that a partial has been given.
A joined row is that of its first part with one more cell, which holds the other parts without it.
"""

from collections.abc import Iterable, Iterator

from smpdc_mpi.flows import rows
from smpdc_mpi.flows.rows import Row, each, weight_bytes
from smpdc_mpi.flows.values import pack_rows, unpack_rows

LARGE_PLAN_BYTES = 16 << 10
_PART_CELLS = 7
# What a part takes in memory besides its encoded cells.
_PART_BYTES = 256


def joined(parts: Iterable[Row]) -> Iterator[Row]:
    """The same parts in the same order, with neighbours that have one large plan in one row.

    A row takes parts until they weigh as much as the plan, so that large parts can still spill.
    """
    group: list[Row] = []
    room_bytes = 0
    for row in parts:
        plan = row[2][0]
        if group and (room_bytes <= 0 or plan != group[0][2][0]):
            yield _as_one(group)
            group = []
        if len(plan) < LARGE_PLAN_BYTES:
            yield row
            continue
        room_bytes = (room_bytes if group else len(plan)) - weight_bytes(row[2][1:]) - _PART_BYTES
        group.append(row)
    if group:
        yield _as_one(group)


def _as_one(group: list[Row]) -> Row:
    first, *others = group
    if not others:
        return first
    cells = [cell for code, identity, own in others for cell in (code, identity, own[1:])]
    return rows.PART, first[1], (*first[2], pack_rows(cells))


def separate(row: Row) -> list[Row]:
    """A row for each part that this one holds. They share one object for the plan."""
    code, identity, argument = row
    if len(argument) == _PART_CELLS:
        return [row]
    plan, others = argument[0], each(unpack_rows(argument[_PART_CELLS]))
    first = code, identity, argument[:_PART_CELLS]
    return [first, *((code, key, (plan, *own)) for _, key, own in others)]
