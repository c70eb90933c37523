"""The files that a run depends on: declaring one, and telling whether it has changed."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import BadInput
from smpdc_mpi.flows.flow import Flow

# File times are coarse: a file this fresh could change again and keep its stamp.
_SETTLED_NS = 2_000_000_000
# The longest tick of a clock that gives files fractions of a second.
_FINE_TICK_NS = 20_000_000
SMALL_BYTES = 4 << 20
_AT_ONCE_BYTES = 64 << 20


class Version(NamedTuple):
    """A file as it was declared. It has a digest, a stamp or both."""

    digest: str = ""
    """The SHA-256 of a file that was hashed at once."""
    stamp: str = ""
    """Its size, inode and times, unless it could still have changed and kept them."""
    is_module: bool = False
    """Whether it is code, so that a change to it can be accepted."""

    @property
    def identifier(self) -> str:
        """A text that stands for no other content."""
        return self.digest or self.stamp


type Inputs = dict[str, Version]
"""By name: a path from the job's working directory, or an absolute one."""

_examined: Inputs = {}
_hashed_bytes = 0


class Input(Flow[str]):
    """An input of a run in format 1. The first job to resume one copies these to its refence."""

    digest: str = ""
    stamp: str = ""

    def record(self, digest: str, stamp: str) -> None:
        self.digest, self.stamp = digest, stamp


def input(path: str | os.PathLike[str]) -> Path:
    """Declare that the run depends on a file, and return its absolute path.

    The run stops if the file changes. The file counts from this call on, even if the handler or
    task then fails. A module that a handler or task imports by a computed name is watched likewise.
    A job that is stopped while it compares a touched file exits 75 without a commit, and the next
    one goes on comparing.
    """
    declare(os.fsdecode(path))
    return Path(path).absolute()


def declare(path: str) -> None:
    """Record an input. No undo takes that back, since a cache may keep what was read."""
    context, place = current.context, (os.getcwd(), path)  # noqa: PTH109 - a Path takes ten times as long
    if place not in context.inputs:
        stamp_of(path)
        context.declare(*place)
        context.inputs.add(place)


def input_name(folder: str, path: str, home: str) -> str:
    """The name of the input that is `path` from `folder`, in a job that works in `home`."""
    if folder == home or Path(path).is_absolute():
        return path
    whole = Path(folder, path)
    return str(whole.relative_to(home) if whole.is_relative_to(home) else whole)


def examine(path: str, at_any_cost: bool = False) -> Version:
    """The version of a file. A small one is hashed, until this process has hashed enough."""
    global _hashed_bytes
    stamp, known = stamp_of(path), _examined.get(path, Version())
    if stamp == known.stamp and (known.digest or not at_any_cost):
        return known
    changed_ns = int(stamp.rpartition(" ")[2])
    unsettled_ns = min(_SETTLED_NS - (time.time_ns() - changed_ns), _SETTLED_NS)
    if is_small(stamp) and unsettled_ns > 0:
        return Version(_digest(path))
    if unsettled_ns > 0:  # After a tick, any write gives another stamp, whatever the clocks say.
        time.sleep((_FINE_TICK_NS if changed_ns % 10**9 else unsettled_ns) / 1e9)
    if is_hashed := is_small(stamp) and (at_any_cost or _hashed_bytes < _AT_ONCE_BYTES):
        _hashed_bytes += size_of(stamp)
    _examined[path] = Version(_digest(path) if is_hashed else "", stamp)
    return _examined[path]


def size_of(stamp: str) -> int:
    return int(stamp.partition(" ")[0])


def is_small(stamp: str) -> bool:
    return size_of(stamp) <= SMALL_BYTES


def has_stamp(path: str, stamp: str) -> bool:
    try:
        return stamp_of(path) == stamp
    except BadInput:
        return False


def stamp_of(path: str) -> str:
    try:
        # NFS answers `stat` from a cache, but asks its server when a file is opened.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise cannot_read(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path} is not a regular file. For a folder, use smp.files('{path}/*').")
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise cannot_read(path, error) from None


def cannot_read(path: str, error: OSError) -> BadInput:
    return BadInput(f"{path} cannot be read: {error.strerror}. Check the path, and run again.")
