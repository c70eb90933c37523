"""The time by which a job must have exited, and how long before that it begins to stop."""

from dataclasses import dataclass

_LARGEST_LEAD_S = 30.0


@dataclass(frozen=True)
class Deadline:
    """The time by which a job must have exited, on the monotonic clock."""

    began_s: float
    at_s: float

    def is_near(self, now_s: float, commit_took_s: float) -> bool:
        """Leaves time for a commit under way, the last one, and the shutdown."""
        lead_s = min((self.at_s - self.began_s) / 10, _LARGEST_LEAD_S) + 0.3 + 3 * commit_took_s
        return now_s >= self.at_s - lead_s

    @property
    def checkpoint_lead_s(self) -> float:
        """How long before the stop the tasks are asked for a last checkpoint."""
        return min((self.at_s - self.began_s) / 20, _LARGEST_LEAD_S)
