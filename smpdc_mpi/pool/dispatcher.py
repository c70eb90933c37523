"""Cuts waiting calls into chunks by measured time, posts them as tasks, and settles the replies."""

import marshal
import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from threading import RLock
from typing import TYPE_CHECKING, NamedTuple, Protocol

from smpdc_mpi.pool import frames
from smpdc_mpi.pool.encoding import Stashed
from smpdc_mpi.pool.frames import KEY_BYTES, Chunk, Crashed, Failed, Results
from smpdc_mpi.pool.job_news import NewsWriter
from smpdc_mpi.pool.stored import Stored, Values
from smpdc_mpi.pool.variables import Address
from smpdc_mpi.pool.worker import chunk_crashed, run_chunk

if TYPE_CHECKING:
    from smpdc_mpi.runtime.script.context import ScriptContext

_CHUNK_S = 0.05
_LIMIT_S = 4 * _CHUNK_S
_CHUNK_CALLS, _CHUNK_BYTES = 8192, 1 << 20
# One runs and one waits, so that a task process does not idle while a reply travels.
_CHUNKS_A_RANK = 2
_TIMED_FUNCTIONS = 1024

type Outcome = Values | Stored | Failed


class Limits(NamedTuple):
    """A pool's `retries` and `timeout`."""

    retries: int
    timeout_s: float | None


class Plan(NamedTuple):
    """What the calls of one chunk have in common."""

    function: Stashed
    settings: Stashed | None
    version: bytes
    keeps_state: bool
    kept_arguments: tuple[str, ...]
    limits: Limits
    label: str
    process_settings: bytes
    imported: dict[Address, bytes]
    inputs_of_main: bytes = b""


class Receiver(Protocol):
    """Whoever waits for some calls: a future, or a `map`."""

    def begin(self) -> bool:
        """A call is about to be posted. Returns False if it is no longer wanted."""

    def take(self, position: int, outcome: Outcome) -> None:
        """Get the outcomes of the calls from this position on."""


@dataclass(slots=True)
class Calls:
    """Consecutive calls of one receiver."""

    plan: Plan
    receiver: Receiver
    position: int
    identities: bytes
    encoded: list[bytes]
    stashed: tuple[Stashed, ...]
    tries: int = 0
    go_singly: bool = False

    def __len__(self) -> int:
        return len(self.encoded)

    def part(self, start: int, end: int) -> "Calls":
        if (start, end) == (0, len(self)):
            return self
        identities = self.identities[start * KEY_BYTES : end * KEY_BYTES]
        own = self.position + start, identities, self.encoded[start:end]
        return Calls(self.plan, self.receiver, *own, self.stashed, self.tries, self.go_singly)


@dataclass
class _Posted:
    """A chunk that has not been answered."""

    rank: int
    parts: list[Calls] = field(default_factory=list)


class Dispatcher:
    """The queue of the calls of all pools. Replies reach it on another thread than calls do."""

    def __init__(self, context: "ScriptContext", news: NewsWriter) -> None:
        self.ran = self.failed = 0
        self.on_checkpointed: Callable[[list[bytes]], None] = lambda _: None
        self.on_reply: Callable[[], None] = lambda: None
        self._context, self._news = context, news
        self._lock = RLock()
        self._queue = deque[Calls]()
        self._queued = 0
        self._posted: dict[bytes, _Posted] = {}
        self._numbers = count()
        # Each rank stands here once for each chunk that it can take. The first has `main` to run.
        self._free = deque([*range(1, context.ranks), 0] * _CHUNKS_A_RANK)
        self._load = [0] * context.ranks
        self._call_s: dict[bytes, float] = {}
        context.on_results = self._take

    @property
    def left(self) -> int:
        """The calls that are queued or posted."""
        with self._lock:
            posted = sum(len(calls) for each in self._posted.values() for calls in each.parts)
            return self._queued + posted

    def add(self, calls: list[Calls]) -> None:
        with self._lock:
            self._queue += calls
            self._queued += sum(map(len, calls))
            self._post_chunks()

    def _post_chunks(self) -> None:
        """What is left is shared evenly, so that the last chunks end together."""
        share = -(-self._queued // self._context.ranks)
        chunks = []
        while self._free and self._queue:
            if parts := self._next_chunk(share):
                rank = min(self._free, key=self._load.__getitem__)
                self._free.remove(rank)
                self._load[rank] += 1
                chunks.append(_Posted(rank, parts))
        # The first rank's come last, as they take the core from this process.
        for chunk in sorted(chunks, key=lambda chunk: chunk.rank == 0):
            self._post(chunk)

    def _next_chunk(self, share: int) -> list[Calls]:
        queue, parts = self._queue, list[Calls]()
        plan, size_bytes = queue[0].plan, 0
        call_s = self._call_s.get(plan.function.shared.digest, _CHUNK_S)
        room = max(1, min(share, _CHUNK_CALLS, int(_CHUNK_S / max(call_s, 1e-9))))
        while queue and room and queue[0].plan == plan and size_bytes < _CHUNK_BYTES:
            if parts and (queue[0].go_singly or parts[0].go_singly):
                break
            calls = queue.popleft()
            if not calls.receiver.begin():
                self._queued -= len(calls)
                continue
            each_bytes = len(calls.encoded[0])
            most = 1 if calls.go_singly else min(room, _CHUNK_BYTES // each_bytes + 1)
            if len(calls) > most:
                queue.appendleft(calls.part(most, len(calls)))
                calls = calls.part(0, most)
            parts.append(calls)
            room -= len(calls)
            self._queued -= len(calls)
            size_bytes += each_bytes * len(calls)
        return parts

    def _post(self, posted: _Posted) -> None:
        plan, parts = posted.parts[0].plan, posted.parts
        token = self._context.incarnation.to_bytes(6) + next(self._numbers).to_bytes(6)
        timeout_s = plan.limits.timeout_s
        chunk = Chunk(
            token,
            self._news.unstored(),
            plan.function.shared,
            plan.settings.shared if plan.settings else None,
            plan.version,
            b"".join(each.identities for each in parts),
            marshal.dumps(list(chain.from_iterable(each.encoded for each in parts)), 2),
            min(_LIMIT_S, timeout_s / 2) if timeout_s else _LIMIT_S,
            self._news.arguments,
            plan.keeps_state,
            list(plan.kept_arguments),
            plan.inputs_of_main,
            plan.process_settings,
            plan.imported,
        )
        self._posted[token] = posted
        args = plan.label, token, frames.encode(chunk)
        self._context.post_call(run_chunk, args, 0, timeout_s, chunk_crashed, posted.rank)

    def _take(self, data: bytes) -> None:
        reply = frames.decode_reply(data)
        with self._lock:
            if (posted := self._posted.pop(reply.token, None)) is None:
                return
            self._free.append(posted.rank)
            self._load[posted.rank] -= 1
            again: list[Calls] = []
            if isinstance(reply, Crashed):
                deliveries = self._crashed(posted.parts, reply.failure, again)
            else:
                deliveries = self._returned(posted.parts, reply, again)
            self._queue.extendleft(reversed(again))
            self._queued += sum(map(len, again))
            self._post_chunks()
            self.on_reply()
        for deliver in deliveries:  # Outside the lock, as a future's callbacks may submit.
            deliver()
        if isinstance(reply, Results) and reply.checkpointed:
            self.on_checkpointed(reply.checkpointed)

    def _crashed(
        self, parts: list[Calls], failure: Failed, again: list[Calls]
    ) -> list[Callable[[], None]]:
        """Only a call that was alone is known to be the cause."""
        if sum(map(len, parts)) == 1:
            return self._failed(parts[0], failure, again)
        for calls in parts:
            calls.go_singly = True
        again += parts
        return []

    def _failed(self, call: Calls, failure: Failed, again: list[Calls]) -> list[Callable[[], None]]:
        if call.tries < call.plan.limits.retries:
            call.tries += 1
            again.append(call)
            return []
        self.failed += 1
        return [partial(call.receiver.take, call.position, failure)]

    def _returned(
        self, parts: list[Calls], results: Results, again: list[Calls]
    ) -> list[Callable[[], None]]:
        values = pickle.loads(results.values)
        self._time(parts[0].plan, results.took_s / len(values))
        self.ran += len(values) - len(results.failures)
        if len(values) > len(results.failures):
            self._news.was_stored(results.news)
        deliveries: list[Callable[[], None]] = []
        failures, offset = deque(sorted(results.failures)), 0
        for calls in parts:
            start, done = 0, max(0, min(len(calls), len(values) - offset))
            while start < done:
                if failures and failures[0] == offset + start:
                    failure = results.failures[failures.popleft()]
                    deliveries += self._failed(calls.part(start, start + 1), failure, again)
                    start += 1
                    continue
                end = min(done, failures[0] - offset) if failures else done
                some = Values(values[offset + start : offset + end], results.has_pickles)
                deliveries.append(partial(calls.receiver.take, calls.position + start, some))
                start = end
            if done < len(calls):
                again.append(calls.part(done, len(calls)))
            offset += len(calls)
        return deliveries

    def _time(self, plan: Plan, call_s: float) -> None:
        """A slower chunk counts at once, and a quicker one only in part."""
        digest = plan.function.shared.digest
        before_s = self._call_s.pop(digest, 0.0)
        self._call_s[digest] = max(call_s, before_s / 2)
        if len(self._call_s) > _TIMED_FUNCTIONS:
            del self._call_s[next(iter(self._call_s))]
