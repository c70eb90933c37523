"""Detects that a job is idle: two equal waves of probes find as many rows taken in as were sent.

One wave is not enough, as its answers are given at different moments. If nobody's counts have
changed by a second one, there was a moment between the two when all were idle at once.
"""

from smpdc_mpi.core.messages import IdleReply

_SHORTEST_REST_S = 0.0001
_AMONG_TIMERS_S = 1.0
_LONGEST_REST_S = 0.02


class IdleDetector:
    """The first rank's side of termination detection, by the four-counter method."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._answers: dict[int, IdleReply] | None = None
        self._last: tuple[int, int] | None = None
        self._rest_s = 0.0
        self._next_s = 0.0

    def begin(self, now_s: float) -> bool:
        """Whether to probe the other ranks now."""
        if self._answers is not None or now_s < self._next_s:
            return False
        self._answers = {}
        return True

    def add(self, rank: int, answer: IdleReply) -> None:
        assert self._answers is not None
        self._answers[rank] = answer

    @property
    def complete(self) -> bool:
        return self._answers is not None and len(self._answers) == self._ranks - 1

    def conclude(self, own: IdleReply, now_s: float) -> list[IdleReply] | None:
        """Everybody's answers if the job is idle. The rank that runs the waves counts last."""
        assert self._answers is not None
        answers, self._answers = [*self._answers.values(), own], None
        counts = sum(each.sent for each in answers), sum(each.taken for each in answers)
        balanced = counts[0] == counts[1]
        last, self._last = self._last, counts if balanced else None
        if balanced and last is None:
            return None
        self._last = None
        self._rest_s = min(max(2 * self._rest_s, _SHORTEST_REST_S), _LONGEST_REST_S)
        self._next_s = now_s + self._rest_s
        return answers if last == counts else None

    def rest(self, now_s: float) -> None:
        """Only timers are left. `restart` ends the rest at a report of work or a new idle call."""
        self._next_s = now_s + _AMONG_TIMERS_S

    def restart(self) -> None:
        """A new phase has begun, which may be short."""
        self._rest_s = self._next_s = 0.0
