"""A run belongs to its program, arguments, seed and inputs."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from smpdc_mpi.core.records import Origin, Schema
from smpdc_mpi.flows import values
from smpdc_mpi.flows.errors import BadInput, BadValue, Refused
from smpdc_mpi.flows.inputs import Input, examine
from smpdc_mpi.flows.state import HEAD
from smpdc_mpi.runtime.arguments import spell
from smpdc_mpi.runtime.evolution import evolved
from smpdc_mpi.runtime.failures import printable
from smpdc_mpi.runtime.fingerprint import fingerprint
from smpdc_mpi.runtime.program import Program, specs_of
from smpdc_mpi.store.snapshot import Snapshot

_ELSEWHERE = "Use --dir for a separate run, or --fresh to discard this one."
_LONGEST_SPELLING = 2000


class Difference(NamedTuple):
    text: str
    is_code: bool = False


def origin_of(program: Program, seed: int, run: str) -> Origin:
    """What a new run of this job would belong to."""
    try:
        arguments = {name: values.encode(value) for name, value in program.arguments.items()}
    except BadValue as error:
        raise Refused(f"The arguments of `start` are stored with the run, but {error}") from None
    return Origin(
        run=run,
        first_incarnation=1,
        program=printable(program.loaded.name),
        code=fingerprint(program.loaded),
        arguments=arguments,
        spelled=printable(spell(program.start, program.arguments))[:_LONGEST_SPELLING],
        seed=seed,
        inputs={os.fsencode(path): examine(path) for path in program.inputs},
        schema=evolved(Schema(), specs_of(program.loaded), lambda _: False),
    )


def difference(label: str, stored: Origin, wanted: Origin) -> Difference | None:
    """The first of them that has changed, the files that the run read aside. Code comes last."""
    changed = sorted({name for name, _ in stored.code.items() ^ wanted.code.items()})
    # A parameter that was added or removed is a change of code.
    if any(wanted.arguments.get(name, data) != data for name, data in stored.arguments.items()):
        return Difference(
            f"{label} was started with {_arguments(stored)}, not {_arguments(wanted, '')}.\n"
            + _ELSEWHERE
        )
    if stored.seed != wanted.seed:
        return Difference(
            f"{label} was started with --seed {stored.seed}, not {wanted.seed}.\n{_ELSEWHERE}"
        )
    for path, (digest, _) in wanted.inputs.items():
        if stored.inputs.get(path, (digest,))[0] != digest:
            return _changed_input(label, os.fsdecode(path))
    if changed:
        names = ", ".join(wanted.program if name == "program" else name for name in changed)
        return Difference(
            f"The code of {names} has changed since {label} was started.\n"
            f"Use --accept-changes to go on with the new code. {_ELSEWHERE}",
            is_code=True,
        )
    return None


def _arguments(origin: Origin, article: str = "the arguments ") -> str:
    return article + origin.spelled if origin.spelled else "no arguments"


def changed_input(label: str, stored: Origin, snapshot: Snapshot) -> Difference | None:
    for path, digest, stamp in _inputs(stored, snapshot):
        try:
            if examine(path, digest, stamp)[0] != digest:
                return _changed_input(label, path)
        except BadInput:
            return Difference(
                f"{label} depends on {path}, which cannot be read from here.\n"
                f"Put it back, or run from the folder where the run was started. {_ELSEWHERE}"
            )
    return None


def _changed_input(label: str, path: str) -> Difference:
    return Difference(f"The input {path} has changed since {label} was started.\n{_ELSEWHERE}")


def _inputs(stored: Origin, snapshot: Snapshot) -> Iterator[tuple[str, str, str]]:
    cls = [shape.name for shape in stored.schema.classes].index(Input._spec.name)
    for slot in snapshot.blocks(cls):
        for path, row in snapshot.rows(cls, slot).items():
            digest, stamp = row[len(HEAD) :]
            if digest:
                yield str(path), digest, stamp
