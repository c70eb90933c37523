"""A simulated job: the real `Rank` on each of its simulated processes."""

from collections import deque
from collections.abc import Callable
from math import inf

from smpdc_mpi.core.topology import CpuBinding, Observation
from smpdc_mpi.flows import values
from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.program.arguments import bind
from smpdc_mpi.program.definition import prepared
from smpdc_mpi.runtime.control.coordinator import Coordinator
from smpdc_mpi.runtime.control.shutdown import Ended
from smpdc_mpi.runtime.engine.job_state import JobConfig
from smpdc_mpi.runtime.incarnation import Incarnation
from smpdc_mpi.runtime.options import Options
from smpdc_mpi.runtime.ports import Ports
from smpdc_mpi.runtime.rank import Rank
from smpdc_mpi.sim.cluster import Cluster
from smpdc_mpi.sim.lifecycle import ObservedRank
from smpdc_mpi.sim.network import SimNetwork, Switch
from smpdc_mpi.sim.scheduler import Thread
from smpdc_mpi.sim.script import SimScript
from smpdc_mpi.sim.tasks import SimTasks
from smpdc_mpi.sim.ticker import SimTicker
from smpdc_mpi.store import heartbeats
from smpdc_mpi.store.finished import mark_over

_SHORTEST_SLEEP_S = 0.001
_LONGEST_SLEEP_S = 0.05
# The share of steps that begin as a spinning rank's do.
_POLLS = 0.5


class Process:
    """One rank's simulated process: its main loop, its disk writer and its task process."""

    def __init__(self, job: "Job", cluster: Cluster, network: SimNetwork) -> None:
        self.rank: Rank | None = None
        self.pending_calls: deque[Callable[[Rank], object]] = deque()
        """Called between two steps, which is when a real rank acts on a signal or a command."""
        self._job = job
        self._cluster = cluster
        self._network = network
        self._step_has_taken_time = False
        self._interpreter = cluster.interpreters.new()
        self._ticker = SimTicker(
            cluster.scheduler, cluster.conditions, cluster.happened, self._work
        )
        self._interpreter.ticker = self._ticker if cluster.conditions.ticks else None
        self.thread = Thread(cluster.scheduler, self._run, self._interpreter.enter)
        self.disk = cluster.disk(self.thread)
        self.tasks = SimTasks(cluster, self.disk, self.thread.wake)
        self.script = SimScript(cluster, self.disk, self.tasks.inputs, self.thread.wake)
        network.on_arrival = self.disk.on_done = self.thread.wake

    @property
    def threads(self) -> list[Thread]:
        threads = self.thread, self.disk.writer, self.tasks.thread, self.script.thread
        return [each for each in threads if each]

    def _run(self) -> None:
        cluster, loaded, job = self._cluster, self._interpreter.loaded, self._job
        program = prepared(loaded, bind(loaded.entry, values.decode(cluster.arguments)))
        ports = Ports(
            self._network,
            self.disk,
            cluster.clock,
            self.tasks,
            cluster.note,
            self._ticker,
            self.script,
        )
        config = JobConfig(job.id, ports, program, job.options)
        rank = self.rank = ObservedRank(config, list(job.bindings), cluster.lifecycle)
        self._interpreter.bind = lambda: (
            rank.incarnation.engine.enter() if rank.incarnation else None
        )
        self._step_until_ended(rank)
        assert rank.ended is not None
        self.tasks.kill()
        while rank.ended.orderly and self.disk.jobs:
            self.thread.sleep(_LONGEST_SLEEP_S, lightly=True)
        if self._network.rank == 0 or not rank.ended.orderly:
            heartbeats.write(self.disk, heartbeats.heartbeat_name(job.id), rank.heartbeat())
            job.ended = job.ended or rank.ended
            if rank.ended.code == Exit.FINISHED:  # As if `finish` had returned.
                mark_over(cluster.volume, cluster.checkers.history[-1])

    def _work(self) -> None:
        """Take the step's time, once. Before handlers run, the rank measures it as load."""
        if not self._step_has_taken_time:
            self._step_has_taken_time = True
            self.thread.sleep(self._cluster.scheduler.about(self._cluster.conditions.step_s))

    def _step_until_ended(self, rank: Rank) -> None:
        cluster, scheduler = self._cluster, self._cluster.scheduler
        worked_s = scheduler.now_s
        while not rank.ended:
            while self.pending_calls:
                self.pending_calls.popleft()(rank)
            self._step_has_taken_time = False
            if rank.step(self._network.receive if scheduler.chance(_POLLS) else None):
                cluster.steps += 1
                self._work()
                worked_s = scheduler.now_s
            elif rank.eager or self._network.arrived:
                self.thread.sleep(scheduler.about(cluster.conditions.network_s))
            else:
                self._ticker.running = False
                idle_s = scheduler.now_s - worked_s
                sleep_s = min(max(2 * idle_s, _SHORTEST_SLEEP_S), _LONGEST_SLEEP_S)
                self.thread.sleep(sleep_s, lightly=True)


def _bindings(ranks: int, wanted_cpus: list[list[int]]) -> list[CpuBinding]:
    """Rank n has CPU n. Where no rank would suit a class, one has that class's CPU as well."""
    cpus = [{rank} for rank in range(ranks)]
    for wanted in wanted_cpus:
        if min(wanted) >= ranks:
            cpus[min(wanted) % ranks].add(min(wanted))
    return [
        CpuBinding(
            f"host{rank}", own, own, Observation(own, 0.0, "simulated"), core=rank, bound=True
        )
        for rank, own in enumerate(tuple(sorted(each)) for each in cpus)
    ]


class Job:
    """One launch of the program: its processes and the network between them."""

    def __init__(self, cluster: Cluster, ranks: int, options: Options) -> None:
        self.id = cluster.clock.nonce()
        self.ended: Ended | None = None
        self.options = options
        self.bindings = _bindings(ranks, cluster.wanted_cpus)
        self.requests = 0
        self.asked_to_move: dict[tuple[int, int], str] = {}
        """For each class and slot, the latest request."""
        self.switch = Switch(cluster, ranks)
        self.processes = [Process(self, cluster, network) for network in self.switch.endpoints]

    @property
    def threads(self) -> list[Thread]:
        return [thread for process in self.processes for thread in process.threads]

    @property
    def coordinator(self) -> Coordinator | None:
        first = self.processes[0].rank
        return first.incarnation.coordinator if first and first.incarnation else None

    @property
    def incarnations(self) -> list[Incarnation]:
        ranks = (process.rank for process in self.processes)
        return [rank.incarnation for rank in ranks if rank and rank.incarnation]

    @property
    def handled(self) -> int:
        """A count that changes while the job makes progress. Failures count as progress."""
        counts = (each.engine.counts() for each in self.incarnations)
        return sum(counters.handled + gauges.failed for counters, gauges in counts)

    @property
    def next_timer_s(self) -> float | None:
        """When the next timer is due, if the job has nothing else to wait for."""
        engines = [each.engine for each in self.incarnations]
        due_s = min((engine.next_timer_s for engine in engines), default=inf)
        if (
            len(engines) < len(self.processes)
            or due_s == inf
            or not (self.coordinator and self.coordinator.is_running)
            or any(each.busy or not each.all_acknowledged for each in engines)
            or (engines[0].has_idle_calls and not any(e.counts()[1].failed for e in engines))
        ):
            return None
        return due_s

    @property
    def over(self) -> bool:
        ended = self.ended
        return bool(ended and (not ended.orderly or all(p.thread.over for p in self.processes)))

    def kill(self) -> None:
        for thread in self.threads:
            thread.kill()
