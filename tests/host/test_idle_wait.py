"""An idle rank's sleeps, on a clock that only they advance."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from smpdc_mpi.host import idle_wait, main_loop
from smpdc_mpi.host.idle_wait import IdleWait

OVERRUN_S = 0.0001


@pytest.fixture
def sleeps(monkeypatch):
    """How long each one took."""
    taken = []

    def select(reading, writing, failing, timeout_s):
        taken.append(timeout_s + OVERRUN_S)
        return [], [], []

    monkeypatch.setattr(IdleWait, "_tick", lambda self: None)
    monkeypatch.setattr(idle_wait, "select", SimpleNamespace(select=select))
    monkeypatch.setattr(idle_wait, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    return taken


def test_the_overruns_of_many_sleeps_do_not_add_up_before_a_timer(sleeps):
    IdleWait("hybrid", False).sleep(0.008, 0.0075, lambda: False)
    assert len(sleeps) > 5
    assert sum(sleeps) == pytest.approx(0.0075 + OVERRUN_S)


@pytest.mark.parametrize(
    ("idle_s", "has_a_task", "intervals_s"),
    [(0.064, False, [0.008, 0.0005]), (5, False, [0.012, 0.012]), (0.064, True, [0.012, 0.012])],
)
def test_news_shortens_the_next_sleep_unless_long_idle_or_beside_a_task(
    sleeps, monkeypatch, idle_s, has_a_task, intervals_s
):
    monkeypatch.setattr(main_loop, "GcTuner", Mock())
    rank, tasks = Mock(next_timer_in_s=9), Mock(is_busy=has_a_task)
    network = Mock(transferring=False, has_news=lambda: True)
    parts = IdleWait("hybrid", False), Mock(), Mock(bindings=[]), Mock(), Mock()
    loop = main_loop.MainLoop(rank, network, tasks, *parts, None, print, print)
    loop._sleep(idle_s)
    loop._sleep(idle_s)
    assert [each - OVERRUN_S for each in sleeps] == pytest.approx(intervals_s)
