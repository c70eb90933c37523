"""What all pools of one run of `main` share: identities, stored results, and the queue."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from smpdc_mpi.pool.digests import Definition, Digester
from smpdc_mpi.pool.dispatcher import Calls, Dispatcher, Limits, Plan, Receiver
from smpdc_mpi.pool.encoding import Arguments, Encoder, label_of
from smpdc_mpi.pool.frames import ALL_ARGUMENTS, KEY_BYTES, FirstCall
from smpdc_mpi.pool.input_contents import InputContents
from smpdc_mpi.pool.job_news import NewsWriter
from smpdc_mpi.pool.reach import Program, Reach
from smpdc_mpi.pool.repeatability import RepeatCheck, circumstances, describe
from smpdc_mpi.pool.stored import StoredResults
from smpdc_mpi.pool.tables import Occurrences, Words
from smpdc_mpi.store import call_files
from smpdc_mpi.store.disk import discard
from smpdc_mpi.store.ledger import Ledger

if TYPE_CHECKING:
    from smpdc_mpi.runtime.script.context import ScriptContext

# Odd, so that each count gives another identity.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_LINE_S, _LINES_APART_S = 2.0, 60.0


class Batch(NamedTuple):
    """Encoded calls that have no identities yet."""

    plan: Plan
    arguments: Arguments


class Function:
    """A function, and the variables that it reaches, as they were when it was given to a pool."""

    def __init__(self, session: "Session", function: Any, limits: Limits, digester: Digester):
        self.label = label_of(function)
        self._session, self._function, self._limits = session, function, limits
        self._stashed, self._definitions = session.encoder.function(function, digester)
        self._plans: dict[frozenset[Definition], tuple[Plan, Reach]] = {}

    def encode(self, calls: Sequence[Any], digester: Digester) -> list[Batch]:
        session = self._session
        encoded = session.encoder.arguments(calls, self.label, digester)
        if session.first_parts is None:
            reach = self._plan(encoded[0].definitions)[1]
            parts = describe(session.program.variables, self._function, calls[0], reach)
            session.first_parts = self.label, parts
        return [Batch(self._plan(each.definitions)[0], each) for each in encoded]

    def _plan(self, of_arguments: frozenset[Definition]) -> tuple[Plan, Reach]:
        if of_arguments not in self._plans:
            session, settings = self._session, None
            reach = session.program.reach(self._definitions | of_arguments)
            if reach.changed:
                settings = session.encoder.settings(reach.version, reach.changed, reach.memoized)
            kept: set[str] = set()
            if reach.keeps_state:
                kept = {ALL_ARGUMENTS} if reach.attributes is None else set(reach.attributes)
            names = tuple(sorted(kept & session.news.arguments.keys()))
            own = reach.version, reach.keeps_state, names, self._limits, self.label
            process = reach.process_settings, reach.imported
            self._plans[of_arguments] = Plan(self._stashed, settings, *own, *process), reach
        return self._plans[of_arguments]


class Session:
    """Gives calls their identities, answers those that are stored, and has the others run."""

    def __init__(self, context: "ScriptContext", program: Program) -> None:
        self.context, self.program = context, program
        self.lock = RLock()
        """Held while calls are encoded and started, which a future's callback may do too."""
        call_files.sweep(context.disk, context.incarnation, is_finished=False)
        self.encoder = Encoder(program.variables, context.disk, context.incarnation)
        contents = InputContents(context.home, context.stored_inputs().records)
        self.news = NewsWriter(context, contents)
        self.stored = StoredResults(
            context.stored_results(),
            context.stored_result,
            self.news.arguments,
            contents.is_unchanged,
        )
        self.first_parts: tuple[str, list[tuple[str, bytes, str]]] | None = None
        self.at_return: dict[Callable[[], None], None] = {}
        """Waits for the work of the pools that have not been shut down."""
        self._dispatcher = Dispatcher(context, self.news)
        self._dispatcher.on_checkpointed = self._drop_checkpoints
        self._dispatcher.on_reply = self._log_progress
        self._began_s = context.now_s()
        self._next_line_s = self._began_s + _FIRST_LINE_S
        self._repeat_check = RepeatCheck(context)
        self._occurrences, self._checkpoints = Occurrences(), context.checkpoints
        self._spent_checkpoints = deque[tuple[int, list[bytes]]]()
        self._reused = self._asked = 0
        context.at_end(self._end)

    def start(self, batches: list[Batch], receiver: Receiver, position: int) -> Words:
        """The receiver gets the outcomes of these calls, from `position` on. Gives their keys."""
        self.news.look_for_inputs()
        identities = self._identities(batches)
        keys = identities ^ _spread([each.plan.version for each in batches], batches)
        if not self._asked:
            self._compare_first_call(keys[0].tobytes())
        self._asked += len(keys)
        ranges, data = deque(self.stored.find(keys)), identities.tobytes()
        for start, _, stored in ranges:
            if stored:
                self._reused += stored.length
                receiver.take(position + start, stored)
        missing = deque((start, end) for start, end, stored in ranges if not stored)
        calls, offset = [], 0
        for plan, (_, encoded, _, stashed, _) in batches:
            plan = plan._replace(inputs_of_main=self.news.inputs_digest)
            limit = offset + len(encoded)
            while missing and missing[0][0] < limit:
                start, end = missing.popleft()
                if end > limit:
                    missing.appendleft((limit, end))
                    end = limit
                own = (
                    data[start * KEY_BYTES : end * KEY_BYTES],
                    encoded[start - offset : end - offset],
                )
                calls.append(Calls(plan, receiver, position + start, *own, stashed))
            offset = limit
        if calls:
            self._dispatcher.add(calls)
        return keys

    def _identities(self, batches: list[Batch]) -> Words:
        """A resumed `main` repeats no call from before its checkpoint, so counts begin there."""
        if self._checkpoints != self.context.checkpoints:
            self._occurrences, self._checkpoints = Occurrences(), self.context.checkpoints
        arguments = _words(b"".join(each.arguments.digests for each in batches))
        identities = arguments ^ _spread(
            [it.plan.function.shared.digest for it in batches], batches
        )
        identities[:, 0] += self._occurrences.count(identities[:, 1].copy()) * _STEP
        if self._checkpoints:
            identities[:, 1] += np.full(1, self._checkpoints, np.uint64) * _STEP
        return identities

    def _compare_first_call(self, key: bytes) -> None:
        assert self.first_parts is not None
        first = FirstCall(circumstances(self.context, self.news.inputs), key, *self.first_parts)
        self.news.first_call = first
        self._repeat_check.compare(first, self.stored.first_calls)

    def wait(self, predicate: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Returns whether the predicate has come true in time."""
        if predicate():
            return True
        self._repeat_check.waits(self._reused, self.stored.count)
        if timeout_s is None:
            self.context.block_until(predicate)
            return True
        now_s = self.context.now_s
        due_s = now_s() + timeout_s
        self.context.block_until(lambda: predicate() or now_s() >= due_s)
        return bool(predicate())

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self.context.disk)

    def _drop_checkpoints(self, keys: list[bytes]) -> None:
        """A result is in the second commit after the one that is the newest when it arrives."""
        head, spent = self._ledger.head(), self._spent_checkpoints
        if head and head.incarnation == self.context.incarnation:
            spent.append((head.number + 2, keys))
            while spent[0][0] <= head.number:
                for key in spent.popleft()[1]:
                    discard(self.context.disk, call_files.checkpoint_name(key))

    def _end(self, has_returned: bool) -> None:
        while has_returned and self.at_return:
            self.at_return.popitem()[0]()
        self._repeat_check.waits(self._reused, self.stored.count)
        if self._asked:
            self.context.log(f"Calls: {self._counts()}.")

    def _log_progress(self) -> None:
        """The ranks cannot count the calls, since they get only a few chunks at a time."""
        now_s = self.context.now_s()
        if now_s >= self._next_line_s and (left := self._dispatcher.left):
            self._next_line_s = now_s + min(now_s - self._began_s, _LINES_APART_S)
            self.context.log(f"Calls so far: {self._counts()}, {left:,} waiting.")

    def _counts(self) -> str:
        ran, failed = self._dispatcher.ran, self._dispatcher.failed
        failures = f", {failed:,} failed" if failed else ""
        return f"{self._reused:,} reused, {ran:,} run{failures}"


def _words(data: bytes) -> Words:
    return np.frombuffer(data, "<u8").reshape(-1, 2)


def _spread(digests: list[bytes], batches: list[Batch]) -> Words:
    """The digest of each batch, once for each of its calls."""
    counts = [len(each.arguments.encoded) for each in batches]
    return _words(b"".join(map(bytes.__mul__, digests, counts)))
