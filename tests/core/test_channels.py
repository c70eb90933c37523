import random
from typing import NamedTuple

import pytest

from smpdc_mpi.core.channels import WINDOW_BYTES, Channels, past_the_cursor


class Batch(NamedTuple):
    name: int
    count: int = 1
    size_bytes: int = 1


def test_batches_wait_behind_a_full_window_and_leave_in_order():
    channels = Channels(window=2)
    assert [channels.add(1, Batch(n)) for n in range(4)] == [(1, 0), (2, 0), None, None]
    assert channels.congested == {1}
    assert list(channels.acknowledge(1, 2)) == [Batch(0), Batch(1)]
    assert list(channels.departures(1)) == [(3, 0, Batch(2)), (4, 0, Batch(3))]
    assert (channels.congested, channels.unacknowledged) == (set(), 2)


def test_a_batch_larger_than_the_window_leaves_alone():
    channels = Channels(window=8)
    assert channels.add(1, Batch(0, size_bytes=2 * WINDOW_BYTES))
    assert channels.add(1, Batch(1)) is None


def test_a_repeat_is_not_taken_and_a_gap_is_an_error():
    channels = Channels(window=1)
    assert [channels.take(0, number, 5) for number in (1, 1, 2)] == [True, False, True]
    assert channels.rows_taken == 10
    with pytest.raises(AssertionError):
        channels.take(0, 4, 5)


def test_an_acknowledgement_rides_on_a_batch_or_else_is_owed_once():
    channels = Channels(window=1)
    channels.take(1, 1, 1)
    channels.take(2, 1, 1)
    assert channels.add(1, Batch(0)) == (1, 1)
    assert list(channels.acknowledgements()) == [(2, 1)]
    assert list(channels.acknowledgements()) == []


@pytest.mark.parametrize("seed", range(5))
def test_at_any_moment_a_batch_is_taken_or_past_the_cursor(seed):
    chance, sender, receiver = random.Random(seed), Channels(window=3), Channels(window=3)
    sent, taken, wire, acks = [], [], [], []
    for name in range(300):
        match chance.randrange(3):
            case 0:
                sent.append(batch := Batch(name))
                if leaving := sender.add(1, batch):
                    wire.append((*leaving, batch))
            case 1 if wire:
                number, _, batch = wire.pop(0)
                assert receiver.take(0, number, 1)
                taken.append(batch)
                acks += [number for _, number in receiver.acknowledgements()]
            case 2 if acks:
                list(sender.acknowledge(1, acks.pop(0)))
                wire += sender.departures(1)
        cursors = sender.sent().get(1, 0), receiver.taken().get(0, 0)
        assert taken + past_the_cursor(sender.kept().get(1, []), *cursors) == sent


@pytest.mark.parametrize(("sent", "taken"), [(1, 2), (3, 1)])
def test_a_cut_that_repeats_or_loses_a_batch_is_an_error(sent, taken):
    with pytest.raises(AssertionError, match="inconsistent cut"):
        past_the_cursor([Batch(0)], sent, taken)
