"""Runs a job under its MPI launcher, and again on the hosts that are left when it loses a rank."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from math import inf
from pathlib import Path

from smpdc_mpi.flows.errors import Exit, Refused
from smpdc_mpi.host.deadline import Deadline
from smpdc_mpi.host.launch import slurm
from smpdc_mpi.host.launch.batch_node import batch_node_watched
from smpdc_mpi.host.launch.environment import (
    OUTCOME_VARIABLE,
    SINCE_LAUNCH_VARIABLE,
    die_with_parent,
    launcher_view,
)
from smpdc_mpi.host.launch.hosts import ANSWER_S, hosts_that_answer, ranks_left
from smpdc_mpi.host.launch.mpiexec import Hosts, Launcher, end_launcher, find_mpiexec, find_srun
from smpdc_mpi.host.signals import STOP_SIGNALS
from smpdc_mpi.host.watchdog.handle import Watchdog

# A launcher can wait for ever for a host that is cut off. It is ended after one or two of these.
_OUTCOME_POLL_S = 1.0


def launch(
    program: Sequence[str],
    ranks: int,
    restarts: int,
    say: Callable[[str], None],
    hosts: Hosts | None = None,
    srun: bool = False,
    deadline_s: float | None = None,
) -> int:
    """Run `program` on so many ranks, at most `restarts` + 1 times. Gives the last exit code.

    `deadline_s` is the program's own. It counts from now, for all of its jobs together.
    """
    if (view := launcher_view()) and view[1] > 1:
        raise Refused(
            f"`launch` starts a launcher itself, but is running as one of {view[1]} ranks.\n"
            "Run it without mpirun or srun in front."
        )
    jobs = _Jobs(find_srun() if srun else find_mpiexec(), program, say, deadline_s)
    for number in STOP_SIGNALS:
        signal.signal(number, jobs.stop)
    try:
        return jobs.run(ranks, restarts, hosts or {})
    finally:
        # Schedulers repeat their signals, and a late one must not replace the job's exit code.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)


def lost_a_rank(code: int, outcome: str) -> bool:
    """Whether a job that ended with this code and reported outcome is worth starting again."""
    # Open MPI exits 0 when it loses a host, and srun exits 1 when a rank has run out of memory.
    if code in (Exit.FINISHED, Exit.FAILED, Exit.STOPPED):
        return outcome in ("started", "silent")
    return code not in Exit and outcome not in ("stopped", "ended")


class _Jobs:
    """Runs the launcher, one job at a time, and passes stop signals on to it."""

    def __init__(
        self,
        launcher: Launcher,
        program: Sequence[str],
        say: Callable[[str], None],
        deadline_s: float | None,
    ) -> None:
        self._launcher, self._program, self._say = launcher, program, say
        self._began_s = began_s = time.monotonic()
        self._deadline = Deadline(began_s, began_s + deadline_s) if deadline_s else None
        self._process: subprocess.Popen[bytes] | None = None
        self._asked_to_stop_at = inf
        self._killed = False

    @property
    def _stopping(self) -> bool:
        return self._asked_to_stop_at < inf

    def run(self, ranks: int, restarts: int, named: Hosts) -> int:
        # A scheduler has just checked its nodes, but one that the user names may be down.
        # Until a loss, the launcher is left to read the scheduler's nodes itself.
        left = self._hosts_left(named) if restarts else named
        if named and not left and not self._stopping:
            raise Refused(
                f"{self._launcher.path.name} could start nothing on any of --hosts.\n"
                "Run without --restarts to see its error."
            )
        allocation = slurm.allocation() if restarts else {}
        hosts, restart = named or allocation, 0
        while True:
            count = ranks_left(ranks, hosts, left) if left else ranks
            with batch_node_watched(node for node in left or hosts if node in allocation):
                code, outcome = self._run_one(count, left, is_watched=bool(restarts or named))
            if not restarts or self._stopping or not lost_a_rank(code, outcome):
                return code
            if restart == restarts:
                self._say(
                    f"The job lost a rank (exit {code}), and --restarts {restarts} is used up. "
                    "The last commit stands.\nRun the same line again to go on."
                )
                return code
            ready_s = time.monotonic() + (ANSWER_S if len(hosts) > 1 else 0)
            if self._deadline and self._deadline.is_near(ready_s, commit_took_s=0):
                self._say(
                    f"The job lost a rank (exit {code}), and the deadline is too near to start "
                    "again. The last commit stands.\nRun the same line again to go on."
                )
                return Exit.STOPPED
            restart += 1
            self._say(
                f"The job lost a rank (exit {code}). Starting again, {restart} of {restarts}."
            )
            left = self._hosts_left(hosts)
            if hosts and not left:
                return code

    def _hosts_left(self, hosts: Hosts) -> Hosts:
        """All are asked each time, so a host that has come back is used again."""
        if len(hosts) < 2:
            return hosts
        left = hosts_that_answer(self._launcher, hosts)
        if (lost := [host for host in hosts if host not in left]) and not self._stopping:
            self._say(f"No answer from {', '.join(lost)}. Hosts left: {len(left)} of {len(hosts)}.")
        return left

    def _run_one(self, ranks: int, hosts: Hosts, is_watched: bool) -> tuple[int, str]:
        """One job's exit code, and the outcome that its ranks reported."""
        if self._stopping:
            return Exit.STOPPED, ""
        launcher = self._launcher
        with _outcome_file() if is_watched else nullcontext() as path:
            passed = {OUTCOME_VARIABLE: str(path)} if path else {}
            passed[SINCE_LAUNCH_VARIABLE] = f"{time.monotonic() - self._began_s:.3f}"
            process = self._start(launcher.command(ranks, self._program, hosts, [*passed]), passed)
            outcome = ""
            while not _has_exited(process, _OUTCOME_POLL_S if path else None):
                if outcome == "silent":
                    end_launcher(launcher, process)
                    return Exit.STOPPED, outcome
                outcome = _read(path)
            outcome = _read(path)
        code = process.returncode
        if code < 0:
            code = 128 - code
            launcher.clean_up(process.pid)
        # Ranks that were still starting up died of the signal. That, too, is a stop.
        is_stop = self._killed or (self._stopping and code not in Exit)
        is_false_success = code == Exit.FINISHED and lost_a_rank(code, outcome)
        return Exit.STOPPED if is_stop or is_false_success else code, outcome

    def _start(self, command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
        parent_pid = os.getpid()

        def prepare() -> None:
            die_with_parent(parent_pid, self._launcher.kill_signal)
            # LSF sends it to every process of a job, and Hydra would die of it.
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)

        # In its own session, the launcher gets no Ctrl-C that has not gone through `stop`.
        process = self._process = subprocess.Popen(
            command,
            env=self._launcher.environment() | variables,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=prepare,
        )
        if self._stopping:
            process.send_signal(signal.SIGUSR1)
        return process

    def stop(self, received: int, _frame: object) -> None:
        """Ask the ranks to commit and exit. A second Ctrl-C does not wait for them."""
        if not self._stopping:
            self._asked_to_stop_at = time.monotonic()
            # Only SIGUSR1 is passed on by every launcher with no SIGKILL behind it.
            self._signal(signal.SIGUSR1)
            if received == signal.SIGINT:
                self._say("Stopping after one more commit. Press Ctrl-C again to stop at once.")
        # One key press can come twice: from the terminal, and from a wrapper that passes it on.
        elif received == signal.SIGINT and time.monotonic() > self._asked_to_stop_at + 1:
            if not self._killed:
                self._signal(self._launcher.kill_signal)
            self._killed = True

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)


def _has_exited(process: subprocess.Popen[bytes], within_s: float | None) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(within_s)
    return process.returncode is not None


def _read(outcome: Path | None) -> str:
    with suppress(OSError):
        return outcome.read_text().strip() if outcome else ""
    return ""


@contextmanager
def _outcome_file() -> Iterator[Path]:
    """An empty file for `report_outcome`, which goes away even if this process is killed."""
    # Ranks on other hosts are likelier to share the working directory than /tmp.
    folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
    path = folder / f".smpdc-outcome-{os.urandom(8).hex()}"
    with closing(Watchdog(path, every_s=inf)) as watchdog:
        watchdog.adopt(path)
        try:
            path.touch(exist_ok=False)
        except OSError as error:
            raise Refused(
                f"`launch` needs a small file in {folder}: {error.strerror}.\n"
                "Launch from a folder that can be written to."
            ) from error
        yield path
