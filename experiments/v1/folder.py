"""What a job and the harness leave for each other in the job's folder, which it runs in."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from experiments.v1 import census
from experiments.v1.workloads import Stage, State

PLAN = "plan.json"
READINGS = "readings.jsonl"
STATES = "states.json"
RUN = "flows.run"

type Moment = Literal["begin", "lap", "kill", "end"]


class Step(NamedTuple):
    """One repetition, with the number of its stage."""

    number: int
    stage: Stage
    lasts_s: float
    """For how long it begins new laps."""


@dataclass(frozen=True)
class Plan:
    stages: list[Stage]
    cpus: list[int]
    drains: bool
    """Whether the job is told when the last of the CPUs is withdrawn."""

    def write(self, folder: Path) -> None:
        (folder / PLAN).write_text(json.dumps(asdict(self)))

    @staticmethod
    def read() -> "Plan":
        stored = json.loads(Path(PLAN).read_text())
        return Plan(**stored | {"stages": [Stage(**stage) for stage in stored["stages"]]})

    @property
    def steps(self) -> list[Step]:
        return [
            Step(number, stage, stage.steady_s if repetition else 0.0)
            for number, stage in enumerate(self.stages)
            for repetition in range(stage.repetitions)
        ]


@dataclass(frozen=True)
class Reading:
    step: int
    moment: Moment
    at_s: float
    usage: dict[int, census.Usage]


class Meter:
    """Reads the job's usage around a repetition. The slow part of that lies outside its span."""

    def __init__(self) -> None:
        self._pids: list[int] = []

    def begin(self, step: int) -> float:
        self._pids = census.family()
        counters = {pid: census.counters(pid) for pid in self._pids}
        cpu_s, at_s = census.cpu_times(self._pids), time.monotonic()
        self._write(step, "begin", at_s, cpu_s, counters)
        return at_s

    def goes_on(self, step: int, began_s: float, lasts_s: float) -> bool:
        """A lap is over. Returns whether another is to follow."""
        at_s = time.monotonic()
        if goes_on := at_s < began_s + lasts_s:
            self._write(step, "lap", at_s, {}, {})
        return goes_on

    def end(self, step: int, moment: Moment = "end") -> None:
        at_s, cpu_s = time.monotonic(), census.cpu_times(self._pids)
        cpu_s |= census.cpu_times([pid for pid in census.family() if pid not in cpu_s])
        self._write(step, moment, at_s, cpu_s, {pid: census.counters(pid) for pid in cpu_s})

    def _write(
        self,
        step: int,
        moment: Moment,
        at_s: float,
        cpu_s: dict[int, float],
        counters: dict[int, tuple[int, int, int]],
    ) -> None:
        usage = [(pid, cpu_s[pid], *counters[pid]) for pid in cpu_s]
        with Path(READINGS).open("a") as file:
            file.write(json.dumps([step, moment, at_s, usage]) + "\n")


def read_readings(folder: Path) -> list[Reading]:
    return [
        Reading(step, moment, at_s, {pid: census.Usage(*rest) for pid, *rest in usage})
        for step, moment, at_s, usage in map(
            json.loads, (folder / READINGS).read_text().splitlines()
        )
    ]


def write_states(states: Mapping[int, State]) -> None:
    """By `KEYS` times the stage's number plus the key, which is also how flows are named."""
    rows = [
        (name, {"count": state.count, "total": state.total, "marks": state.marks})
        for name, state in states.items()
    ]
    Path(STATES).write_text(json.dumps(rows))


def read_states(folder: Path) -> dict[int, dict[str, Any]]:
    return dict(json.loads((folder / STATES).read_text()))
