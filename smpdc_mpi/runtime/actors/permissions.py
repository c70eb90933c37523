"""Permissions are a class's rights and budgets. A handler is checked before its work counts.

Only classes that declare a limit, or have lost a right, are checked.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.actions import plan_being_cut
from smpdc_mpi.flows.arguments import decode_call
from smpdc_mpi.flows.effects import Effect, Publication, publish
from smpdc_mpi.flows.limits import LimitExceeded
from smpdc_mpi.flows.questions import then_of
from smpdc_mpi.flows.rows import Row
from smpdc_mpi.flows.state import StateRow
from smpdc_mpi.flows.targets import AnyTarget, decode_target_call, emit, only_sends, unwrap
from smpdc_mpi.flows.tasks import PLAN, decoded_plan
from smpdc_mpi.program.handler_codes import HandlerCodes
from smpdc_mpi.runtime.actors.table import Table

type _Use = tuple[str, str]
"""The keyword that declares a right, and the name of the class or function."""


class Permissions:
    """Checks a handler's time, state size and sends against the limits of its class."""

    def __init__(self, codes: HandlerCodes, now_s: Callable[[], float]) -> None:
        self.now_s = now_s
        self.revoked: set[tuple[str, str]] = set()
        """Pairs of a class and what it may no longer use. No entry is ever removed."""
        self._codes = codes
        self._restricted = {s.name for s in codes.specs.values() if s.limits.checks_handlers}

    def restricts(self, table: Table) -> bool:
        return table.spec.name in self._restricted

    def revoke(self, name: str, right: str) -> None:
        self.revoked.add((name, right))
        self._restricted.add(name)

    def check(
        self, table: Table, sent: Iterable[Row], state: StateRow | None, began_s: float
    ) -> None:
        name, limits = table.spec.name, table.spec.limits
        took_s = self.now_s() - began_s
        if limits.max_handler_s is not None and took_s > limits.max_handler_s:
            raise LimitExceeded(
                f"The handler took {took_s:.3g} s, and {name} declares "
                f"max_handler_s={limits.max_handler_s:g}. Use smp.submit for long work."
            )
        if limits.max_state_bytes is not None and state is not None:
            size_bytes = len(state if isinstance(state, bytes) else values.pack_rows([*state]))
            if size_bytes > limits.max_state_bytes:
                raise LimitExceeded(
                    f"The state would take {size_bytes:,} bytes, and {name} declares "
                    f"max_state_bytes={limits.max_state_bytes}."
                )
        for keyword, used in (use for row in sent for use in self._uses(row)):
            if (name, used) in self.revoked:
                raise LimitExceeded(
                    f"The right of {name} to use {used} has been revoked for this run."
                )
            allowed = getattr(limits, keyword)
            if allowed is not None and used not in allowed and used != name:
                raise LimitExceeded(
                    f"{name} may not use {used}. To allow it, add it to {keyword}=."
                )

    def _uses(self, row: Row) -> Iterator[_Use]:
        code, key, argument = row
        if code == rows.COLUMNS:
            yield "sends_to", self._codes.specs[self._codes.handler_of(key)[0]].name
        elif code >= rows.FIRST_HANDLER or code in (rows.ALL, rows.ASK):
            cls, _ = self._codes.handler_of(code if code >= rows.FIRST_HANDLER else argument[0])
            yield from _message_uses(self._codes.specs[cls].cls, argument)
            yield from _target_uses(then_of(code, argument))
        elif code in (rows.TIMER, rows.IDLE):
            yield from _target_uses(
                decode_target_call(argument[1] if code == rows.TIMER else argument)[0]
            )
        elif code == rows.TASK:
            yield from _target_uses(*decoded_plan(argument[PLAN])[:3])
        elif code == rows.PART:
            yield from _target_uses(values.decode(argument[0])[1])


def _message_uses(cls: Any, argument: Any) -> Iterator[_Use]:
    if cls is Publication:
        yield "effects", publish.__name__
    elif cls is Effect:
        request = decode_call(argument)[0] if type(argument) is bytes else argument
        fn, then, failed, _ = decoded_plan(request[1])
        yield "effects", unwrap(fn)[0].__name__
        yield from _target_uses(then, failed)
    elif not cls._spec.built_in:
        yield "sends_to", cls._spec.name


def _target_uses(*targets: AnyTarget | None) -> Iterator[_Use]:
    for target in filter(None, targets):
        function: Any = target
        while hasattr(function, "func"):
            function = function.func
        if plan := plan_being_cut(target):
            yield from _target_uses(values.decode(plan)[1])
        elif function is publish:
            yield "effects", publish.__name__
        elif function is not emit:
            yield (
                "sends_to",
                function.__self__._spec.name if only_sends(target) else function.__name__,
            )
