"""The trace is a rank's log of events, such as commits, moves and load."""

from collections.abc import Callable
from typing import Any

from smpdc_mpi.runtime.buffers.log_writer import LogWriter
from smpdc_mpi.store.trace import EVENTS, PULSE, Stored, encode

_FRAME_EVENTS = 256


class Trace:
    """Gathers events with their times, and passes them to the log writers in frames."""

    def __init__(self, log_writers: dict[str, LogWriter], wall_s: Callable[[], float]) -> None:
        self._log_writers = log_writers
        self._wall_s = wall_s
        self._events: dict[str, list[Stored]] = {PULSE: [], EVENTS: []}

    def note(self, kind: str, **facts: Any) -> None:
        self._add(EVENTS, kind, facts)

    def pulse(self, kind: str, **facts: Any) -> None:
        """Record an event that keeps recurring, in a log where it cannot push out rare ones."""
        self._add(PULSE, kind, facts)

    def _add(self, log: str, kind: str, facts: dict[str, Any]) -> None:
        self._events[log].append((self._wall_s(), kind, facts))
        if len(self._events[log]) >= _FRAME_EVENTS:
            self.flush()

    def flush(self) -> None:
        for log, some in self._events.items():
            if some:
                self._log_writers[log].add(encode(some))
                some.clear()
