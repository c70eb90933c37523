"""What a job checks before it resumes a run: its arguments, seeds, code, inputs and stored data."""

import os

from msgspec import structs

from smpdc_mpi.core.records import Commit, RunIdentity
from smpdc_mpi.flows import values
from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.inputs import examine
from smpdc_mpi.program.definition import Program, specs_of
from smpdc_mpi.program.format_migration import migrated
from smpdc_mpi.program.input_comparison import Comparisons
from smpdc_mpi.program.main_block import reads_run_arguments
from smpdc_mpi.program.relocation import relocated
from smpdc_mpi.program.run_identity import (
    Difference,
    compare_inputs,
    other_code,
    other_settings,
    take_unverifiable,
)
from smpdc_mpi.program.schema_migration import accepted, fits
from smpdc_mpi.store.dependencies import read_start, relocations
from smpdc_mpi.store.input_table import read_inputs
from smpdc_mpi.store.script_record import holds_state
from smpdc_mpi.store.snapshot import Snapshot


def check_resume(
    program: Program,
    wanted: RunIdentity,
    owner: Commit,
    snapshot: Snapshot,
    comparisons: Comparisons,
    fresh: bool,
    accept_changes: bool,
    trust_inputs: bool,
) -> tuple[RunIdentity, bool] | None:
    """The identity with which the run goes on, and whether a change of code was accepted.

    `wanted` is the identity of a new run of this job, and `owner` the refence with the stored one.
    A run that belongs to another job is refused, or with `fresh` it gives None.
    Raises `Undecided` while that depends on the pending comparisons.
    """

    def are_accepted(differences: list[Difference]) -> bool:
        for difference in differences:
            if not (difference.is_code and accept_changes):
                if fresh and not (difference.is_start and accept_changes):
                    return False
                raise Refused(difference.text)
        return True

    label = snapshot.pack_reader.disk.label
    stored = migrated(owner, snapshot, wanted, program.loaded.module.__file__ or "")
    code = list(other_code(label, stored, wanted, program, read_start(snapshot)))
    # A script's pool knows what each result depends on, and the sends of `main` are compared. But
    # nothing tells what its flows, tasks and checkpoints have read from an input or smp.args().
    is_stateless = stored.is_script and not holds_state(snapshot)
    only_main_reads = is_stateless or (stored.is_script and not _reads_arguments(program))
    settings = list(other_settings(label, stored, wanted, only_main_reads))
    if not are_accepted([*settings, *code]):
        return None
    stored = relocated(label, stored, snapshot, program.loaded.home, comparisons)
    table = read_inputs(stored, snapshot)
    trusted = take_unverifiable(table, comparisons) if trust_inputs else {}
    changed, stamps = compare_inputs(label, table, comparisons, is_stateless)
    if not are_accepted(list(changed.values())):
        comparisons.cancel()
        return None
    comparisons.settle()
    values.relocate(relocations(stored))
    known = table.records | trusted
    added = {key: each for key, each in wanted.inputs.items() if os.fsdecode(key) not in known}
    amended = {
        os.fsencode(name): examine(name)._replace(is_module=known[name].first.is_module)
        for name in (*changed, *trusted)
    }
    restamped = {os.fsencode(name): (known[name].first.identifier, stamps[name]) for name in stamps}
    if snapshot.commit.is_refence:  # No commit has logged those of the job before.
        restamped = stored.restamped | restamped
    stored = structs.replace(stored, inputs=stored.inputs | added | amended, restamped=restamped)
    specs = specs_of(program.loaded)
    # A library's flow classes can change without the program's code.
    if code or settings or not fits(stored.schema, specs):
        stored = structs.replace(
            wanted,
            run=stored.run,
            first_incarnation=stored.first_incarnation,
            inputs=stored.inputs,
            relocated=stored.relocated,
            restamped=stored.restamped,
            schema=accepted(stored, specs, snapshot),
        )
    return stored, bool(code or settings or amended)


def _reads_arguments(program: Program) -> bool:
    """Whether any of the program's modules may call `smp.args`."""
    return any(reads_run_arguments(code.tree) for code in program.loaded.code.values())
