"""Carries out `stop`, `pause`, `resume`, `move` and `drain` for a live job, on the first rank."""

from typing import Any

from smpdc_mpi.core import messages as m
from smpdc_mpi.flows.keys import Address
from smpdc_mpi.flows.values import unpack_rows
from smpdc_mpi.program.user_errors import USER_ERRORS, format_traceback
from smpdc_mpi.runtime.control.coordinator import Coordinator
from smpdc_mpi.runtime.engine.job_state import JobConfig, OperatorState
from smpdc_mpi.runtime.transport.messenger import JobMessenger
from smpdc_mpi.store import requests
from smpdc_mpi.store.requests import Answer, Request

STOP_REASON = "asked to by `stop`"
_EVERY_S = 0.2


class RequestHandler:
    """Answers requests. One that needs a move is tried at each step, until the move is done."""

    def __init__(self, config: JobConfig, operator: OperatorState, messenger: JobMessenger) -> None:
        self._config, self._operator, self._messenger = config, operator, messenger
        self._next_s = 0.0
        self._open: list[Request] = []

    def step(self, now_s: float, coordinator: Coordinator | None) -> None:
        disk = self._config.ports.disk
        if now_s >= self._next_s:
            self._next_s = now_s + _EVERY_S
            self._open += requests.claim(disk, self._config.id)
        for request in self._open.copy():
            if answer := self._obey(request, coordinator):
                requests.answer(disk, request.id, answer)
                self._open.remove(request)

    def _obey(self, request: Request, coordinator: Coordinator | None) -> Answer | None:
        everyone = range(self._messenger.size)
        if self._operator.stop_reason and request.verb != "stop":
            return Answer(False, f"The job cannot {request.verb}: it is stopping.")
        words: list[Any] = [request.verb, *request.arguments]
        match words:
            case ("stop",):
                self._messenger.send(0, m.Stop(STOP_REASON))
                return Answer(True, "The job is committing, and will then stop.")
            case ("pause",):
                self._messenger.send_to_all(m.Pause(True))
                return Answer(True, "The job is paused. Tasks that are running run on.")
            case ("resume",):
                self._messenger.send_to_all(m.Pause(False))
                return Answer(True, "The job goes on.")
            case ("move", *_, rank) | ("drain", rank, _) if rank not in everyone:
                return Answer(False, f"There is no rank {rank}: they are 0 to {everyone[-1]}.")
            case "move", name, address, rank if coordinator:
                return self._move(coordinator, name, unpack_rows(address)[0], rank)
            case "drain", rank, undo if coordinator:
                return self._drain(coordinator, rank, undo)
            case "move" | "drain", *_:
                return None
        return Answer(False, f"The job does not know the request {request.verb}.")

    def _move(
        self, coordinator: Coordinator, name: str, address: Address, rank: int
    ) -> Answer | None:
        engine = coordinator.engine
        found = [(cls, spec) for cls, spec in engine.specs.items() if spec.name == name]
        if not found:
            return Answer(False, f"The job has no flow class {name}.")
        [(cls, spec)] = found
        try:
            slot = spec.senders.slot_of(address, engine.leases.slot_count)
        except USER_ERRORS as error:
            return Answer(False, format_traceback(error))
        if rank not in coordinator.load_balancer.allowed(cls):
            why = "is drained" if rank in self._operator.drained else "has none of the class's CPUs"
            return Answer(False, f"{spec.label(address)} cannot move: rank {rank} {why}.")
        self._operator.pins[cls, slot] = rank
        holder, token = engine.leases.lease(cls, slot)
        if holder != rank:
            coordinator.move([(cls, slot, rank)], "command")
        elif coordinator.is_running:
            return Answer(True, f"{spec.label(address)} is on rank {rank}, as of commit {token}.")
        return None

    def _drain(self, coordinator: Coordinator, rank: int, undo: bool) -> Answer | None:
        drained = self._operator.drained
        wanted = drained - {rank} if undo else drained | {rank}
        if len(wanted) == self._messenger.size:
            return Answer(False, f"Rank {rank} is the last one left. Use `stop` instead.")
        if wanted != drained:
            self._operator.drained = wanted
            self._messenger.send_to_all(m.Drain(sorted(wanted)))
        elif undo:
            return Answer(True, f"Rank {rank} takes work again.")
        elif coordinator.is_running and not any(coordinator.load_balancer.required()):
            return Answer(True, f"Rank {rank} is drained. A task that it is running runs on.")
        return None
