"""The clock port for real, and a rank's ways of waiting."""

import os
import select
import threading
import time
from contextlib import suppress
from typing import Literal

from smpdc_mpi.flows.context import here

type Wait = Literal["busy", "block", "hybrid"]

_SPIN_S = 0.0002
_SHORTEST_NAP_S = 0.00003
_LONGEST_NAP_S = 0.004
_TICK_S = 0.004


class RealClock:
    now_s = staticmethod(time.monotonic)
    wall_s = staticmethod(time.time)
    cpu_s = staticmethod(time.thread_time)

    def nonce(self) -> str:
        return os.urandom(8).hex()


class Sleeper:
    """MPI cannot wake a sleeping rank, so naps are short: an eighth of the time idle so far."""

    def __init__(self, wait: Wait, shares_a_core: bool) -> None:
        spins = wait == "hybrid" and not shares_a_core
        self.spin_s = float("inf") if wait == "busy" else _SPIN_S if spins else 0.0
        self._bell, self.rope = os.pipe()
        """Threads and the task process write to `rope` to end a nap."""
        os.set_blocking(self.rope, False)
        self._bells = [self._bell]
        threading.Thread(target=self._tick, name="smpdc ticker", daemon=True).start()

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self.rope, b".")

    def nap(self, idle_s: float, transferring: bool, most_s: float) -> None:
        """A large message moves only while both ends poll, so naps then grow far more slowly."""
        nap_s = min(idle_s / (1000 if transferring else 8), most_s, _LONGEST_NAP_S)
        nap_s = max(nap_s, _SHORTEST_NAP_S)
        if select.select(self._bells, (), (), nap_s)[0]:
            os.read(self._bell, 1 << 16)

    def _tick(self) -> None:
        """Ends a slice of slow handlers, which would otherwise have to read a clock each."""
        while True:
            time.sleep(_TICK_S)
            here.interrupt = True
