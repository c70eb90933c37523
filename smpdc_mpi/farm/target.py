"""Running the target on one input, in the task process."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from smpdc_mpi.farm.files import walk, write
from smpdc_mpi.farm.settings import VARIABLE

PASSED = "passed"

_PLACEHOLDER = "@@"
_LONGEST_TIMEOUT_S = 1e8
# A scheduler signals every process of a job. A target that dies of it has not failed, so its
# outcome is held back until the job would have had the signal too.
_MEANT_FOR_THE_JOB = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
_DOUBT_S = 0.25
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_GUARD = """
import _signal, os
_signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
os.write(1, b".")
os.read(0, 1)
os.killpg(0, _signal.SIGKILL)
"""


class _Group:
    """A process group for targets, whose leader kills it as soon as this process is gone.

    In this process's own group, a target could not be timed out with all that it has started.
    """

    def __init__(self) -> None:
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        assert self._guard.stdout is not None
        self._guard.stdout.read(1)
        self.id = self._guard.pid

    @property
    def is_guarded(self) -> bool:
        return self._guard.poll() is None

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.id, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self._guard.communicate()


class Target:
    def __init__(self, command: Sequence[str], folder: Path, timeout_s: float) -> None:
        """`folder` is this process's own. Targets get a copy of the input, which they may spoil."""
        self._folder = folder
        self._input = folder / "input"
        self._output = folder / "output"
        self._timeout_s = min(timeout_s, _LONGEST_TIMEOUT_S)
        self._program = shutil.which(command[0]) or command[0]
        self._words = [word.replace(_PLACEHOLDER, str(self._input)) for word in command]
        by_path = self._words != list(command)
        self._streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull if by_path else self._input, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        self._environment = _environment(self._output, self._input if by_path else None)
        self._group = _Group()
        self._is_clean = False
        signal.signal(signal.SIGALRM, self._time_out)

    def run(self, data: bytes) -> tuple[str, list[str]]:
        """How the target ended, and the files that it wrote. They last until the next run."""
        if not self._is_clean:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._output.mkdir(parents=True)
        self._is_clean = False
        write(self._input, data)
        outcome = self._await(self._spawn())
        with suppress(OSError):
            self._input.unlink()
            self._is_clean = not os.listdir(self._output)  # noqa: PTH208
        return outcome, [] if self._is_clean else [entry.path for entry in walk(str(self._output))]

    def _spawn(self) -> int:
        if not self._group.is_guarded:
            self._group = _Group()
        try:
            return os.posix_spawn(
                self._program,
                self._words,
                self._environment,
                file_actions=self._streams,
                setpgroup=self._group.id,
                setsigdef=_IGNORED_BY_PYTHON,
            )
        except OSError as error:
            raise RuntimeError(
                f"The target {self._words[0]} cannot be started: {error.strerror}. It must be a "
                "program, or a script whose #! line names one, on every host."
            ) from None

    def _await(self, pid: int) -> str:
        self._pid, self._timed_out = pid, False
        signal.setitimer(signal.ITIMER_REAL, self._timeout_s)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # Its id stays its own until reaped.
        signal.setitimer(signal.ITIMER_REAL, 0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if self._timed_out or code == -signal.SIGKILL:  # Such a signal may have hit the guard too.
            self._group.end()
        else:
            self._group.signal(signal.SIGTERM)
        if -code in _MEANT_FOR_THE_JOB:
            time.sleep(_DOUBT_S)
        if code < 0:
            return "timeout" if self._timed_out else f"signal {-code}"
        return f"exit {code}" if code else PASSED

    def _time_out(self, *_: object) -> None:
        self._timed_out = True
        os.kill(self._pid, signal.SIGKILL)  # It may have left the group.


def _environment(output: Path, input_file: Path | None) -> dict[bytes, bytes]:
    environment = dict(os.environb)
    for name in (VARIABLE, "SYMCC_INPUT_FILE"):
        environment.pop(name.encode(), None)
    environment |= {b"SYMCC_OUTPUT_DIR": bytes(output), b"SYMCC_ENABLE_LINEARIZATION": b"1"}
    return environment | ({b"SYMCC_INPUT_FILE": bytes(input_file)} if input_file else {})
