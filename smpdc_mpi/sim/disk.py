"""One host's view of the simulated volume: slow, sometimes full, and not always truthful."""

import errno
from collections import deque
from collections.abc import Buffer, Callable, Iterable

from smpdc_mpi.sim.scheduler import Scheduler, Thread
from smpdc_mpi.sim.volume import Inode, Volume
from smpdc_mpi.sim.weather import Weather


class SimDisk:
    """Every operation gives way first, so other threads and kills land between any two."""

    def __init__(self, scheduler: Scheduler, volume: Volume, weather: Weather) -> None:
        self.label = volume.label
        self.writer: Thread | None = None
        self.on_done: Callable[[], None] = lambda: None
        self.jobs: deque[Callable[[], None]] = deque()
        self._scheduler = scheduler
        self._volume = volume
        self._weather = weather
        self._misses: set[str] = set()

    def _give_way(self) -> None:
        scheduler, weather = self._scheduler, self._weather
        stalls = scheduler.chance(weather.disk_stalls)
        scheduler.current.sleep(scheduler.about(weather.stall_s if stalls else weather.disk_s))

    def names(self, folder: str) -> list[str]:
        self._give_way()
        self._misses = {name for name in self._misses if not name.startswith(f"{folder}/")}
        return self._volume.names(folder)

    def open(self, name: str) -> Inode:
        self._give_way()
        try:
            return self._volume.open("/" if name in self._misses else name)
        except FileNotFoundError:
            if self._weather.caches_misses:
                self._misses.add(name)
            raise

    def write(self, name: str, pieces: Iterable[Buffer], durable: bool = True) -> None:
        data = b"".join(pieces)
        self._give_way()
        self._misses.discard(name)
        if self._scheduler.now_s < self._weather.full_until_s:
            self._volume.create(name, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        inode = self._volume.create(name, data)
        if durable:
            self._give_way()
            inode.synced = True

    def rename(self, name: str, new_name: str) -> None:
        self._give_way()
        self._volume.rename(name, new_name)

    def link(self, name: str, new_name: str) -> None:
        self._give_way()
        self._volume.link(name, new_name)
        if self._scheduler.chance(self._weather.lying_links):
            number = self._scheduler.random.choice([errno.EEXIST, errno.EIO])
            raise OSError(number, "The reply to a link was lost")

    def unlink(self, name: str) -> None:
        self._give_way()
        self._volume.unlink(name)

    def sync(self, folder: str) -> None:
        self._give_way()
        self._volume.sync(folder)

    def remove_folder(self, folder: str) -> None:
        self._give_way()
        self._volume.remove_folder(folder)

    def in_background(self, job: Callable[[], None]) -> None:
        self.jobs.append(job)
        self.writer = self.writer or Thread(self._scheduler, self._work)
        self.writer.wake()

    def _work(self) -> None:
        while True:
            while self.jobs:
                self.jobs[0]()
                self.jobs.popleft()
                self.on_done()
            self._scheduler.current.sleep(None, lightly=True)
