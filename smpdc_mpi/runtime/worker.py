"""What runs in the task process: one task or effect at a time, its sends gathered as rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from smpdc_mpi.core.records import Commit
from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.chance import Activity
from smpdc_mpi.flows.context import Arguments, Scene, here
from smpdc_mpi.flows.keys import SLOTS, key_of
from smpdc_mpi.flows.resource import Ticket
from smpdc_mpi.flows.rows import Row, Rows, each
from smpdc_mpi.flows.targets import deliver
from smpdc_mpi.flows.tasks import ARGUMENTS, DIGEST, PLAN, thawed_arguments, thawed_plan
from smpdc_mpi.runtime.failures import USER_ERRORS, account, reason
from smpdc_mpi.runtime.loading import Loaded
from smpdc_mpi.runtime.ports import Crash, Outcome
from smpdc_mpi.runtime.program import Binding
from smpdc_mpi.store import receipts
from smpdc_mpi.store.disk import Disk


class Worker(Scene):
    live = True

    def __init__(
        self, loaded: Loaded, refence: Commit, disk: Disk, wall_s: Callable[[], float]
    ) -> None:
        origin = refence.origin
        assert origin is not None
        arguments = {name: values.decode(data) for name, data in origin.arguments.items()}
        super().__init__(Arguments(**arguments), origin.seed)
        self.now_s = wall_s  # type: ignore[method-assign]
        self.token = refence.number
        self._run = origin.run
        self._disk = disk
        self._binding = Binding(loaded, origin.schema)
        self._sent: Rows = []
        self._routes = dict.fromkeys(self._binding.specs, [self._sent] * SLOTS)

    def enter(self) -> None:
        self._binding.enter(self, self._routes)

    def post(self, code: int, key: Any, argument: Any, size_bytes: int) -> None:
        self._sent += (code, key, argument)

    def weigh(self, buffer: Rows, size_bytes: int) -> None:
        """A task's sends leave together when it returns, however many they are."""

    def overflow(self, buffer: Rows) -> None:
        """As for `weigh`."""

    def tries(self, batch: Rows) -> Iterator[tuple[Row, Callable[[Row], Outcome]]]:
        """Each row of a batch, and what runs it."""
        if batch[0] == rows.TASK:
            return ((row, self._task) for row in each(batch))
        known = receipts.listed(self._disk)
        return ((row, lambda row: self._effect(row, known)) for row in each(batch))

    def _task(self, row: Row, ticket: Ticket | None = None) -> Outcome:
        _, identity, argument = row
        if ticket:
            identity = values.pack_rows([identity])
        here.actor = Activity(identity)
        try:
            fn, then, _ = thawed_plan(argument[PLAN])
            args = thawed_arguments(argument[ARGUMENTS])
            result = fn(ticket, *args[1:]) if ticket else fn(*args)
            if then is not None:
                deliver(then, result, identity + b">")
            return values.pack_rows(self._sent)
        except USER_ERRORS as error:
            self.inputs.clear()
            return Crash("exception", reason(error), account(error))
        finally:
            self._sent.clear()

    def _effect(self, row: Row, known: dict[str, list[int]]) -> Outcome:
        _, address, argument = row
        request = receipts.request_id(self._run, address, argument[DIGEST])
        outcome: Outcome | None = receipts.outcome(self._disk, request, known.get(request, []))
        if outcome is None:
            key: Any = key_of(address)
            outcome = self._task(row, Ticket(self._run, key, self.token))
            if not isinstance(outcome, Crash):
                with suppress(OSError):  # The commit will meet the same fault, and report it.
                    receipts.write(self._disk, request, self.token, outcome)
        return outcome
