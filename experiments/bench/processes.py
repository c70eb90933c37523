"""Runs one command to its end, and leaves none of its processes behind."""

import functools
import os
import select
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from experiments.reports import ROOT

TIMEOUT_S = 180
GRACE_S = 3
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without this, Ray finds its own address by routing to an outside one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class SampleFailed(Exception):
    """A contender gave no figure that can be used."""


class Exited(SampleFailed):
    """The command ended by itself, and not with 0."""


def execute(command: Sequence[object], folder: Path) -> str:
    """Return what the command printed, which is also kept in `folder`."""
    log = folder / "output.txt"
    environment = {
        name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
    }
    with log.open("wb") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=environment | NO_TELEMETRY | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        # `wait` with a timeout polls, which adds up to 50 ms to a job that is timed from outside.
        with os.fdopen(os.pidfd_open(process.pid), "rb", buffering=0) as ending:
            select.select([ending], [], [], TIMEOUT_S)
        code = process.poll()
    finally:
        _end_group(process)
    text = log.read_text(errors="replace")
    if code is None:
        raise SampleFailed(f"no end after {TIMEOUT_S} s\n{text[-2000:]}")
    if code != 0:
        raise Exited(f"exit {code}\n{text[-2000:]}")
    return text


def _end_group(process: subprocess.Popen[bytes]) -> None:
    # SIGTERM comes first because a launcher passes it on to ranks outside its process group.
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_S)


def isolated(command: Sequence[object]) -> list[object]:
    """The command with loopback as its only network. Its daemons end with its PID namespace."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    namespaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
    return ["unshare", *user, *namespaces, "sh", "-c", 'ip link set lo up && "$@"', "sh", *command]


@functools.cache
def can_isolate() -> bool:
    try:
        probe = subprocess.run([str(word) for word in isolated(["true"])], capture_output=True)
    except FileNotFoundError:
        return False
    return probe.returncode == 0


@functools.cache
def installed_version(package: str, python: str) -> str | None:
    """The version of GNU `parallel`, or of a distribution. Nothing of the latter is imported."""
    ask = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
    command = ["parallel", "--version"] if package == "parallel" else [python, "-c", ask, package]
    try:
        answer = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        return None
    return answer.stdout.partition("\n")[0] if answer.returncode == 0 else None
