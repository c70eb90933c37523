"""The machine and the code that a measurement belongs to."""

import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from experiments.bench.launchers import mpirun
from experiments.reports import revision

UNKNOWN = "unknown"


def _output(*command: object) -> str:
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def _cpu_model() -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for name, _, value in fields if "model name" in name), UNKNOWN)


def describe(scratch: Path) -> dict[str, str]:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    launcher = _output(mpirun(1)[0], "--version").splitlines()[:2]
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "revision": revision(),
        "load": f"{os.getloadavg()[0]:.2f}",
        "cpu": _cpu_model(),
        "cpus": str(len(os.sched_getaffinity(0))),
        "memory": f"{memory_bytes / 2**30:.0f} GiB",
        "filesystem": _output("findmnt", "--noheadings", "-o", "FSTYPE", "-T", scratch) or UNKNOWN,
        "system": platform.platform(),
        "python": platform.python_version(),
        "launcher": " ".join(" ".join(launcher).split()) or UNKNOWN,
        "mpi4py": version("mpi4py"),
        "numpy": version("numpy"),
    }
