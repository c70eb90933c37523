"""A job's simulated network: in order between each pair of ranks, and in no order otherwise."""

from collections import deque
from collections.abc import Callable

from smpdc_mpi.sim.scheduler import Scheduler
from smpdc_mpi.sim.weather import Weather

type _Arrival = tuple[int, bytes, bytes | None]


class Fabric:
    def __init__(
        self, scheduler: Scheduler, weather: Weather, size: int, overhear: Callable[[bytes], None]
    ) -> None:
        self.ends = [SimNetwork(self, rank, size) for rank in range(size)]
        self._scheduler = scheduler
        self._weather = weather
        self._overhear = overhear
        self._clear_at_s = dict[tuple[int, int], float]()
        self._on_the_way: dict[tuple[int, int], deque[_Arrival]] = {}

    def block(self, source: int, rank: int, duration_s: float) -> None:
        """Hold back what one rank sends to another from now on."""
        until_s = self._scheduler.now_s + duration_s
        self._clear_at_s[source, rank] = max(until_s, self._clear_at_s.get((source, rank), 0.0))

    def carry(self, source: int, rank: int, frame: bytes, payload: bytes | None) -> None:
        scheduler, weather, pair = self._scheduler, self._weather, (source, rank)
        self._overhear(frame)
        delay_s = weather.stall_s if scheduler.chance(weather.delays) else weather.network_s
        on_the_way = self._on_the_way.setdefault(pair, deque())
        on_the_way.append((source, frame, payload))
        arrives_s = max(scheduler.now_s + scheduler.about(delay_s), self._clear_at_s.get(pair, 0.0))
        self._clear_at_s[pair] = arrives_s
        scheduler.after(
            arrives_s - scheduler.now_s, lambda: self.ends[rank].arrive(on_the_way.popleft())
        )


class SimNetwork:
    def __init__(self, fabric: Fabric, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.on_arrival: Callable[[], None] = lambda: None
        self.arrived: deque[_Arrival] = deque()
        self._fabric = fabric

    def send(self, rank: int, frame: bytes, payload: bytes | None = None) -> None:
        self._fabric.carry(self.rank, rank, frame, payload)

    def arrive(self, arrival: _Arrival) -> None:
        self.arrived.append(arrival)
        self.on_arrival()

    def receive(self) -> _Arrival | None:
        return self.arrived.popleft() if self.arrived else None
