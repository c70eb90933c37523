"""Whether a person is watching. A launcher gives its ranks pipes, whatever it has itself."""

import os
import re
from contextlib import suppress
from pathlib import Path

_LAUNCHER = re.compile(r"mpirun|mpiexec|prterun|orterun")
_ANCESTORS = 3


def watching_terminal() -> int | None:
    """The width of the terminal that standard error ends in, if it does."""
    if os.environ.get("TERM") == "dumb":
        return None
    with suppress(OSError):
        return os.get_terminal_size(2).columns or None
    with suppress(OSError):
        process = Path(f"/proc/{os.getppid()}")
        for _ in range(_ANCESTORS):
            name, _, rest = (process / "stat").read_text().rpartition(")")
            if _LAUNCHER.search(name):
                return _width(process / "fd/2")
            process = Path("/proc", rest.split()[1])
    return None


def _width(stream: Path) -> int | None:
    if not stream.readlink().match("/dev/pts/*"):
        return None
    descriptor = os.open(stream, os.O_WRONLY | os.O_NOCTTY)
    try:
        return os.get_terminal_size(descriptor).columns or None
    finally:
        os.close(descriptor)
