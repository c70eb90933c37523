"""V0 of Paper 01: `python -m experiments.v0` runs its checks and writes artifacts/v0/.

The checks are the tests in tests/contract/. This keeps each one's seed and trace, and adds up which
rows of the lifecycle table the real runtime took.
"""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from smpdc_mpi.flows.lifecycle import RULE_FOR, TABLE, Rule, State

ROOT = Path(__file__).parents[1]
OUT = ROOT / "artifacts" / "v0"
FILES = [ROOT / "tests/contract" / f"test_{name}.py" for name in ("v0", "conformance", "steering")]
ROUTINE = ("load", "commit")


class Collector:
    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self.stages: dict[str, dict[str, Any]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = report.nodeid.rpartition("::test_")[2]
        if report.failed:
            self.failures[name] = report.longreprtext
        for _, stage in report.user_properties:
            self.stages[name] = stage  # type: ignore[assignment]

    def coverage(self) -> Counter[Rule]:
        return Counter(
            rule
            for stage in self.stages.values()
            for rule in {
                RULE_FOR[State(event["facts"]["source"]), State(event["facts"]["target"])]
                for event in stage["trace"]
                if event["kind"] == "transition"
            }
        )


def sources(rule: Rule) -> str:
    return "any but Closed" if len(rule.sources) == len(State) - 1 else ", ".join(rule.sources)


def report(found: Collector) -> str:
    covered = found.coverage()
    lines = [
        "# V0: the contract on the simulator",
        "",
        "Written by `python -m experiments.v0`. `uv run pytest tests/contract -k NAME` repeats a",
        "check, with the same seed and history. `traces.jsonl` has each one's trace, without its",
        "load samples and commits.",
        "",
        "| Check | Seed | Result |",
        "|---|---|---|",
        *(
            f"| `{name}` | {stage['seed']} | {'FAILED' if name in found.failures else 'passed'} |"
            for name, stage in found.stages.items()
        ),
        "",
        f"## Transitions: {len(covered)} of the table's {len(TABLE)} rows were taken",
        "",
        "| From | To | When | Checks that took it |",
        "|---|---|---|---|",
        *(f"| {sources(r)} | {r.target} | {r.when} | {covered[r]} |" for r in TABLE),
    ]
    shown = {name: stage["notes"] for name, stage in found.stages.items() if stage["notes"]}
    shown |= {name: text.splitlines() for name, text in found.failures.items()}
    for name, notes in shown.items():
        lines += ["", f"## {name.replace('_', ' ').capitalize()}", "", "```", *notes, "```"]
    return "\n".join(lines) + "\n"


def main() -> int:
    found = Collector()
    code = pytest.main(["-q", "-n0", *map(str, FILES)], plugins=[found])
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    (OUT / "report.md").write_text(report(found))
    with (OUT / "traces.jsonl").open("w") as file:
        for name, stage in found.stages.items():
            trace = [list(each.values()) for each in stage["trace"] if each["kind"] not in ROUTINE]
            print(json.dumps({"check": name, "seed": stage["seed"], "trace": trace}), file=file)
    return int(code) or int(len(found.coverage()) < len(TABLE))


if __name__ == "__main__":
    sys.exit(main())
