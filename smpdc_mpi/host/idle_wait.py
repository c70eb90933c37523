"""Lets an idle rank sleep, and runs the ticker thread that ends a slice of slow handlers."""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from smpdc_mpi.flows.context import current
from smpdc_mpi.runtime.options import Wait

_SPIN_S = 0.0002
_SHORTEST_INTERVAL_S = 0.00003
_LONGEST_INTERVAL_S = 0.012
_LONGEST_SLEEP_S = 0.1
_TICK_S = 0.004


class IdleWait:
    """Sleeps in short intervals and polls between them, since MPI cannot wake a sleeping rank.

    An interval is an eighth of the time idle so far. Waking is costly, as the caches have gone
    cold, so nothing runs between intervals but one poll, and the ticker is paused as well.
    """

    def __init__(self, wait: Wait, shares_a_core: bool) -> None:
        spins = wait == "hybrid" and not shares_a_core
        self.spin_s = float("inf") if wait == "busy" else _SPIN_S if spins else 0.0
        self._wake_read_fd, self.wake_write_fd = os.pipe()
        """Threads and the task process write a byte here to end a sleep."""
        os.set_blocking(self.wake_write_fd, False)
        self._ticking = threading.Event()
        self._ticking.set()
        threading.Thread(target=self._tick, name="smpdc ticker", daemon=True).start()

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self.wake_write_fd, b".")

    def sleep(self, idle_s: float, most_s: float, has_news: Callable[[], bool]) -> bool:
        """Sleep until woken or until `has_news()`, and for at most `most_s`.

        Returns whether news ended the sleep.
        """
        left_s = min(most_s, idle_s, _LONGEST_SLEEP_S)
        until_s = time.monotonic() + left_s  # Each interval overruns, so their sum would be late.
        interval_s = max(min(idle_s / 8, _LONGEST_INTERVAL_S), _SHORTEST_INTERVAL_S)
        if interval_s >= _TICK_S / 2:
            self._ticking.clear()
        while True:
            timeout_s = max(min(interval_s, left_s), _SHORTEST_INTERVAL_S)
            if select.select((self._wake_read_fd,), (), (), timeout_s)[0]:
                os.read(self._wake_read_fd, 1 << 16)
                return False
            if has_news():
                return True
            if (left_s := until_s - time.monotonic()) <= 0:
                return False

    def start_ticking(self) -> None:
        if not self._ticking.is_set():
            self._ticking.set()

    def _tick(self) -> None:
        """Ends a slice of slow handlers, which would otherwise have to read a clock each."""
        while self._ticking.wait():
            time.sleep(_TICK_S)
            current.interrupt = True
