"""The line that a contender prints for the harness. Peers import this without the product."""

import hashlib
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field

MARK = "bench-report "


@dataclass(frozen=True)
class Report:
    span_s: float
    answer: object
    metrics: dict[str, float] = field(default_factory=dict)

    def print(self) -> None:
        print(MARK + json.dumps(asdict(self)), flush=True)


def reports_in(output: str) -> list[Report]:
    lines = (line.partition(MARK)[2] for line in output.splitlines())
    return [Report(**json.loads(line)) for line in lines if line]


def digest[Key: (int, str)](counts: Mapping[Key, int]) -> str:
    return hashlib.sha256(json.dumps(sorted(counts.items())).encode()).hexdigest()


def serve(*works: Callable[..., Report | None]) -> None:
    """Run the work that the command line names. All ranks but one return no report."""
    name, *args = sys.argv[1:]
    work = {work.__name__: work for work in works}[name]
    report = work(*(int(arg) if arg.isdecimal() else arg for arg in args))
    if report is not None:
        report.print()
