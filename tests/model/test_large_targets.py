"""A `feed` whose target holds much data: ranks get a few copies of it, not one for each part."""

import pytest
from cases import slow_after

from smpdc_mpi.flows import part_rows, rows
from smpdc_mpi.flows.values import pack_rows, unpack_rows
from smpdc_mpi.runtime.work.source_queue import SourceQueue

PROGRAM = """
def look(table, item):
    smp.emit((item, len(table)))

def start():
    smp.feed(range(3000), partial(look, bytes(200_000)))
"""
ANSWER = [(item, 200_000) for item in range(3000)]


def test_each_rank_gets_all_of_its_parts_with_one_copy_of_the_target(desk, monkeypatch):
    arrivals, add = [], SourceQueue.add

    def counted(queue, row):
        before = queue.items_left
        add(queue, row)
        arrivals.append(queue.items_left - before)

    monkeypatch.setattr(SourceQueue, "add", counted)
    assert sorted(desk.results(PROGRAM, ranks=3, faults=False)) == ANSWER
    assert sum(arrivals[:3]) == 3000, "so the progress has its total at once"
    assert len(arrivals) < 30


@pytest.mark.parametrize("seed", slow_after(2, list(range(20))))
def test_each_item_counts_once_through_faults(desk, seed):
    assert sorted(desk.results(PROGRAM, seed=seed)) == ANSWER


def test_joined_rows_keep_every_part_in_order_and_stay_about_as_small_as_their_plan():
    large, other = b"a" * 50_000, b"b" * 50_000
    plans = [large] * 100 + [b"small"] * 2 + [other, large, large]
    parts = [
        (rows.PART, b"%d" % n, (plan, bytes(2000), 9, b"cursor", 1, 2, [n] if n % 2 else None))
        for n, plan in enumerate(plans)
    ]
    stored = list(rows.each(unpack_rows(pack_rows([*sum(part_rows.joined(parts), ())]))))
    again = [part for row in stored for part in part_rows.separate(row)]
    assert [(code, key, tuple(cells)) for code, key, cells in again] == parts
    assert len(stored) == 9
    assert max(rows.weight_bytes(row[2]) for row in stored) < 2 * len(large)
