"""One rank, as a `step()` over four ports: network, disk, clock and tasks."""
