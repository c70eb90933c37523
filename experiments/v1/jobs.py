"""Runs every contender on every workload, round by round in random order."""

import bisect
import itertools
import random
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import smpdc_mpi as smp
from experiments.bench.processes import Exited, SampleFailed, execute
from experiments.bench.turns import Settings, obstacle, orders
from experiments.v1 import faults, samples
from experiments.v1.contenders import B2, B3, B4, B5, CONTENDERS, MODELS, STEADY_FAMILIES, Contender
from experiments.v1.figures import FEWEST_ROUNDS
from experiments.v1.folder import RUN, Plan, read_readings, read_states
from experiments.v1.samples import Counts, Sample
from experiments.v1.workloads import WORKLOADS, Stage, right_answer
from smpdc_mpi.flows.errors import Damaged
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.store.reader.verification import verify
from smpdc_mpi.store.trace import Event

REPETITIONS = 3
MOST_ROUNDS = 7
BUDGET_S = 600
STEADY_S, QUICK_STEADY_S = 3.0, 0.3
# More sizes of G, for the two contenders between which the break-even is sought.
LONG_G = (6400, 12_800, 25_600)
# C's tables and D's moves come last, so that no other workload meets them.
TOGETHER = (("A", "B", "C"), ("E", "E0", "F", "D"))

type Job = tuple[Contender, list[Stage]]


@dataclass
class Results:
    quick: bool
    rounds: int = 0
    samples: list[Sample] = field(default_factory=list)
    not_run: dict[str, str] = field(default_factory=dict)
    failures: list[tuple[str, str, str]] = field(default_factory=list)
    """The contender, its workloads and the cause, for each job that gave no samples."""


def _sizes(name: str, quick: bool) -> tuple[int, ...]:
    return (WORKLOADS[name].tiny,) if quick else WORKLOADS[name].sizes


def _stages(name: str, quick: bool) -> list[Stage]:
    return [Stage(name, events, REPETITIONS) for events in _sizes(name, quick)]


def jobs_of(contender: Contender, quick: bool) -> list[Job]:
    """Calm workloads share jobs, to save launches. A stage of G or H has its own."""
    calm = [
        [stage for name in names if name in contender.workloads for stage in _stages(name, quick)]
        for names in TOGETHER
    ]
    if quick:
        calm = [list(itertools.chain(*calm))]
    # B3 and B4 recover as B5 does, and each kill costs two launches.
    is_spared = "G" not in contender.workloads or (quick and contender.name in (B3, B4))
    sizes = () if is_spared else _sizes("G", quick)
    if contender.name in (B2, B5) and not quick:
        sizes += LONG_G
    jobs = [*calm, *([Stage("G", events, 1)] for events in sizes)]
    if contender.name in MODELS:
        steady_s = QUICK_STEADY_S if quick else STEADY_S
        jobs.append([Stage(name, _sizes(name, quick)[-1], 2, steady_s) for name in STEADY_FAMILIES])
        jobs.append(_stages("H", quick))
    return [(contender, stages) for stages in jobs]


def measure(settings: Settings, cpus: list[int], chance: random.Random) -> Results:
    results, began_s = Results(settings.quick), time.monotonic()
    jobs: list[Job] = []
    for name, contender in CONTENDERS.items():
        if reason := obstacle(contender.needs, bool(contender.needs), settings):
            results.not_run[name] = reason
        else:
            jobs += jobs_of(contender, settings.quick)
    most = settings.rounds or (1 if settings.quick else MOST_ROUNDS)
    for order in itertools.islice(orders(jobs, chance), most):
        round_began_s = time.monotonic()
        for job in order:
            _take_turn(job, settings, cpus, results)
        results.rounds += 1
        next_ends_s = 2 * time.monotonic() - round_began_s
        can_judge = results.rounds >= FEWEST_ROUNDS
        if settings.rounds is None and can_judge and next_ends_s - began_s > BUDGET_S:
            break
    return results


def _take_turn(job: Job, settings: Settings, cpus: list[int], results: Results) -> None:
    contender, stages = job
    names = " ".join(dict.fromkeys(stage.name for stage in stages))
    names += ", steady" if stages[0].steady_s else ""
    if any(failure[:2] == (contender.name, names) for failure in results.failures):
        return
    plan = Plan(stages, cpus, drains=contender.name == B5)
    try:
        with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
            found = run_job(contender, plan, Path(folder), settings.peers_python, results.rounds)
    except SampleFailed as failure:
        results.failures.append((contender.name, names, str(failure).partition("\n")[0]))
        outcome = f"FAILED: {failure}"
    else:
        results.samples += found
        is_wrong = any(sample.counts.wrong for sample in found)
        outcome = "WRONG ANSWER" if is_wrong else f"{found[0].job_s:.2f} s"
    print(f"round {results.rounds + 1} {names} {contender.name}: {outcome}", file=sys.stderr)


def run_job(
    contender: Contender, plan: Plan, folder: Path, peers_python: str, turn: int
) -> list[Sample]:
    plan.write(folder)
    command, launched_s = contender.command(peers_python), time.monotonic()
    try:
        execute(command, folder)
    except Exited:
        # A killed rank ends an MPI job, and its user types the line again.
        if not (contender.uses_mpi and (folder / faults.KILLED).exists()):
            raise
        execute(command, folder)
    job_s = time.monotonic() - launched_s

    states, trace = _stored(folder / RUN) if contender.is_product else (read_states(folder), [])
    readings = read_readings(folder)
    start_up_s = readings[0].at_s - launched_s
    found = [
        Sample(contender.name, stage, turn, start_up_s, job_s, [], Counts())
        for stage in plan.stages
    ]
    wall_ahead_s = time.time() - time.monotonic()
    commits_s = [event.time_s - wall_ahead_s for event in trace if event.kind == "commit"]
    spans_s: list[list[tuple[float, float]]] = [[] for _ in plan.stages]
    for step, (number, stage, _) in enumerate(plan.steps):
        own = [reading for reading in readings if reading.step == step]
        found[number].repetitions.append(samples.repetition(stage, number, own, states, commits_s))
        spans_s[number].append((own[0].at_s, own[-1].at_s))
    for number, sample in enumerate(found):
        sample.counts = _check(sample, number, states, spans_s[number], folder)
    _add_trace(found, trace, [spans[0][0] + wall_ahead_s for spans in spans_s])
    return found


def _check(
    sample: Sample,
    number: int,
    states: samples.States,
    spans_s: list[tuple[float, float]],
    folder: Path,
) -> Counts:
    stage, started = sample.stage, folder / faults.STARTED
    if stage.workload.cancel_s:
        if any(len(each.latencies_s) == stage.events for each in sample.repetitions):
            raise SampleFailed("the cancellation spared no event")
        return samples.compare_cancelled(stage, states, spans_s, started.stat().st_size)
    laps = sum(each.laps for each in sample.repetitions)
    counts = samples.compare(right_answer(stage, laps), number, states)
    if stage.workload.has_faults:
        if not (folder / faults.KILLED).exists():
            raise SampleFailed("no worker was killed")
        counts.kills, counts.redone = 1, started.stat().st_size - stage.events
    return counts


def _stored(directory: Path) -> tuple[samples.States, list[Event]]:
    try:
        verify(RealDisk(directory))
    except Damaged as damage:
        raise SampleFailed(f"the commits do not verify\n{damage}") from None
    run = smp.open(directory)
    return dict(run.states("Shard")), run.trace()


def _add_trace(found: list[Sample], trace: list[Event], began_s: list[float]) -> None:
    """An event belongs to the stage that had begun last."""
    for number, sample in enumerate(found):
        own = [event for event in trace if bisect.bisect(began_s[1:], event.time_s) == number]
        sample.moves = samples.moves_in(own)
        sample.counts.refused_writes = sum(event.kind == "refused" for event in own)
