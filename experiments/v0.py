"""Runs the checks of the flow contract, which Paper 01 calls V0, and writes artifacts/v0/.

    uv run --group dev python -m experiments.v0

The checks are the tests in tests/contract/. This keeps each one's seed and trace, and adds up the
steps of the lifecycle that the simulator has seen flows take.
"""

import json
import shutil
import sys
from collections import Counter
from typing import Any

import pytest

from experiments.reports import ROOT
from smpdc_mpi.flows.lifecycle import ADDED, REQUIRED, Rule, State

OUT = ROOT / "artifacts" / "v0"
NAMES = "v0", "conformance", "lifecycle", "fields", "steering"
FILES = [ROOT / "tests/contract" / f"test_{name}.py" for name in NAMES]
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

    def steps(self) -> Counter[tuple[State, State]]:
        """How often each step was seen, in the checks that leave the runtime as it is."""
        counts = Counter[tuple[State, State]]()
        for name, stage in self.stages.items():
            for source, target, count in () if "counterexample" in name else stage["steps"]:
                counts[State(source), State(target)] += count
        return counts


def sources(rule: Rule) -> str:
    return "any but Closed" if len(rule.sources) == len(State) - 1 else ", ".join(rule.sources)


def rows(title: str, rules: tuple[Rule, ...], steps: Counter[tuple[State, State]]) -> list[str]:
    def seen(rule: Rule) -> str:
        counts = {source: steps[source, rule.target] for source in rule.sources}
        return ", ".join(f"{source} {count:,}" for source, count in counts.items() if count)

    return [
        "",
        f"## {title}: {sum(map(bool, map(seen, rules)))} of {len(rules)} rows were observed",
        "",
        "| From | To | When | Times seen, by the state before |",
        "|---|---|---|---|",
        *(f"| {sources(r)} | {r.target} | {r.when} | {seen(r) or '**never**'} |" for r in rules),
    ]


def report(found: Collector) -> str:
    steps = found.steps()
    lines = [
        "# The flow contract on the simulator",
        "",
        "Written by `uv run --group dev python -m experiments.v0`.",
        "These are the checks that SMPDC Paper 01",
        "calls V0; [the contract](../../docs/contract.md) explains them, and why the runtime never",
        "takes some steps. `uv run pytest tests/contract -k NAME` repeats a check, with the same",
        "seed and history. `traces.jsonl` has each one's steps, and its trace without load samples",
        "and commits. A step counts only if one flow was seen in both states, one after the other.",
        "",
        "| Check | Seed | Result |",
        "|---|---|---|",
        *(
            f"| `{name}` | {stage['seed']} | {'FAILED' if name in found.failures else 'passed'} |"
            for name, stage in found.stages.items()
        ),
        *rows("Steps that Paper 01 asks for", REQUIRED, steps),
        *rows("Steps that this runtime adds", ADDED, steps),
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
            kept = {"check": name, "seed": stage["seed"], "steps": stage["steps"], "trace": trace}
            print(json.dumps(kept), file=file)
    return int(code)


if __name__ == "__main__":
    sys.exit(main())
