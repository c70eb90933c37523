"""Reads a launcher's and a scheduler's environment variables, and hides them from children."""

import fcntl
import os
import re
import signal
import stat
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from smpdc_mpi.flows.errors import Refused

OUTCOME_VARIABLE = "SMPDC_OUTCOME_FILE"
# A duration, since the clocks of two hosts may differ.
SINCE_LAUNCH_VARIABLE = "SMPDC_SECONDS_SINCE_LAUNCH"

# srun comes last: inside an allocation, mpirun starts its daemons with it.
_LAUNCHERS = (
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# Prefixes of the variables by which a process finds its launcher, or its place in the job.
_OF_A_RANK = re.compile(
    r"PMI_|PMIX_|HYDI_|I_MPI_HYDRA_UUID|MV2_COMM_WORLD_|MPIRUN_|PALS_|JSM_NAMESPACE_"
    r"|ORTE_|PRTE_|OPAL_USER_"
    r"|OMPI_(COMM_WORLD_|WORLD_|UNIVERSE_SIZE|APP_CTX_|NUM_APP_CTX|FIRST_RANKS|ARGV|COMMAND"
    r"|FILE_LOCATION|PARENT_PORT|TOOL_NAME|VERSION)"
    # Libraries take SLURM_NTASKS to mean that the others are there, so all of them go.
    r"|SLURM_(NTASKS|NPROCS|PROCID|GTIDS|TASK_PID|STEP|SRUN_COMM_|CPU_BIND|PMI)"
    rf"|{OUTCOME_VARIABLE}|{SINCE_LAUNCH_VARIABLE}"
)
# The exceptions: what a program picks its GPU by, and what the user has set.
_LOCAL_OR_SETTING = re.compile(
    r".*_(LOCAL_RANK|LOCAL_RANKID|LOCAL_SIZE|NODE_RANK)$|SLURM_STEP_GPUS"
    r"|(PMIX|PRTE)_(MCA_|PREFIX|INSTALL_PREFIX|ALLOW_)|SLURM_PMIX_(DIRECT|TIMEOUT|FENCE)"
)
# Open MPI passes some facts about the job as if they were settings.
_LAUNCHERS_PARAMETER = re.compile(
    r"(OMPI|PRTE)_MCA_(ess|pmix$|num_procs|initial_wdir|cpu_type|shmem_RUNTIME_QUERY_hint"
    r"|(orte|prte)_(ess_|hnp_uri|local_daemon_uri|parent_uri|launch$|app_num|num_|node_regex"
    r"|top_session_dir|jobfam_session_dir|precondition_transports|bound_at_launch|cpu_type))"
)
# Slurm numbers its own steps (batch, extern, interactive) from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_PR_SET_PDEATHSIG = 1

# Each variable, with threadpoolctl's name for the library that reads it.
_THREAD_VARIABLES = {
    "OMP_NUM_THREADS": "openmp",
    "OPENBLAS_NUM_THREADS": "openblas",
    "MKL_NUM_THREADS": "mkl",
    "BLIS_NUM_THREADS": "blis",
    "VECLIB_MAXIMUM_THREADS": "accelerate",
    "NUMEXPR_NUM_THREADS": "numexpr",
}
_our_thread_counts: dict[str, str] = {}
_our_devices: dict[str, str] = {}


def launcher_view() -> tuple[int, int] | None:
    """This process's rank and the job's size as the launcher sees them, if one started it."""
    found = _find_launcher()
    return None if found is None else found[1:]


def check_world(size: int) -> None:
    """Refuse a job whose copies each take themselves for the only rank."""
    found = _find_launcher()
    if found is None or size > 1:
        return
    launcher, _, copies = found
    if copies > 1:
        raise Refused(
            f"{copies} copies were started by {launcher}, but MPI sees each as a job of one rank: "
            "the launcher does not belong to the MPI library that mpi4py loads.\n"
            f"Use `smpdc launch -n {copies} ...`, which finds the right one. "
            "With srun, export SLURM_MPI_TYPE=pmi2 for MPICH, or pmix for Open MPI."
        )


def check_library(version: str) -> None:
    """Refuse, ahead of MPI's start, the one mismatch that would abort in the middle of it."""
    copies = os.environ.get("OMPI_COMM_WORLD_SIZE")
    if copies and version.startswith("MPICH") and "pmix" not in version.lower():
        raise Refused(
            "This job was started by Open MPI's mpirun, but mpi4py loads MPICH.\n"
            f"Use `smpdc launch -n {copies} ...`, which finds the right launcher."
        )


def child_environment() -> dict[str, str]:
    """This process's environment, without whatever would make a child take itself for a rank."""
    return {name: value for name, value in os.environ.items() if not _is_of_a_rank(name)}


def _is_of_a_rank(name: str) -> bool:
    if _LAUNCHERS_PARAMETER.match(name):
        return True
    return bool(_OF_A_RANK.match(name)) and not _LOCAL_OR_SETTING.match(name)


def die_with_parent(parent_pid: int | None = None, by: int = signal.SIGKILL) -> None:
    """Have Linux end this process when the thread that started it ends.

    A child that was told `parent_pid` also notices a parent that died before this call.
    """
    if sys.platform != "linux":
        return
    import ctypes

    parent_pid = parent_pid or os.getppid()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(by))
    if os.getppid() != parent_pid:
        os.kill(os.getpid(), signal.SIGKILL)


def since_launch_s() -> float:
    """How long `smpdc launch`, if it started this job, had been running by then."""
    return float(os.environ.get(SINCE_LAUNCH_VARIABLE, 0))


def report_outcome(word: Literal["started", "silent", "stopped", "ended"]) -> None:
    """Tell `smpdc launch`, if it started this job and is still there, how far the job has got."""
    if name := os.environ.get(OUTCOME_VARIABLE):
        with suppress(OSError), Path(name).open("r+") as outcome:
            outcome.write(word)
            outcome.truncate()


def hand_over_output() -> None:
    """Wait until the launcher has what was printed. It drops the rest when a job aborts."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    deadline = time.monotonic() + 2
    while (_is_unread_pipe(1) or _is_unread_pipe(2)) and time.monotonic() < deadline:
        time.sleep(0.005)
    # Its daemon has read the last line by now, but may not have passed it on.
    time.sleep(0.1)


def limit_threads(cpus: int) -> None:
    """Give BLAS and OpenMP `cpus` threads, here and in children, unless the user chose a number.

    It costs nothing if it is called before NumPy is imported.
    """
    if _is_thread_count_from_pbs():
        del os.environ["OMP_NUM_THREADS"]
    ours = [
        name for name in _THREAD_VARIABLES if os.environ.get(name) == _our_thread_counts.get(name)
    ]
    # The other libraries fall back on OpenMP's count, so the user has chosen theirs too.
    if "OMP_NUM_THREADS" not in ours:
        return
    _our_thread_counts.update(dict.fromkeys(ours, str(cpus)))
    os.environ.update({name: str(cpus) for name in ours})
    if "numpy" in sys.modules:
        from threadpoolctl import ThreadpoolController

        libraries = [_THREAD_VARIABLES[name] for name in ours]
        ThreadpoolController().select(internal_api=libraries).limit(limits=cpus)


def set_visible_devices(variables: dict[str, str]) -> None:
    """Set the variables that name this rank's GPUs, here and in children."""
    _our_devices.update(variables)
    os.environ.update(variables)


def resource_variables() -> dict[str, str]:
    """The variables that `limit_threads` and `set_visible_devices` have set."""
    return _our_thread_counts | _our_devices


def _is_thread_count_from_pbs() -> bool:
    """PBS gives every job OMP_NUM_THREADS and NCPUS, by default the CPUs of a whole chunk."""
    count = os.environ.get("OMP_NUM_THREADS")
    is_like_pbs = "PBS_JOBID" in os.environ and count == os.environ.get("NCPUS", "")
    return is_like_pbs and "OMP_NUM_THREADS" not in _our_thread_counts


def _find_launcher() -> tuple[str, int, int] | None:
    for launcher, rank_variable, size_variable in _LAUNCHERS:
        rank, size = os.environ.get(rank_variable, ""), os.environ.get(size_variable, "")
        if rank.isdecimal() and size.isdecimal() and (launcher != "srun" or _in_srun_step()):
            return launcher, int(rank), int(size)
    return None


def _in_srun_step() -> bool:
    """A batch script and an interactive shell have a task's variables too, but are no ranks."""
    step = os.environ.get("SLURM_STEP_ID", "")
    in_shell = "SLURM_PTY_PORT" in os.environ
    return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP and not in_shell


def unread_bytes(descriptor: int) -> int:
    """How much is waiting in a pipe, or in the next datagram of a socket."""
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


def _is_unread_pipe(descriptor: int) -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode) and unread_bytes(descriptor) > 0
    return False
