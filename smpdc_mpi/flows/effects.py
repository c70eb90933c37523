"""`smp.effect` and `smp.publish`: work that changes the outside world, after its commit.

Each key is a built-in flow. It starts the effect once, remembers the request's digest and its
result, and answers whoever asks for the same again.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.flow import Flow
from smpdc_mpi.flows.guards import when
from smpdc_mpi.flows.identity import new_identity
from smpdc_mpi.flows.keys import address_of, plain_key
from smpdc_mpi.flows.publishing import write_whole
from smpdc_mpi.flows.sqlite_fencing import Ticket
from smpdc_mpi.flows.targets import Target, deliver, encode_arguments, only_sends, unwrap
from smpdc_mpi.flows.tasks import Failure, checked_limits, decoded_plan, encoded_plan, storable
from smpdc_mpi.flows.values import pack_rows, unpack_rows
from smpdc_mpi.flows.values.digest import digest

_PUBLISHING_RETRIES = 2
# The state is copied for each request, so further requests wait in the mailbox instead.
_ASKERS_BYTES = 4096


def effect[*Ts, R](
    fn: Callable[[Ticket, *Ts], R],
    *args: *Ts,
    key: int | str | bytes | tuple[Any, ...],
    then: Target[R] | None = None,
    failed: Target[Failure] | None = None,
    retries: int = 0,
    timeout: float | None = None,
) -> None:
    """Run `fn(ticket, *args)` as a task, at least once, after the commit that records this request.

    `key` names the effect. The other parameters are those of `smp.submit`, and the result must be a
    value even without `then`. Two requests have the same arguments if their types and content are
    equal, whatever the order in a set or dict; pickled ones are compared by their bytes. The first
    request's `retries`, `timeout` and `failed` decide what a failure does. Once `failed` has been
    called, the key is free again. Of more than a few dozen requests that wait for one key, the
    later ones count as made after that.

    A finished effect leaves a receipt in the run directory until the next commit. A later job that
    finds one takes its outcome and does not run the effect again, even if the job that wrote it had
    been replaced by then. A receipt counts only if its checksum fits the run, key, function and
    arguments, which guards against torn and misplaced files, not against forgery. Receipts are not
    synced, so they make repeats rare, but the resource must still recognise them.
    """
    if plain_key(key) is None:
        raise TypeError("An effect needs a `key` that names it, such as ('invoice', 17).")
    plan, _ = encoded_plan(fn, len(args) + 1, then, failed)
    arguments = encode_arguments(fn, (None, *args))
    calls_back = any(target and not only_sends(target) for target in (then, failed))
    identity = new_identity() if calls_back else b""
    Effect.at(key).request(arguments, plan, identity, *checked_limits(retries, timeout))


def publish(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Write bytes or text to a file after the commit, so that readers never see a part of it.

    Text is written as UTF-8. Missing folders are made, and a relative path starts at the job's
    working directory. One sender's versions of a path take effect in order, and a version that is
    overtaken while it waits is skipped. A job that was replaced cannot put an old version back.
    Unlike an effect, it leaves nothing in the run's state. A kill can leave a hidden `.*.smpdc`
    folder beside the file, which the next job removes.
    """
    final = Path(path)
    if final.name in ("", "..") or "\0" in str(final):
        raise ValueError(f"smp.publish needs the path of a file, not {os.fspath(path)!r}.")
    if isinstance(data, str):
        data = data.encode()
    elif type(data) is not bytes:
        try:
            data = bytes(memoryview(data))
        except TypeError:
            raise TypeError(
                f"smp.publish writes bytes or text, not {type(data).__name__}. "
                "Convert it first, for example with json.dumps."
            ) from None
    Publication.at(str(final)).write(data)


class Effect(Flow):
    """The built-in flow of one effect key, which runs the effect once and keeps its result."""

    digest: bytes = b""
    askers: bytes = b""
    """Plan, identity, retries and timeout of each waiting request, packed to be quick to store."""
    result: Any = None

    @when(lambda self, *_: len(self.askers) < _ASKERS_BYTES)
    def request(
        self, arguments: bytes, plan: bytes, identity: bytes, retries: int, timeout: float | None
    ) -> None:
        fn, then, failed, _ = decoded_plan(plan)
        asked = sha256(digest(values.encode(fn)) + digest(arguments)).digest()
        if not self.digest:
            self.digest, self.askers = asked, pack_rows([])
            me = Effect.at(self.key)
            own = values.encode((fn, me.done, me.fail if failed else None))
            _start(self.key, own, arguments, timeout, retries, asked)
        if asked != self.digest:
            # Raised apart from this flow, which must live on to finish the first request.
            deliver(_refuse_reuse, (self.key, unwrap(fn)[0].__qualname__), identity)
        elif self.askers:
            askers, asker = unpack_rows(self.askers), [plan, identity, retries, timeout]
            if then or failed or asker not in askers:
                self.askers = pack_rows([*askers, asker])
        elif then:
            deliver(then, self.result, identity)

    def done(self, result: Any) -> None:
        for plan, identity, *_ in unpack_rows(self.askers):
            if then := decoded_plan(plan).then:
                deliver(then, result, identity)
        self.askers, self.result = b"", result

    def fail(self, failure: Failure) -> None:
        """Free the key. A request without `failed` gets tries of its own, and is then parked."""
        args = None, *failure.args
        for asker in unpack_rows(self.askers):
            fn, _, failed, _ = decoded_plan(asker[0])
            if failed:
                deliver(failed, replace(failure, args=storable(fn, args)[1:]), asker[1])
            else:
                Effect.at(self.key).request(encode_arguments(fn, args), *asker)
        self.close()


class Publication(Flow[str]):
    """The built-in flow that writes one path, a version at a time, and closes in between."""

    started: int = 0
    waiting: bytes | None = None
    """The newest version that came during a write. Those before it would only be overwritten."""

    def write(self, data: bytes) -> None:
        if self.started:
            self.waiting = data
        else:
            self._begin(data)

    def done(self, _: None) -> None:
        if self.waiting is None:
            self.close()
        else:
            self._begin(self.waiting)
            self.waiting = None

    def _begin(self, data: bytes) -> None:
        self.started += 1
        plan = values.encode((write_whole, Publication.at(self.key).done, None))
        # No other version ever has this key, so the data needs no digest.
        key = ("smp.publish", self.key, self._generation, self.started)  # type: ignore[attr-defined]
        _start(key, plan, values.encode((None, self.key, data)), None, _PUBLISHING_RETRIES, b"")


def _start(
    key: Any, plan: bytes, arguments: bytes, timeout: float | None, retries: int, asked: bytes
) -> None:
    argument = (plan, arguments, timeout, retries, asked)
    current.context.post(rows.EFFECT, address_of(key), argument, len(plan) + len(arguments))


def _refuse_reuse(request: tuple[Any, str]) -> None:
    key, name = request
    raise ValueError(
        f"The effect key {key!r} was used before, with another function or other arguments "
        f"than this call of {name}, which was not run. Give each effect a key of its own, "
        "and start over with --fresh."
    )
