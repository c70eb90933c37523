"""One life of the task process, as its rank sees it: pipes, output and death."""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO

from smpdc_mpi.host.launcher import child_environment
from smpdc_mpi.host.task_child import HEAD
from smpdc_mpi.host.witnessed import Witness

_PIPE_BYTES = 1 << 18
_LONGEST_LINE_BYTES = 1 << 20


class TaskProcess:
    def __init__(self, witness: Witness, rope: int, cwd: str) -> None:
        self._witness = witness
        their_orders, self._orders = os.pipe()
        self._outcomes, their_outcomes = os.pipe()
        self._tokens, self._new_tokens = os.pipe()
        os.set_blocking(self._outcomes, False)
        os.set_blocking(self._tokens, False)
        self._fits_bytes = 1 << 12
        with suppress(OSError, AttributeError):
            fcntl.fcntl(their_outcomes, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._fits_bytes = fcntl.fcntl(self._orders, fcntl.F_SETPIPE_SZ, _PIPE_BYTES) // 2
        self._last_words = tempfile.TemporaryFile()  # noqa: SIM115
        shared = [self._last_words.fileno(), their_orders, self._tokens, their_outcomes, rope]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "smpdc_mpi.host.task_child", str(os.getpid())]
            + [str(descriptor) for descriptor in shared],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=shared,
            cwd=cwd,
            env=child_environment(),
            start_new_session=True,
        )
        witness.guard(self._process.pid)
        os.close(their_orders)
        os.close(their_outcomes)
        self._unread = bytearray()
        self._writer: threading.Thread | None = None
        self._relays = [
            threading.Thread(target=_relay_lines, args=pair, daemon=True)
            for pair in ((self._process.stdout, 1), (self._process.stderr, 2))
        ]
        for relay in self._relays:
            relay.start()

    def order(self, frames: list[tuple[int, bytes]], tokens: int) -> None:
        """The process has read all earlier orders. Large ones must not make the rank wait."""
        if tokens:
            os.write(self._new_tokens, bytes(tokens))
        pieces = [piece for kind, data in frames for piece in (HEAD.pack(kind, len(data)), data)]
        if sum(map(len, pieces)) <= self._fits_bytes:
            self._write([b"".join(pieces)])
        else:
            self._writer = threading.Thread(target=self._write, args=[pieces], daemon=True)
            self._writer.start()

    def _write(self, pieces: list[bytes]) -> None:
        with suppress(BrokenPipeError):  # `exit_code` will tell.
            for piece in pieces:
                left = memoryview(piece)
                while left:
                    left = left[os.write(self._orders, left) :]

    def take_tokens(self) -> int:
        try:
            return len(os.read(self._tokens, _PIPE_BYTES))
        except BlockingIOError:
            return 0

    def frames(self) -> list[tuple[int, bytes]]:
        unread, frames, start = self._unread, [], 0
        try:
            while data := os.read(self._outcomes, 1 << 16):
                unread += data
        except BlockingIOError:
            pass
        while len(unread) - start >= HEAD.size:
            kind, size_bytes = HEAD.unpack_from(unread, start)
            end = start + HEAD.size + size_bytes
            if end > len(unread):
                break
            frames.append((kind, bytes(unread[start + HEAD.size : end])))
            start = end
        del unread[:start]
        return frames

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def end(self) -> str:
        """Kill it with all that it has started. Returns where it was, if it crashed."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._witness.release(self._process.pid)
        for thread in (self._writer, *self._relays):
            if thread:
                thread.join(timeout=0.5)
        for descriptor in (self._orders, self._outcomes, self._tokens, self._new_tokens):
            os.close(descriptor)
        with self._last_words as file:
            file.seek(0)
            return file.read().decode(errors="replace").partition("\nExtension modules")[0].strip()


def _relay_lines(source: IO[bytes], descriptor: int) -> None:
    """Whole lines only, so that the output of several ranks' tasks does not interleave."""
    pending = b""
    with source, open(descriptor, "wb", closefd=False) as sink, suppress(OSError):
        while data := os.read(source.fileno(), 1 << 16):
            pending += data
            end = len(pending) if len(pending) > _LONGEST_LINE_BYTES else pending.rfind(b"\n") + 1
            sink.write(pending[:end])
            sink.flush()
            pending = pending[end:]
        if pending:
            sink.write(pending + b"\n")
