"""Run the farm's recovery scenarios on real ranks, and write their logs to artifacts/farm/.

Run it with `python experiments/farm_scenarios.py`. It needs a C compiler, and takes minutes.
"""

import json
import socket
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial

from reports import ROOT

sys.path.insert(0, str(ROOT / "tests"))

from farm.scenarios import SCENARIOS, Outcome, killed_and_never_killed
from jobs import Shell

ARTIFACTS = ROOT / "artifacts" / "farm"
KILLS = 50
HEAD = """# The farm's recovery scenarios

Written by `python experiments/farm_scenarios.py`. Each state is reached by killing a real job.
In the last scenario, the wanted counts are those of the farm that was never killed.
The kills end processes; they do not cut the power.

| Scenario | Check | Wanted | Seen |
|---|---|---|---|
"""


def new_shell(stack: ExitStack) -> Shell:
    return stack.enter_context(closing(Shell(stack.enter_context(tempfile.TemporaryDirectory()))))


def report(name: str, outcome: Outcome) -> list[str]:
    """Write the log. Returns the rows of the table."""
    log = "\n".join(outcome.log).replace(f" on {socket.gethostname()}.", " on HOST.")
    (ARTIFACTS / f"{name}.log").write_text(log.replace(f"{ROOT}/", "") + "\n")
    print(name, "holds" if outcome.seen == outcome.wanted else "FAILS", flush=True)
    titles = [f"[{name.replace('_', ' ').capitalize()}]({name}.log)", *[""] * len(outcome.wanted)]
    return [
        f"| {title} | {key} | {json.dumps(wanted)} | {json.dumps(outcome.seen[key])} |\n"
        for title, (key, wanted) in zip(titles, outcome.wanted.items(), strict=False)
    ]


def main() -> int:
    ARTIFACTS.mkdir(parents=True, exist_ok=True)
    rows, failures = [], 0
    with ExitStack() as stack:
        scenarios = {scenario.__name__: scenario for scenario in SCENARIOS}
        scenarios[f"killed_{KILLS}_times"] = partial(
            killed_and_never_killed, other_shell=new_shell(stack), kills=KILLS, operands=3
        )
        for name, scenario in scenarios.items():
            outcome = scenario(new_shell(stack))
            rows += report(name, outcome)
            failures += outcome.seen != outcome.wanted
    (ARTIFACTS / "README.md").write_text(HEAD + "".join(rows))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
