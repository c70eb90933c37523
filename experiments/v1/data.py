"""The samples as HDF5: four tables, with the context as attributes of the file.

`repetitions`, `latencies` and `moves` name rows of another table by number.
"""

from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from experiments.v1.jobs import Results

type Table = list[dict[str, object]]


def _tables(results: Results) -> dict[str, Table]:
    samples: Table = []
    repetitions: Table = []
    latencies: Table = []
    moves: Table = []
    for row, sample in enumerate(results.samples):
        samples.append(
            {
                "contender": sample.contender.encode(),
                "workload": sample.stage.name.encode(),
                "events": sample.stage.events,
                "steady_s": sample.stage.steady_s,
                "round": sample.round,
                "start_up_s": sample.start_up_s,
                "job_s": sample.job_s,
                **asdict(sample.counts),
            }
        )
        moves += ({"sample": row, **asdict(move)} for move in sample.moves)
        for number, repetition in enumerate(sample.repetitions):
            figures = asdict(repetition)
            latencies += (
                {"repetition": len(repetitions), "latency_us": round(1e6 * latency_s)}
                for latency_s in sorted(figures.pop("latencies_s"))
            )
            repetitions.append({"sample": row, "is_cold": number == 0, **figures})
    return {"samples": samples, "repetitions": repetitions, "latencies": latencies, "moves": moves}


def save(path: Path, results: Results, context: dict[str, str]) -> None:
    with h5py.File(path, "w", track_order=True) as file:
        file.attrs.update(context, quick=results.quick, rounds=results.rounds)
        file.attrs["failures"] = "\n".join(map(": ".join, results.failures))
        for name, rows in _tables(results).items():
            group = file.create_group(name, track_order=True)
            for column in rows[0] if rows else ():
                values = np.array([row[column] for row in rows])
                group.create_dataset(column, data=values, compression="gzip", shuffle=True)


def is_full(path: Path) -> bool:
    if not path.exists():
        return False
    with h5py.File(path) as file:
        return not file.attrs["quick"]
