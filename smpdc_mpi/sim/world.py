"""What lies outside the workload's run, and so is neither committed nor rolled back."""

from collections import Counter
from dataclasses import dataclass, field

from smpdc_mpi.flows.resource import Ticket


@dataclass
class World:
    mishaps: Counter[str] = field(default_factory=Counter)
    """How many more times each named place in the workload goes wrong."""
    broken: bool = False
    """While it is, a flow, an item, a task and a call fail on every try."""
    tickets: list[Ticket] = field(default_factory=list)

    def goes_wrong(self, place: str) -> bool:
        self.mishaps[place] -= 1
        return self.mishaps[place] >= 0


current = World()
