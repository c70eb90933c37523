"""A real Slurm of one node on loopback, with its own folder, ports and munge key.

    python experiments/local_slurm.py [COMMAND...]

runs COMMAND, or a shell, with sbatch and the rest pointed at that Slurm, and stops it afterwards.
It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. For srun --mpi=pmix, which
Open MPI wants, Slurm also needs libpmix-dev.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from namespaces import HOSTS, LOGIN, OVER_TCP, Cluster
from waiting import until

# More than the machine may have, so that jobs which mostly sleep can run side by side.
CPUS = 16
CONFIGURATION = """\
ClusterName=local
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=20
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
FirstJobId={first_job}
MailProg=/bin/true
MinJobAge=3600
SchedulerParameters=sched_interval=5
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
{lines}
PartitionName=normal Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, folder: Path, cluster: Cluster | None) -> None:
        self._login = cluster.on("login") if cluster else []
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_"))
        }
        self.environment = inherited | {"SLURM_CONF": str(folder / "slurm.conf")}
        if cluster:
            # Between nodes, the mpich wheel can send srun longer lines than it takes. They seem to
            # be padded with whatever was in memory, and zeros are sent short.
            self.environment |= OVER_TCP | {"MALLOC_PERTURB_": "255"}

    def ask(self, *command: str, cwd: Path | None = None) -> str:
        line = [*self._login, *command]
        return subprocess.check_output(line, env=self.environment, cwd=cwd, text=True).strip()

    def cancel_everything(self) -> None:
        if jobs := self.ask("squeue", "--noheader", "--format=%A").split():
            self.ask("scancel", *jobs)
        until(lambda: not self.ask("squeue", "--noheader"), "the jobs to end", pause_s=0.5)


@contextmanager
def local_slurm(settings: Sequence[str] = (), cluster: Cluster | None = None) -> Iterator[Slurm]:
    """`settings` are further lines of slurm.conf. With `cluster`, its hosts are the nodes."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        sys.exit("Run this as root, after: apt-get install slurmctld slurmd slurm-client munge")
    # So that the daemons are stopped then, too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        slurm = Slurm(folder, cluster)
        _configure(folder, settings, on_hosts=bool(cluster))

        def start(*command: str, host: str = "login") -> None:
            line = cluster.on(host, *command) if cluster else command
            with (folder / f"{command[0]}.out").open("a") as log:
                daemon = subprocess.Popen(
                    line, env=slurm.environment, stdout=log, stderr=log, start_new_session=True
                )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = ("socket", "key-file", "pid-file", "seed-file")
        start("munged", "--foreground", *(f"--{name}={folder}/munge.{name}" for name in files))
        try:
            until((folder / "munge.socket").exists, "munged", 20)
            start("slurmctld", "-D")
            for node in HOSTS if cluster else [""]:
                start("slurmd", "-D", host=node)
            until(
                lambda: slurm.ask("sinfo", "--noheader", "--format=%T") == "idle",
                "the nodes",
                60,
                pause_s=0.5,
            )
        except (TimeoutError, subprocess.CalledProcessError) as error:
            error.add_note("".join(log.read_text() for log in folder.glob("*.out")))
            raise
        stack.callback(slurm.cancel_everything)
        yield slurm


def _configure(folder: Path, settings: Sequence[str], on_hosts: bool) -> None:
    folder.chmod(0o711)  # munged insists that its socket can be reached.
    here = {socket.gethostname().partition(".")[0]: "127.0.0.1"}
    controller, nodes = (LOGIN, HOSTS) if on_hosts else (here, here)
    for name in ("state", *(f"spool-{node}" for node in nodes)):
        (folder / name).mkdir()
    key = folder / "munge.key-file"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    ((host, address),) = controller.items()
    lines = [*settings, *(f"NodeName={node} NodeAddr={nodes[node]} CPUs={CPUS}" for node in nodes)]
    if on_hosts:
        lines.append("TmpFS=/dev/shm")  # Each node's PMIx needs a folder of its own.
    # MPI names its shared memory after the job, so two such Slurms must not count alike.
    first_job = ports[0] * 1000
    text = CONFIGURATION.format(
        host=host,
        address=address,
        ports=ports,
        folder=folder,
        lines="\n".join(lines),
        first_job=first_job,
    )
    (folder / "slurm.conf").write_text(text)
    # No cgroups are used, but slurmd fails to guess their version in a network namespace.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    command = parser.parse_args().command or ["bash"]
    with local_slurm() as started:
        code = subprocess.call(command, env=started.environment)
    sys.exit(code)
