"""How badly the simulated disk and network behave at the moment."""

from dataclasses import dataclass


@dataclass
class Weather:
    step_s: float = 0.0002
    disk_s: float = 0.0001
    network_s: float = 0.00005
    task_s: float = 0.002
    stall_s: float = 0.05
    disk_stalls: float = 0.0
    """The chance of a stall before each operation. The same goes for the next two."""
    delays: float = 0.0
    lying_links: float = 0.0
    caches_misses: bool = False
    stale_handles: bool = False
    """Whether an open pack is lost when it is deleted, as on NFS."""
    full_until_s: float = 0.0
    stalled_until_s: float = 0.0

    def calm(self) -> None:
        self.disk_stalls = self.delays = self.lying_links = self.full_until_s = 0.0
