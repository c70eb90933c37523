"""The samples as HDF5: `/WORK/CONTENDER/METRIC`, with the context as attributes of each work."""

from pathlib import Path
from urllib.parse import quote

import h5py

from experiments.bench.model import Measurement, Series

LABELS = ("version", "not_run", "failure")


def load(path: Path) -> dict[str, Measurement]:
    if not path.exists():
        return {}
    with h5py.File(path) as file:
        return {name: _read_measurement(group) for name, group in file.items()}


def _read_measurement(group: h5py.Group) -> Measurement:
    context = dict(group.attrs)
    quick = bool(context.pop("quick"))
    series = {
        member.attrs["name"]: Series(
            size=int(member.attrs["size"]),
            metrics={metric: values[:].tolist() for metric, values in member.items()},
            **{label: member.attrs[label] for label in LABELS},
        )
        for member in group.values()
    }
    return Measurement(quick, context, series)


def save(path: Path, measurements: dict[str, Measurement]) -> None:
    draft = path.with_suffix(".tmp")
    with h5py.File(draft, "w", track_order=True) as file:
        for work, measurement in measurements.items():
            group = file.create_group(work, track_order=True)
            group.attrs.update(measurement.context, quick=measurement.quick)
            for name, series in measurement.series.items():
                member = group.create_group(quote(name, safe=" ,"))
                member.attrs.update({label: getattr(series, label) for label in LABELS})
                member.attrs.update(name=name, size=series.size)
                member.update(series.metrics)
    draft.replace(path)
