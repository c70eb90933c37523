"""What all processes of a job have used so far, from the kernel's own counts."""

import ctypes
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT_VARIABLE = "V1_ROOT_PID"

_PROC = Path("/proc")
_ENDED = (FileNotFoundError, ProcessLookupError)
_LIBC = ctypes.CDLL(None)


class Usage(NamedTuple):
    cpu_s: float
    switches: int
    migrations: int
    peak_bytes: int


def family() -> list[int]:
    """The process that was started for this job, and its descendants."""
    children: dict[int, list[int]] = {}
    for folder in _PROC.glob("[0-9]*"):
        with suppress(*_ENDED, PermissionError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(folder.name))
    found = [int(os.environ[ROOT_VARIABLE])]
    for pid in found:
        found += children.get(pid, ())
    return found


def threads(pids: list[int]) -> Iterator[int]:
    for pid in pids:
        with suppress(*_ENDED):
            yield from [int(task.name) for task in (_PROC / str(pid) / "task").iterdir()]


def counts_migrations() -> bool:
    return (_PROC / "self" / "sched").exists()


def cpu_times(pids: list[int]) -> dict[int, float]:
    """By each process's CPU clock, as /proc counts only in ticks of 10 ms."""
    times, clock = {}, ctypes.c_int()
    for pid in pids:
        if _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
            with suppress(OSError):
                times[pid] = time.clock_gettime(clock.value)
    return times


def _sum(number: int, file: str, label: bytes) -> int:
    with suppress(*_ENDED):
        text = (_PROC / str(number) / "task" / str(number) / file).read_bytes()
        return sum(map(int, re.findall(label + rb"\s*:\s*(\d+)", text)))
    return 0


def counters(pid: int) -> tuple[int, int, int]:
    """`Usage` without the CPU time. Threads that have ended are not in it."""
    own = list(threads([pid]))
    return (
        sum(_sum(thread, "status", b"ctxt_switches") for thread in own),
        sum(_sum(thread, "sched", b"nr_migrations") for thread in own),
        1024 * _sum(pid, "status", b"VmHWM"),
    )
