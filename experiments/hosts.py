"""Lose a host in the middle of a run, go on without it, and write artifacts/hosts.md.

`python experiments/hosts.py` installs each MPI wheel with uv, and plays all cases on it in a few
minutes. The tests play some of them on the MPI at hand. For what it needs, see namespaces.py.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from environments import mpi_of, on_each_mpi
from namespaces import HOSTS, Cluster, cluster_in
from ranks import is_rank
from reports import ROOT
from waiting import until

import smpdc_mpi as smp
from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.launch.hosts import ANSWER_S
from smpdc_mpi.store.ledger import Ledger

PROGRAM = Path(__file__).with_name("steps.py")
STEPS = 300
SMALLEST_PACKET_BYTES = 54
LEASE_TTL_S = 5


@dataclass(frozen=True)
class Cut:
    name: str
    old_hosts: tuple[str, ...]
    host: str


FIRST_RANK = Cut("The host of the rank that commits", ("node1", "node2"), "node1")
SECOND_RANK = Cut("The host of the other rank", ("node1", "node2"), "node2")
WHOLE_JOB = Cut("The job's only host, which goes on committing", ("node1", "node1"), "node1")


@dataclass(frozen=True)
class Loss:
    name: str
    how: Callable[[Cluster, str], None]
    host: str
    ranks_left: int = 2


FIRST_CUT_OFF = Loss("The first rank's host is cut off silently", Cluster.cut_off, "node1")
SECOND_CRASHES = Loss("Another host's processes die, and it stays down", Cluster.crash, "node2")
LOSSES = (
    Loss("A host's processes die, and it stays up", Cluster.kill_processes, "node2", 3),
    Loss("The first rank's host's processes die, and it stays down", Cluster.crash, "node1"),
    SECOND_CRASHES,
    FIRST_CUT_OFF,
    Loss("Another host is cut off silently", Cluster.cut_off, "node2"),
)


def go_on_without(cluster: Cluster, loss: Loss, folder: Path) -> str:
    """Fails unless one `smpdc launch` finishes the run. Gives the cells of the report."""
    directory, log = folder / "steps.run", folder / "launch.log"
    ledger = Ledger(RealDisk(directory))
    launch = ("launch", "-n", "3", "--restarts=1", f"--hosts={','.join(HOSTS)}")
    command = _command(f"--lease-ttl={LEASE_TTL_S}", pause_s=0.02, under=launch)
    job = cluster.log_in(command, log)

    def has_worked(incarnation: int) -> bool:
        has_ended, head = job.poll() is not None, ledger.head()
        if head and head.incarnation == incarnation and not head.is_refence:
            return head.life.results > ledger.read(head.refence).life.results
        assert not has_ended, log.read_text()
        return False

    until(lambda: has_worked(1), "the first job to commit", pause_s=0.05)
    lost_s = time.monotonic()
    loss.how(cluster, loss.host)
    until(lambda: has_worked(2), "the second job to commit", pause_s=0.05)
    cost_s = time.monotonic() - lost_s
    assert job.wait(120) == 0, log.read_text()
    last = ledger.head()
    cluster.reconnect(loss.host)
    until(lambda: not any(_ranks(cluster, host) for host in HOSTS), "the old ranks to end")

    assert last and ledger.head() == last, "the old job committed after the new one"
    ranks = ledger.read(last.refence).ranks
    assert ranks == loss.ranks_left, log.read_text()
    assert (f"No answer from {loss.host}." in log.read_text()) == (ranks < len(HOSTS))
    _check_answer(directory, log)
    return f"{ranks} | {cost_s:.0f} | {os.getloadavg()[0]:.0f}"


def take_over(cluster: Cluster, cut: Cut, folder: Path) -> str:
    """Fails unless one history results. Gives the cells of the report."""
    directory = folder / "steps.run"
    ledger = Ledger(RealDisk(directory))

    def committed() -> int:
        return head.life.results if (head := ledger.head()) else 0

    # With so long a lease, nothing but the takeover can end the old job.
    slowly = _command("--lease-ttl=3600", "--commit-interval=0.1", pause_s=0.4)
    old = cluster.start(cut.old_hosts, slowly, folder / "old.log")
    until(lambda: committed() >= 2, "the old job to commit")
    cluster.cut_off(cut.host)
    if set(cut.old_hosts) == {cut.host}:
        at_the_cut = committed()
        until(lambda: committed() > at_the_cut, "a commit after the cut")
    assert _ranks(cluster, cut.host), "the cut alone ended the ranks"

    before_bytes, log = cluster.bytes_between_hosts(), folder / "new.log"
    new = cluster.start([host for host in HOSTS if host != cut.host], _command(), log)
    assert new.wait(120) == 0, log.read_text()
    crossed_bytes, last = cluster.bytes_between_hosts() - before_bytes, ledger.head()
    cluster.reconnect(cut.host)
    assert old.wait(120) == Exit.FENCED, (folder / "old.log").read_text()
    until(lambda: not any(_ranks(cluster, host) for host in HOSTS), "the old ranks to end")

    assert last and (last.state, last.incarnation) == ("finished", 2)
    assert ledger.head() == last, "the old job committed after the new one"
    _check_answer(directory, log)
    inherited = ledger.read(last.refence).life.results
    assert 0 < inherited < STEPS
    assert crossed_bytes > (STEPS - inherited) * SMALLEST_PACKET_BYTES, "MPI went round the network"
    return f"{inherited} | {STEPS - inherited} | {crossed_bytes:,}"


def start_on_a_local_disk(cluster: Cluster, folder: Path) -> None:
    """Fails unless the job is refused, once and by the host's name."""
    directory, log = cluster.local_disk / "steps.run", folder / "refused.log"
    code = cluster.start(["node1", "node2"], _command(f"--dir={directory}"), log).wait(120)
    refusal = "The host node2 does not see the run directory"
    assert (code, log.read_text().count(f"{refusal} {directory}")) == (2, 1), log.read_text()


def _check_answer(directory: Path, log: Path) -> None:
    assert sorted(smp.open(directory).results()) == list(range(STEPS))
    assert f"Each of {STEPS} steps was taken once." in log.read_text()
    verify = [sys.executable, "-m", "smpdc_mpi", "verify", directory]
    subprocess.run(verify, check=True, stdout=subprocess.DEVNULL)


def _command(*options: str, pause_s: float = 0, under: Sequence[str] = ()) -> Sequence[str]:
    smpdc = ["/usr/bin/env", f"STEP_PAUSE_S={pause_s}", sys.executable, "-m", "smpdc_mpi"]
    return [*smpdc, *under, "run", str(PROGRAM), *options, "--", str(STEPS)]


def _ranks(cluster: Cluster, host: str) -> list[int]:
    return list(filter(is_rank, cluster.processes(host)))


def _play_here(scratch: Path) -> None:
    # So that the namespaces are removed then, too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mpi = mpi_of(sys.executable)
    for number, loss in enumerate(LOSSES):
        folder = scratch / f"loss{number}"
        with cluster_in(folder / "cluster") as cluster:
            print(f"loss| {mpi} | {loss.name} | {go_on_without(cluster, loss, folder)} |")
    for number, cut in enumerate((FIRST_RANK, SECOND_RANK, WHOLE_JOB)):
        folder = scratch / str(number)
        with cluster_in(folder / "cluster") as cluster:
            start_on_a_local_disk(cluster, folder)
            print(f"cut| {mpi} | {cut.name} | {take_over(cluster, cut, folder)} |")


def _write_report() -> None:
    printed = on_each_mpi(__file__, "--here").splitlines(keepends=True)
    losses, rows = (
        "".join(line.removeprefix(table) for line in printed if line.startswith(table))
        for table in ("loss", "cut")
    )
    report = f"""\
# A host is lost

`python experiments/hosts.py` wrote this page. The hosts are network namespaces of one machine that
talk over TCP and share its filesystem, so nothing here tests NFS or a parallel filesystem.

## `smpdc launch` goes on

`smpdc launch -n 3 --restarts 1 --hosts node1,node2,node3` runs on a fourth host. The seconds count
from the loss to the next job's first commit of new work. If the loss is silent, they include
`--lease-ttl {LEASE_TTL_S}`. If the host stays down, they include {ANSWER_S:g} s of waiting for it.
The load average is that of the whole machine, which has {os.cpu_count()} cores.

| MPI | The loss | Ranks afterwards | Seconds | Load average |
| --- | --- | --- | --- | --- |
{losses}
A row is written only if the command exited 0, each step counted once, `smpdc verify` passed, and no
old rank was left or had committed once the host was back.

## A new job takes over

A job of two ranks begins a chain of {STEPS} steps. One host then loses its network, but keeps its
processes and the filesystem. A new job on the two other hosts takes the run over.

| MPI | What is cut off | Old job's steps | New job's steps | Bytes between the new hosts |
| --- | --- | --- | --- | --- |
{rows}
A row is written only if all of this held:

- The new job finished, each step counted once, and `smpdc verify` passed.
- Once the host was back, the old job exited 77 with no rank left, and had committed nothing more.
- A job whose directory was on a local disk exited 2, and named the host that did not see it.
"""
    (ROOT / "artifacts" / "hosts.md").write_text(report)
    print(report)


if __name__ == "__main__":
    if sys.argv[1:] == ["--here"]:
        with tempfile.TemporaryDirectory() as name:
            _play_here(Path(name))
    else:
        _write_report()
