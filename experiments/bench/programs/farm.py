"""Times the farm from outside, as it has no `start` or `finish` of the user's.

The span runs from the line that names the run directory to the summary, so it includes taking
the seeds in. The arguments are the folder of seeds and the command up to `farm`.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from experiments.bench.report import Report

RUN = "corpus.run"


def farm(seeds: str, *product: str) -> Report:
    options = ["-i", seeds, "-o", "corpus", "-f", "failed", "--max-idle", "0", "--dir", RUN]
    command = [*product, "farm", *options, "--", "true", "@@"]
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        assert job.stdout is not None
        for line in job.stdout:
            lines.append((time.time(), line))
            sys.stderr.write(line)
    if job.returncode:
        sys.exit(job.returncode)
    began = next(at for at, line in lines if RUN in line)
    ended, summary = next((at, line) for at, line in reversed(lines) if line.startswith("{"))
    passed = len(list(Path().glob("corpus/*"))) - len(list(Path().glob("failed/*")))
    return Report(ended - began, {"runs": json.loads(summary)["observations"], "inputs": passed})


if __name__ == "__main__":
    farm(*sys.argv[1:]).print()
