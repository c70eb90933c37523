"""One process of a real job: it starts MPI, loads the program, runs the rank and shuts down."""

import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn, Protocol

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import Exit, Halt, TakenOver
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.host.clock import RealClock
from smpdc_mpi.host.cpus.affinity import Affinity
from smpdc_mpi.host.deadline import Deadline
from smpdc_mpi.host.disk import RealDisk, ThreadedDisk
from smpdc_mpi.host.filesystem_check import probe
from smpdc_mpi.host.finish import RENEWALS_PER_TTL, FirstRankWatch, exit_code_of
from smpdc_mpi.host.gpus import take_gpus
from smpdc_mpi.host.heartbeat import HeartbeatWriter, note_finish
from smpdc_mpi.host.idle_wait import IdleWait
from smpdc_mpi.host.initial_state import InitialState, begin
from smpdc_mpi.host.interpreter import hash_seed
from smpdc_mpi.host.launch import environment, slurm
from smpdc_mpi.host.main_loop import MainLoop
from smpdc_mpi.host.malloc_tuning import keep_freed_memory
from smpdc_mpi.host.mpi.library import load_mpi
from smpdc_mpi.host.mpi.network import MpiNetwork
from smpdc_mpi.host.script.port import RealScript, ScriptProcess
from smpdc_mpi.host.signals import Signals
from smpdc_mpi.host.startup import agree, load_everywhere
from smpdc_mpi.host.tasks.child import setup_frame
from smpdc_mpi.host.tasks.port import RealTasks
from smpdc_mpi.host.tasks.process import TaskProcess
from smpdc_mpi.host.terminal import print_whole_lines, unbuffer_c_output
from smpdc_mpi.host.watchdog.handle import Watchdog
from smpdc_mpi.program.definition import specs_of
from smpdc_mpi.program.user_errors import USER_ERRORS, format_traceback, reraise_if_internal
from smpdc_mpi.runtime.control.progress import Progress
from smpdc_mpi.runtime.control.shutdown import Ended
from smpdc_mpi.runtime.engine.job_state import JobConfig
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.runtime.ports import Ports
from smpdc_mpi.runtime.rank import Rank
from smpdc_mpi.store import heartbeats
from smpdc_mpi.store.errors import storage_failed
from smpdc_mpi.store.finished import mark_over
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.reader.run import Run

_SHUTDOWN_S = 5.0
_CLEANING_S = 60.0
_TASKS_EXIT_S = 5.0
# The writer thread and the ticker queue for the GIL behind busy handlers.
_SWITCH_INTERVAL_S = 0.0005


class Display(Protocol):
    """Shows a job to the user. Each command that runs one has its own."""

    def log(self, rank: int, line: str) -> None: ...

    def progress(self, progress: Progress) -> None: ...

    def conclude(self, ended: Ended, run: Callable[[], Run]) -> None:
        """Report how the job ended. Called on the first rank, or on one that ends the job alone."""


@dataclass(frozen=True)
class JobRequest:
    """The program, arguments and options that a command asks to be run."""

    program: str
    arguments: Sequence[str]
    directory: Path | None
    options: Options
    deadline_s: float | None = None


def run_job(request: JobRequest, display: Display) -> int:
    """Returns the exit code, which is the same on every rank."""
    began_s, signals = time.monotonic(), Signals()
    if environment.launcher_view():
        environment.die_with_parent()
    print_whole_lines()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    initial = begin(request.program, request.arguments)
    network = MpiNetwork()
    unbuffer_c_output(keep_lines_whole=True)
    environment.check_world(network.size)
    if network.rank == 0:
        environment.report_outcome("started")
    job = None
    try:
        job = _Job(request, display, network, signals, initial)
        ended = job.work(_deadline(request, began_s) if network.rank == 0 else None)
    except Halt as halt:  # All ranks have agreed on it.
        ended = Ended(halt.code, str(halt))
        if network.rank == 0:
            display.conclude(ended, _no_run)
    except BaseException as error:
        traceback.print_exc()
        # An error of MPI's own is how some networks report a lost host.
        environment.report_outcome("silent" if isinstance(error, load_mpi().Exception) else "ended")
        network.abort(Exit.FAILED)
    _shut_down(network, ended)
    return job.end(ended) if job else ended.code


def _no_run() -> Run:
    raise AssertionError("A halt has a text, which is shown in place of the run's figures.")


def _deadline(request: JobRequest, began_s: float) -> Deadline | None:
    if request.deadline_s is not None:
        began_s -= environment.since_launch_s()
        return Deadline(began_s, began_s + request.deadline_s)
    if (ends_s := slurm.end_time()) is not None:
        return Deadline(began_s, time.monotonic() + ends_s - time.time())
    return None


def _is_finish_due(ended: Ended) -> bool:
    return ended.code == Exit.FINISHED and not ended.text


def _shut_down(network: MpiNetwork, ended: Ended) -> None:
    """Close the network together with the other ranks, or else abort the job."""
    if (network.rank == 0 and not _is_finish_due(ended)) or not ended.orderly:
        stopped = ended.code == Exit.STOPPED
        environment.report_outcome("silent" if ended.silent else "stopped" if stopped else "ended")
    if not (ended.orderly and network.close(_TASKS_EXIT_S + _SHUTDOWN_S + _CLEANING_S)):
        if _is_finish_due(ended):
            _abort_unfinished(network, "a rank did not join the shutdown")
        network.abort(ended.code)


def _abort_unfinished(network: MpiNetwork, cause: str) -> NoReturn:
    """Abort with exit 75, since exit 0 would say that `finish` has returned."""
    environment.report_outcome("silent")
    print(
        f"The run is finished, but {cause}.\nRun the same line again to have `finish` called.",
        file=sys.stderr,
    )
    network.abort(Exit.STOPPED)


class _Job:
    """This rank's part in a job whose ranks have all loaded the program and see the directory."""

    def __init__(
        self,
        request: JobRequest,
        display: Display,
        network: MpiNetwork,
        signals: Signals,
        initial: InitialState,
    ) -> None:
        self._display, self._network = display, network
        self._signals, self._initial = signals, initial
        options = self._options = replace(request.options, hash_seed=hash_seed())
        pin = options.placement != "unpinned"
        self._affinity = Affinity(network.exchange, network.rank, pin, options.cpus_per_rank)
        if options.gpus_per_rank:
            take_gpus(network, options.gpus_per_rank)
        environment.limit_threads(self._affinity.cpus)
        hosts = [binding.host for binding in self._affinity.bindings]
        self._program, self._id = load_everywhere(
            network, request.program, request.arguments, hosts
        )
        signals.take_back()
        self._idle_wait = IdleWait(options.wait, self._affinity.binding.shared)
        label = str(request.directory or f"{self._program.loaded.name}.run")
        self._disk = ThreadedDisk(initial.folder / label, label, self._idle_wait.wake)
        probe(self._disk, self._id, network.rank, hosts, partial(agree, network))
        busy_file = self._disk.root / heartbeats.watchdog_name(self._id, network.rank)
        self._watchdog = Watchdog(busy_file, options.lease_ttl_s / RENEWALS_PER_TTL)
        self._watchdog.adopt_shared_memory()

    def work(self, deadline: Deadline | None) -> Ended:
        """Run the rank until the job ends, and report how it did."""
        network, number, disk = self._network, self._network.rank, self._disk
        idle_wait, watchdog, affinity = self._idle_wait, self._watchdog, self._affinity
        clock = RealClock(watchdog.paused_s)
        spawn = partial(TaskProcess, watchdog, idle_wait.wake_write_fd, self._initial)
        setup = setup_frame(self._program.loaded, self._initial, disk.root)
        tasks = RealTasks(spawn, setup, self._signals, clock.running_s)
        log = partial(self._display.log, number)
        beside = watchdog, idle_wait.wake_write_fd, self._initial, tasks.inputs
        script = RealScript(partial(ScriptProcess, *beside), setup, self._signals)
        ports = Ports(network, disk, clock, tasks, log, idle_wait, script)
        rank = Rank(JobConfig(self._id, ports, self._program, self._options), affinity.bindings)
        if any(spec.is_columns for spec in specs_of(self._program.loaded).values()):
            keep_freed_memory()
        heartbeat_writer = HeartbeatWriter(disk, self._id, number, rank)
        parts = network, tasks, idle_wait, watchdog, affinity, heartbeat_writer, self._signals
        ended = MainLoop(rank, *parts, deadline, log, self._display.progress).run()

        tasks.close(_TASKS_EXIT_S if ended.code in (Exit.FINISHED, Exit.FAILED) else 1.0)
        committed = ended.code in (Exit.FINISHED, Exit.FAILED, Exit.STOPPED) and ended.orderly
        disk.wait(_CLEANING_S if committed else 1.0)
        reports = number == 0 or not ended.orderly
        is_newest = rank.has_refenced and ended.code != Exit.FENCED
        heartbeat_writer.end(rank.heartbeat() if reports and is_newest else None)
        try:
            if reports:
                self._display.conclude(ended, self._open)
        except Halt as halt:  # The other ranks know nothing of it, and would wait for `finish`.
            print(halt, file=sys.stderr)
            environment.report_outcome("ended")
            network.abort(halt.code)
        return ended

    def end(self, ended: Ended) -> int:
        """After the shutdown: have the first rank call `finish`, and return the exit code."""
        code = ended.code
        if code == Exit.FINISHED:
            if self._network.rank == 0 and _is_finish_due(ended):
                try:
                    code = exit_code_of(self._finish)
                except OSError as error:
                    print(storage_failed(self._disk, error), file=sys.stderr)
                    code = Exit.STORAGE
                environment.report_outcome("ended")
            code = self._first_ranks_code(code)
        self._watchdog.close()
        return code

    def _first_ranks_code(self, code: int) -> int:
        """Wait until `finish` has ended on the first rank, and return that rank's exit code."""
        number = self._network.rank
        log = partial(self._display.log, 1) if number == 1 else None
        first = FirstRankWatch(self._disk, self._id, self._options.lease_ttl_s, log)

        def is_lost() -> bool:
            self._watchdog.tick()
            return number != 0 and first.is_lost()

        if (agreed := self._network.first_ranks_code(code, is_lost)) is None:
            _abort_unfinished(self._network, "rank 0 fell silent")
        return agreed

    def _open(self) -> Run:
        return Run(RealDisk(self._disk.root, self._disk.label), DecodeMode.JOB)

    def _finish(self) -> int:
        head = Ledger(self._disk).head()
        if head is None or head.is_refence or head.state != "finished":
            raise TakenOver(
                f"Another job has gone on with {self._disk.label}, and will call `finish`. "
                "This one stops, and has harmed nothing."
            )
        if finish := getattr(self._program.loaded.module, "finish", None):
            self._signals.restore()
            current.context = self._program.context(self._options.seed)
            run = self._open()
            note_finish(self._disk, head.job, has_failed=False)
            try:
                finish(run)
            except SystemExit as exiting:
                if exiting.code:
                    note_finish(self._disk, head.job, has_failed=True)
                    raise
            except USER_ERRORS as error:
                reraise_if_internal(error)
                note_finish(self._disk, head.job, has_failed=True)
                raise Halt(
                    f"{format_traceback(error)}\n`finish` failed. The run itself is finished and "
                    "kept: correct `finish`, and run the same line again."
                ) from None
        sys.stdout.flush()
        mark_over(self._disk, head)
        return Exit.FINISHED
