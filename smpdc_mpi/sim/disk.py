"""One host's view of the simulated volume: slow, sometimes full, and not always truthful."""

import errno
from collections import deque
from collections.abc import Buffer, Callable, Iterable

from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.moments import Moments
from smpdc_mpi.sim.scheduler import Scheduler, Thread
from smpdc_mpi.sim.volume import Inode, Volume
from smpdc_mpi.sim.weather import Weather
from smpdc_mpi.store.disk import File


class _RemoteFile:
    def __init__(self, inode: Inode) -> None:
        self.size_bytes = inode.size_bytes
        self._inode = inode

    def read(self, offset: int, size_bytes: int) -> bytes:
        if self._inode.deleted:
            raise FileNotFoundError(errno.ESTALE, "Stale file handle")
        return self._inode.read(offset, size_bytes)


class SimDisk:
    """Every operation gives way first, so other threads and kills land between any two."""

    def __init__(
        self,
        scheduler: Scheduler,
        volume: Volume,
        weather: Weather,
        moments: Moments,
        rank_thread: Thread | None,
    ) -> None:
        self.label = volume.label
        self.writer: Thread | None = None
        self.on_done: Callable[[], None] = lambda: None
        self.jobs: deque[Callable[[], None]] = deque()
        self._scheduler = scheduler
        self._volume = volume
        self._weather = weather
        self._moments = moments
        self._rank_thread = rank_thread
        self._misses: set[str] = set()

    def _give_way(self, operation: str, name: str) -> None:
        scheduler, weather = self._scheduler, self._weather
        self._moments.reach(f"{operation} {name.partition('/')[0]}")
        stalls = weather.disk_stalls and scheduler.chance(weather.disk_stalls)
        wait_s = scheduler.about(weather.stall_s if stalls else weather.disk_s)
        scheduler.current.sleep(wait_s + max(weather.stalled_until_s - scheduler.now_s, 0.0))

    def _need_room(self) -> None:
        if self._scheduler.now_s < self._weather.full_until_s:
            raise OSError(errno.ENOSPC, "No space left on device")

    def names(self, folder: str) -> list[str]:
        self._give_way("names", folder)
        if self._misses:
            self._misses = {name for name in self._misses if not name.startswith(f"{folder}/")}
        return self._volume.names(folder)

    def open(self, name: str) -> File:
        self._give_way("open", name)
        try:
            inode = self._volume.open("/" if name in self._misses else name)
        except FileNotFoundError:
            if self._weather.caches_misses:
                self._misses.add(name)
            raise
        return _RemoteFile(inode) if self._weather.stale_handles else inode

    def write(self, name: str, pieces: Iterable[Buffer], durable: bool = True) -> None:
        data = b"".join(pieces)
        if self._scheduler.current is self._rank_thread and name.startswith("objects/"):
            self._moments.reach("spill")
        self._give_way("write", name)
        self._misses.discard(name)
        inode = self._volume.create(name, data)
        try:
            self._need_room()
            if durable:
                self._give_way("fsync", name)
                self._need_room()
                inode.synced = True
        except OSError:
            inode.data = data[: len(data) // 2]
            raise

    def rename(self, name: str, new_name: str) -> None:
        self._give_way("rename", name)
        self._need_room()
        self._misses.discard(new_name)
        self._volume.rename(name, new_name)

    def link(self, name: str, new_name: str) -> None:
        self._give_way("link", name)
        self._need_room()
        self._checked(self._volume.link, name, new_name)
        if self._scheduler.chance(self._weather.lying_links):
            number = self._scheduler.random.choice([errno.EEXIST, errno.EIO])
            raise OSError(number, "The reply to a link was lost")
        self._misses.discard(new_name)

    def unlink(self, name: str) -> None:
        self._give_way("trim" if name.endswith(".json") else "unlink", name)
        self._checked(self._volume.unlink, name)

    def _checked(self, change: Callable[..., None], *names: str) -> None:
        """A violation ends the simulation at once: `finally` clauses would give way to others."""
        try:
            change(*names)
        except Violation as violation:
            self._scheduler.main.throw(violation)

    def sync(self, folder: str) -> None:
        self._give_way("sync", folder)
        self._volume.sync(folder)

    def remove_folder(self, folder: str) -> None:
        self._give_way("remove", folder)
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
