"""Compares a job with the run that it finds: program, arguments, seeds and inputs must match."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from smpdc_mpi.core.records import RunIdentity, Schema
from smpdc_mpi.flows import values
from smpdc_mpi.flows.errors import BadInput, BadValue, Refused
from smpdc_mpi.flows.inputs import examine
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.flows.values.digest import digest
from smpdc_mpi.program.arguments import OWN_ARGUMENTS, format_arguments
from smpdc_mpi.program.checks.start_code import StartCode, first_edit
from smpdc_mpi.program.definition import Program, specs_of
from smpdc_mpi.program.fingerprint import fingerprint
from smpdc_mpi.program.input_comparison import UNVERIFIABLE, Comparisons, Verdict
from smpdc_mpi.program.schema_migration import evolved
from smpdc_mpi.program.user_errors import format_call, printable
from smpdc_mpi.store.input_table import InputRecord, InputTable

_ELSEWHERE = "Use --dir for a separate run, or --fresh to discard this one."
_LONGEST_COMMAND_LINE = 2000


class Difference(NamedTuple):
    """One way in which a job differs from the one that started the run."""

    text: str
    is_code: bool = False
    """Whether `--accept-changes` lets the job go on."""
    is_start: bool = False


def origin_of(program: Program, seed: int, hash_seed: str, run: str) -> RunIdentity:
    """The identity that a new run of this job would have."""
    given = vars(program.arguments)
    try:
        arguments = {name: values.encode(value) for name, value in given.items()}
    except BadValue as error:
        raise Refused(f"The arguments of `start` are stored with the run, but {error}") from None
    return RunIdentity(
        run=run,
        first_incarnation=1,
        program=printable(program.loaded.name),
        code=fingerprint(program.loaded),
        arguments=arguments,
        spelled=printable(format_arguments(program.start, given))[:_LONGEST_COMMAND_LINE],
        seed=seed,
        inputs={os.fsencode(path): examine(path) for path in program.inputs},
        schema=evolved(Schema(), specs_of(program.loaded), lambda _: False),
        hash_seed=hash_seed,
        is_script=program.loaded.is_script,
        home=os.fsencode(program.loaded.home),
    )


def other_settings(
    label: str, stored: RunIdentity, wanted: RunIdentity, may_accept_arguments: bool
) -> Iterator[Difference]:
    """Differences in arguments, seeds and slots. An added or removed parameter counts as code."""
    if stored.is_script != wanted.is_script:
        was, now = ("`main`", "`start`") if stored.is_script else ("`start`", "`main`")
        yield Difference(f"{label} was started through {was}, not {now}.\n{_ELSEWHERE}")
    for name, data in stored.arguments.items():
        if digest(wanted.arguments.get(name, data)) != digest(data):
            text = f"{label} was started with {_arguments(name, stored, wanted)}."
            yield _difference(text, may_accept_arguments)
    for name, old, new in (
        ("--seed ", stored.seed, wanted.seed),
        ("PYTHONHASHSEED=", stored.hash_seed, wanted.hash_seed),
    ):
        if old != new:
            yield Difference(f"{label} was started with {name}{old}, not {new}.\n{_ELSEWHERE}")
    if stored.slots != wanted.slots:
        yield Difference(
            f"{label} was started with --slots {stored.slots}, not {wanted.slots}.\n"
            f"Leave --slots out to go on, with any number of ranks. {_ELSEWHERE}"
        )


def _difference(text: str, may_be_accepted: bool) -> Difference:
    accept = "Use --accept-changes to go on, with what that leaves valid. " * may_be_accepted
    return Difference(f"{text}\n{accept}{_ELSEWHERE}", is_code=may_be_accepted)


def _arguments(name: str, stored: RunIdentity, wanted: RunIdentity) -> str:
    """Both command lines, and the parameter's two values, since a default is not typed."""
    old, new = (
        format_call("", [values.decode(each.arguments[name], DecodeMode.PLAIN)])[1:-1]
        for each in (stored, wanted)
    )
    if stored.spelled == wanted.spelled:
        return f"{name}={old}, not {new}: its default has changed"
    was = f"the arguments {stored.spelled}" if stored.spelled else "no arguments"
    parameter = "" if name == OWN_ARGUMENTS else f" ({name} was {old}, and is {new})"
    return f"{was}, not {wanted.spelled or 'with none'}{parameter}"


def other_code(
    label: str, stored: RunIdentity, wanted: RunIdentity, program: Program, started: StartCode
) -> Iterator[Difference]:
    if not (changed := sorted({name for name, _ in stored.code.items() ^ wanted.code.items()})):
        return
    is_ours = program.loaded.module.__name__.startswith(f"{__name__.partition('.')[0]}.")
    if not is_ours and (name := first_edit(program.loaded, started)):
        what = "`start` has" if name == "start" else f"{name}, which `start` used, has"
        yield Difference(
            f"{what} changed since {label} was started. `start` has had its effect and will not "
            "run again, so that change cannot be accepted.\n"
            "Undo it; `smpdc send` adds work to a run. Use --dir for a separate run, or --fresh "
            "without --accept-changes to discard this one.",
            is_start=True,
        )
    names = ", ".join(wanted.program if name == "program" else name for name in changed)
    yield _changed_code(label, names)


def _changed_code(label: str, names: str) -> Difference:
    return Difference(
        f"The code of {names} has changed since {label} was started.\n"
        f"Use --accept-changes to go on with the new code. {_ELSEWHERE}",
        is_code=True,
    )


def take_unverifiable(inputs: InputTable, comparisons: Comparisons) -> dict[str, InputRecord]:
    """Remove the inputs whose files have the right size, and cannot be compared any further."""
    taken = {}
    for name, record in list(inputs.records.items()):
        with suppress(BadInput):
            if comparisons.verdict(name, record)[0] is Verdict.UNVERIFIABLE:
                taken[name] = inputs.records.pop(name)
    return taken


def compare_inputs(
    label: str, inputs: InputTable, comparisons: Comparisons, may_accept: bool
) -> tuple[dict[str, Difference], dict[str, str]]:
    """The difference of each changed input, and the new stamp of each that is the same.

    One that is missing or cannot be compared raises, so that `--fresh` discards no run for it.
    """
    changed, stamps = {}, {}
    for name, record in inputs.records.items():
        try:
            verdict, stamp = comparisons.verdict(name, record)
        except BadInput:
            raise Refused(
                f"{label} depends on {name}, which cannot be read from here.\n"
                "Put it back, or run from the folder where the run was started. "
                f"To start over without it, delete {label}."
            ) from None
        if verdict is Verdict.UNVERIFIABLE and not may_accept:
            raise Refused(
                f"The input {name} has changed since {label} was started, or {UNVERIFIABLE}.\n"
                f"If you know that it is the same, pass --trust-inputs. Otherwise delete {label}."
            )
        if verdict is Verdict.SAME:
            if stamp and not record.has(stamp):
                stamps[name] = stamp
        elif verdict is not Verdict.PENDING:
            text = f"The input {name} has changed since {label} was started."
            is_module = record.first.is_module
            changed[name] = (
                _changed_code(label, name) if is_module else _difference(text, may_accept)
            )
    return changed, stamps
