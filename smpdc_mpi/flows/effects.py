"""`smp.effect` and `smp.publish`: work that changes the outside world, after its commit.

Each key is a built-in flow. It starts the effect once, remembers the request's digest and its
result, and answers whoever asks for the same again.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.chance import new_identity
from smpdc_mpi.flows.context import here
from smpdc_mpi.flows.flow import Flow
from smpdc_mpi.flows.guards import when
from smpdc_mpi.flows.keys import address_of, plain_key
from smpdc_mpi.flows.resource import Ticket
from smpdc_mpi.flows.targets import AnyTarget, Target, deliver, freeze_arguments, only_sends, unwrap
from smpdc_mpi.flows.tasks import (
    Failure,
    checked_limits,
    frozen_plan,
    thawed_arguments,
    thawed_plan,
)
from smpdc_mpi.flows.values import Reading


def effect[*Ts, R](
    fn: Callable[[Ticket, *Ts], R],
    *args: *Ts,
    key: int | str | bytes | tuple[Any, ...],
    then: Target[R] | None = None,
    failed: Target[Failure] | None = None,
    retries: int = 0,
    timeout: float | None = None,
) -> None:
    """Call `fn(ticket, *args)` after the commit that records it, at least once."""
    if plain_key(key) is None:
        raise TypeError("An effect needs a `key` that names it, such as ('invoice', 17).")
    plan, _ = frozen_plan(fn, len(args) + 1, then, failed)
    arguments = freeze_arguments(fn, (None, *args))
    calls_back = any(target and not only_sends(target) for target in (then, failed))
    identity = new_identity() if calls_back else b""
    Effect.at(key).request(plan, arguments, identity, *checked_limits(retries, timeout))


def publish(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Make a file appear whole, after the commit. Text is written as UTF-8."""
    content = data.encode() if isinstance(data, str) else bytes(memoryview(data))
    Publication.at(os.fspath(path)).write(content)


class Effect(Flow):
    digest: bytes = b""
    askers: list[tuple[Any, Any, bytes]] = []
    finished: bool = False
    result: Any = None

    def request(
        self, plan: bytes, arguments: bytes, identity: bytes, retries: int, timeout: float | None
    ) -> None:
        fn, then, failed = thawed_plan(plan)
        digest = _digest(fn, arguments)
        if not self.digest:
            self.digest = digest
            me = Effect.at(self.key)
            own, _ = frozen_plan(
                fn, len(thawed_arguments(arguments)), me.done, me.fail if failed else None
            )
            _start(self.key, own, arguments, timeout, retries, digest)
        if digest != self.digest:
            # Raised apart from this flow, which must live on to finish the first request.
            deliver(_refuse_reuse, (self.key, unwrap(fn)[0].__qualname__), identity)
        elif not self.finished:
            self.askers.append((then, failed, identity))
        elif then:
            deliver(then, self.result, identity)

    def done(self, result: Any) -> None:
        self.finished, self.result = True, result
        for then, _, identity in self.askers:
            if then:
                deliver(then, result, identity)
        self.askers = []

    def fail(self, failure: Failure) -> None:
        for _, failed, identity in self.askers:
            deliver(failed or _raise_failure, failure, identity)
        self.close()


class Publication(Flow[str]):
    """Writes the versions of one path one after the other, and is gone in between."""

    busy: bool = False

    @when(lambda self, data: not self.busy)
    def write(self, data: bytes) -> None:
        self.busy = True
        plan, _ = frozen_plan(_write_whole, 3, Publication.at(self.key).done, None)
        arguments = values.encode((None, self.key, data))
        key = ("smp.publish", self.key, self._generation)  # type: ignore[attr-defined]
        _start(key, plan, arguments, None, 2, hashlib.sha256(arguments).digest())

    def done(self, _: None) -> None:
        self.close()


def _start(
    key: Any, plan: bytes, arguments: bytes, timeout: float | None, retries: int, digest: bytes
) -> None:
    argument = (plan, arguments, timeout, retries, digest)
    here.scene.post(rows.EFFECT, address_of(key), argument, len(arguments))


def _digest(fn: AnyTarget, arguments: bytes) -> bytes:
    # Encoded bytes will not do: equal sets and dicts can list their members in another order.
    request = [values.decode(each, Reading.PLAIN) for each in (values.encode(fn), arguments)]
    return hashlib.sha256(json.dumps(values.to_json(request), sort_keys=True).encode()).digest()


def _refuse_reuse(request: tuple[Any, str]) -> None:
    key, name = request
    raise ValueError(
        f"The effect key {key!r} was used before, with another function or other arguments "
        f"than this call of {name}, which was not run. Give each effect a key of its own."
    )


def _raise_failure(failure: Failure) -> None:
    raise RuntimeError(f"An effect failed ({failure.cause}):\n{failure.traceback}")


def _write_whole(ticket: Ticket, path: str, data: bytes) -> None:
    final = Path(path)
    # A folder for each file, so that what a killed try left behind is found without a search.
    staging = final.with_name(f".{hashlib.sha256(os.fsencode(final.name)).hexdigest()[:16]}.smpdc")
    staging.mkdir(parents=True, exist_ok=True)
    draft = staging / f"{ticket.run}.{ticket.token}"
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(final)
    for stale in staging.iterdir():
        run, _, token = stale.name.partition(".")
        if run != ticket.run or int(token) < ticket.token:
            stale.unlink(missing_ok=True)
    with suppress(OSError):  # A newer job may be using the folder.
        staging.rmdir()
    folder = os.open(final.parent, os.O_RDONLY)
    with suppress(OSError):  # Some filesystems refuse to sync a folder.
        os.fsync(folder)
    os.close(folder)
