"""`smp.Pool`: a `concurrent.futures.Executor` whose calls are tasks."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from types import TracebackType
from typing import TYPE_CHECKING, Any, Never, NoReturn, cast, overload

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.tasks import checked_limits
from smpdc_mpi.pool.dispatcher import Limits
from smpdc_mpi.pool.encoding import Keywords
from smpdc_mpi.pool.futures import CallFuture
from smpdc_mpi.pool.mapping import Mapping
from smpdc_mpi.pool.session import Function, Session

if TYPE_CHECKING:
    from smpdc_mpi.runtime.script.context import ScriptContext

_INSTEAD = dict.fromkeys(
    ("initializer", "initargs"),
    "Call the initializer yourself in `main`, before the pool: calls see the globals that it sets. "
    "What each process needs for itself, such as a connection, belongs in a function with "
    "@functools.cache that the calls use.",
) | dict.fromkeys(
    ("mp_context", "max_tasks_per_child", "thread_name_prefix"),
    "Leave it out, since the job starts the processes.",
)


def script_context() -> ScriptContext:
    context = current.context
    if not context.live:
        raise RuntimeError(
            "A pool works only inside `def main():`, in a running job. Start the program with "
            "`smpdc run FILE -- ARGS` instead of `python FILE ARGS`, or test it with "
            "smp.simulate()."
        )
    if not context.can_wait or current.forked:
        raise RuntimeError(
            "Only a script's `main` can use a pool. In `start`, a handler or a task, use "
            "smp.submit(fn, ..., then=target). In a pool's call, do the work in a plain loop."
        )
    return cast("ScriptContext", context)


class Pool(Executor):
    """A `concurrent.futures.Executor` that runs calls on all ranks, and commits their results.

    A call that fails is tried `retries` more times, and each try may take `timeout` seconds;
    joblib's `parallel_config` takes the same two. `max_workers` is there for scripts that give it,
    and has no effect: each rank is a worker. Other executors' keywords, such as `initializer`, are
    refused with advice. The standard library's `wait` and `as_completed` work. A future's callback
    may submit, but not wait. A failed call's exception has the remote traceback as its cause, and
    the call is never parked.

    A call sees what `main` had set when it was submitted: the globals that it uses, the working
    directory, the environment, `sys.path`, the locale, the decimal context, NumPy's error handling,
    and numbers or text assigned in a library, as in `mpmath.mp.dps = 50`. Set logging and all else
    up at the top level. A call fails if it uses a global that comes out differently in each
    process, such as a time. An argument of 64 kB or more that many calls share is written once, and
    loaded once in each process. A writable memory map is refused: pass its path.

    After `--accept-changes`, a stored result is reused unless one of these has changed:

    - The code that its function and arguments can reach in the program's own modules. Comments,
      docstrings and line numbers do not count. `getattr`, `globals()` and `eval` reach all that
      they could find. A plug-in that is loaded by its path counts only if it is an `smp.input`.
    - The values of the globals, class attributes, defaults and closures that this code names, and
      the settings above. Of the environment, only the variables that the program names count.
    - Top-level statements that may set a library up. They count for every call.
    - What it has read of `smp.args()`, and the inputs that it or `main` has declared. A function
      with a cache depends on all that its process has read.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        retries: int = 0,
        timeout: float | None = None,
        **refused: Never,
    ) -> None:
        if refused:
            name = next(iter(refused))
            way = _INSTEAD.get(name, "It takes `max_workers`, `retries` and `timeout`.")
            raise TypeError(f"smp.Pool takes no `{name}`. {way}")
        self._limits = Limits(*checked_limits(retries, timeout))
        self._session: Session = script_context().pool_session()
        self._is_shut_down = False
        self._futures: dict[Future[Any], None] = {}
        self._maps: dict[Mapping, None] = {}

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pool stays in `main`")

    def submit[**P, R](self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Start `fn(*args, **kwargs)`, with arguments and globals as now, and return a future."""
        return self._submit_all([(fn, Keywords(args, kwargs) if kwargs else args)])[0]

    def _submit_all(self, calls: Sequence[tuple[Any, Any]]) -> list[Future[Any]]:
        """Submit pairs of function and arguments. What they share is digested once."""
        session, futures = self._open(), list[Future[Any]]()
        digester = session.program.variables.digester()
        for fn, arguments in calls:
            with session.lock:
                function = Function(session, fn, self._limits, digester)
                batches = function.encode([arguments], digester)
                future = CallFuture[Any](session, function.label, self._futures)
                self._futures[future] = None
                future.key = session.start(batches, future, 0).tobytes()
            futures.append(future)
        return futures

    @overload  # type: ignore[override]
    def map[A, R](
        self,
        fn: Callable[[A], R],
        first: Iterable[A],
        /,
        *,
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[R]: ...

    @overload
    def map[R](
        self,
        fn: Callable[..., R],
        first: Iterable[Any],
        second: Iterable[Any],
        /,
        *more: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[R]: ...

    def map[R](
        self,
        fn: Callable[..., R],
        /,
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[R]:
        """Return an iterator over the results of `fn` for each item, in order.

        It cuts its own chunks by measured time, and ignores `chunksize` and `buffersize`. It reads
        at most about 80,000 items or 512 MB ahead, so the input may be endless, and must not change
        an item that it has given.
        """
        session = self._open()
        due_s = None if timeout is None else session.context.now_s() + timeout
        with session.lock:
            function = Function(session, fn, self._limits, session.program.variables.digester())
        mapping = Mapping(session, function, iterables)
        self._maps[mapping] = None
        return self._results(mapping, due_s)

    def _results(self, mapping: Mapping, due_s: float | None) -> Iterator[Any]:
        try:
            for portion in mapping.results(due_s):
                yield from portion
        finally:
            mapping.cancel()
            self._maps.pop(mapping, None)

    def as_completed[R](self, futures: Iterable[Future[R]]) -> Iterator[Future[R]]:
        """Yield the futures as they finish, in an order that a resumed job repeats."""
        session, pending = self._session, dict[bytes, Future[R]]()
        finished = deque[bytes]()
        for future in futures:
            if not isinstance(future, CallFuture):
                raise TypeError("pool.as_completed takes only the futures of an smp.Pool.")
            pending[future.key] = future
        for key, future in pending.items():
            future.add_done_callback(lambda _, key=key: finished.append(key))  # type: ignore[misc]

        def next_finished() -> bytes:
            while session.wait(lambda: finished) and (key := finished.popleft()) not in pending:
                pass
            return key

        while pending:
            # After an accepted change, the record may name calls that are no longer made.
            if chosen := pending.pop(session.context.decide(next_finished), None):
                session.wait(chosen.done)
                yield chosen

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and by default wait for those that were submitted."""
        self._is_shut_down = True
        if cancel_futures:
            for future in list(self._futures):
                future.cancel()
            for mapping in self._maps:
                mapping.cancel()
        if wait:
            self._finish()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None or issubclass(kind, Exception):
            for mapping in self._maps if kind else ():
                mapping.cancel()
            self.shutdown()

    def _open(self) -> Session:
        if self._is_shut_down:
            raise RuntimeError("This pool has been shut down. Use it inside its `with` block.")
        self._session.at_return[self._finish] = None
        return self._session

    def _finish(self) -> None:
        """A `map` of an iterator that is being consumed may be endless, and is not read on."""
        for mapping in list(self._maps):
            mapping.finish(reads_on=mapping.is_finite or not mapping.is_started)
        self._session.wait(lambda: not self._futures)
        self._session.at_return.pop(self._finish, None)
