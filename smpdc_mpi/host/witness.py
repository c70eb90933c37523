"""A process beside each rank that vouches for it while it is busy, and tidies up when it dies.

It is run by its path, with `python -I -S`, and imports next to nothing so that it starts at once.
`witnessed.py` holds the rank's end. Orders come on standard input, and ticks on a pipe of their
own, which is only looked at now and then: a tick must not wake anything on the rank's core.
"""

# pathlib, contextlib and threading would double the time to start.
# ruff: noqa: PTH102, PTH105, PTH108, PTH112, PTH120, PTH123, SIM105

import _thread
import os
import select
import sys
import time

SIGKILL = 9
LOOK_INTERVAL_S = 0.25


class Sign:
    """The file whose changing content says that the rank is busy, and not dead."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.draft = f"{path}.{os.getpid()}.tmp"
        self.shown = False
        self.lock = _thread.allocate_lock()

    def renew(self) -> None:
        self.shown = True
        try:
            folder = os.path.dirname(self.path)
            if not os.path.isdir(folder):
                os.mkdir(folder)  # Never its parent: a run directory that was removed stays so.
            with open(self.draft, "wb") as draft:
                draft.write(os.urandom(16).hex().encode())
            os.replace(self.draft, self.path)
        except OSError:
            remove(self.draft)

    def withdraw(self) -> None:
        if self.shown:
            self.shown = False
            remove(self.path)


def vouch(rank_pid: int, ticks: int, sign: Sign, every_s: float) -> None:
    due = time.monotonic() + every_s
    while True:
        time.sleep(min(every_s / 4, LOOK_INTERVAL_S))
        now = time.monotonic()
        with sign.lock:
            if has_ticked(ticks):
                due = now + every_s
                sign.withdraw()
            elif is_stopped(rank_pid):
                due = now + every_s
            elif now >= due:
                due = max(due + every_s, now)
                sign.renew()


def has_ticked(ticks: int) -> bool:
    try:
        os.read(ticks, 1 << 16)
    except BlockingIOError:
        return False
    return True


def is_stopped(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    except (OSError, IndexError):
        return False


def take_orders(rank_pid: int) -> tuple[set[int], set[bytes]]:
    """The process groups and files that are still in our care when the rank ends."""
    groups: set[int] = set()
    files: set[bytes] = set()
    unfinished = b""
    while True:
        # A fork of the rank can keep the pipe open after the rank has died.
        orphaned = os.getppid() != rank_pid
        if not select.select([0], [], [], 0 if orphaned else LOOK_INTERVAL_S)[0]:
            if orphaned:
                return groups, files
            continue
        *orders, unfinished = (unfinished + (os.read(0, 1 << 16) or b"end\0")).split(b"\0")
        for order in orders:
            match order.split(b" ", 1):
                case [b"guard", group]:
                    groups.add(int(group))
                case [b"release", group]:
                    groups.discard(int(group))
                case [b"adopt", path]:
                    files.add(path)
                case _:
                    return groups, files


def remove(path: str | bytes) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass


def main(rank_pid: int, ticks: int, sign: Sign, every_s: float) -> None:
    # On a thread, so that a stalled disk cannot keep the rank's children alive.
    _thread.start_new_thread(vouch, (rank_pid, ticks, sign, every_s))
    groups, files = take_orders(rank_pid)
    for group in groups:
        try:
            os.killpg(group, SIGKILL)
        except OSError:
            pass
    for path in files:
        remove(path)
    sign.lock.acquire()
    sign.withdraw()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Sign(sys.argv[3]), float(sys.argv[4]))
