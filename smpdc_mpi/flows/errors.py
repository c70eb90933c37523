"""The errors that end a command, and their exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    """The exit codes of the commands."""

    FINISHED = 0
    FAILED = 1
    REFUSED = 2
    DAMAGED = 70
    STORAGE = 74
    STOPPED = 75
    FENCED = 77


class Halt(Exception):
    """An error that ends a command without a traceback. Its text gives the cause and the remedy."""

    code = Exit.FAILED


class Refused(Halt):
    """The command cannot start, and has changed nothing."""

    code = Exit.REFUSED


class Damaged(Halt):
    """The error for a run directory whose files are missing or do not match their checksums."""

    code = Exit.DAMAGED
    """The exit code of a command that meets it, which is 70."""


class StorageFailed(Halt):
    """The filesystem is full or gone."""

    code = Exit.STORAGE


class TakenOver(Halt):
    """A newer job has fenced this one."""

    code = Exit.FENCED


class BadInput(Refused):
    """An input file is missing or cannot be read as the program asks."""


class Unreadable(Refused):
    """Stored data names something that the program no longer has."""


class BadValue(TypeError):
    """A value that would not read back as it was written."""
