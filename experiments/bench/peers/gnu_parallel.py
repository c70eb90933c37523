"""GNU parallel with `--joblog`, which is what lets it resume."""

import csv
import subprocess
import time
from pathlib import Path

from experiments.bench.report import Report, serve


def farm(seeds: str) -> Report:
    names = "\0".join(str(seed) for seed in Path(seeds).iterdir())
    command = ["parallel", "--plain", "--null", "--jobs", "2", "--joblog", "joblog", "true"]
    subprocess.run(command, input=names, text=True, check=True)
    ended = time.time()
    with Path("joblog").open(newline="") as log:
        jobs = list(csv.DictReader(log, delimiter="\t"))
    began = min(float(job["Starttime"]) for job in jobs)
    passed = {job["Command"] for job in jobs if job["Exitval"] == "0"}
    return Report(ended - began, {"runs": len(jobs), "inputs": len(passed)})


if __name__ == "__main__":
    serve(farm)
