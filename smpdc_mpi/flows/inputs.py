"""The files that a run depends on. Their digests are the state of a built-in flow class."""

from __future__ import annotations

import hashlib
import os
import time
from functools import lru_cache
from pathlib import Path

from smpdc_mpi.flows.context import here
from smpdc_mpi.flows.errors import BadInput
from smpdc_mpi.flows.flow import Flow

# File times are coarse: a file this fresh could change again and keep its stamp.
_SETTLED_NS = 2_000_000_000


class Input(Flow[str]):
    digest: str = ""
    stamp: str = ""

    def record(self, digest: str, stamp: str) -> None:
        if self.digest and digest != self.digest:
            raise BadInput(
                f"{self.key} changed while the run was using it. Use --fresh to start over."
            )
        self.digest, self.stamp = digest, stamp


def input(path: str | os.PathLike[str]) -> Path:
    """The absolute path of a file that the run depends on. A change is noticed on resuming."""
    declare(os.fspath(path))
    return Path(path).absolute()


def declare(path: str) -> None:
    scene = here.scene
    if path not in scene.inputs:
        if scene.live:
            Input.at(path).record(*examine(path))
        else:
            _stamp(path)
        scene.inputs.add(path)


def examine(path: str, digest: str = "", stamp: str = "") -> tuple[str, str]:
    """A file's digest and stamp. It is not read if it still has the `stamp` of that `digest`."""
    now = _stamp(path)
    if now and now == stamp:
        return digest, stamp
    return (_settled_digest(path, now) if now else _digest(path)), now


def _stamp(path: str) -> str:
    try:
        status = Path(path).stat()
    except OSError as error:
        raise _cannot_read(path, error) from None
    if not Path(path).is_file():
        raise BadInput(f"{path} is not a regular file. For a folder, use smp.files('{path}/*').")
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
        return ""
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


@lru_cache(maxsize=1024)
def _settled_digest(path: str, stamp: str) -> str:
    return _digest(path)


def _digest(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise _cannot_read(path, error) from None


def _cannot_read(path: str, error: OSError) -> BadInput:
    return BadInput(f"{path} cannot be read: {error.strerror}. Check the path, and run again.")
