"""The simulator under a script: the test says what happens, and when."""

import sys
from collections import Counter, defaultdict

import cast_of_flows

from smpdc_mpi.core import messages
from smpdc_mpi.core.topology import CpuBinding, Observation
from smpdc_mpi.flows import rows, values
from smpdc_mpi.flows.keys import address_of
from smpdc_mpi.program.loader import adopt
from smpdc_mpi.runtime.options import Options, Tuning
from smpdc_mpi.sim.cluster import Cluster
from smpdc_mpi.sim.job import Job
from smpdc_mpi.sim.lifecycle import Sampling
from smpdc_mpi.store import inbox, requests
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.reader.run import Run

PATIENCE_S = 30


def seat_on(cpu, core=None, shared=False, generation=0):
    if cpu is None:
        return CpuBinding("sim", eligible=(), generation=generation)
    seen = Observation((cpu,), 1.0, "the simulator")
    core = cpu if core is None else core
    return CpuBinding(
        "sim", (cpu,), (cpu,), seen, core, shared=shared, bound=True, generation=generation
    )


class Stage:
    """Runs `cast_of_flows`, which stays unfinished and does whatever it is sent."""

    def __init__(self, seed, program=cast_of_flows):
        self.seed = seed
        self.cluster = Cluster(adopt(program), [], seed)
        self.cluster.lifecycle.sampling = Sampling(sys.maxsize, 1.0, sys.maxsize, sys.maxsize)
        self.cluster.lifecycle.on_step = self._note_step
        self.steps = defaultdict(list)
        """For each flow's label, the steps that it was seen to take."""
        self._step_counts = Counter()
        self.jobs = []
        self.notes = []
        self._appended = 0
        self._beat()

    def _note_step(self, flow, source, target):
        self.steps[flow].append((source, target))
        self._step_counts[source, target] += 1

    def path_of(self, flow):
        """The states that a flow was seen in, in order, with `|` where another took its name."""
        path = []
        for source, target in self.steps[flow]:
            path += [target] if path[-1:] == [source] else ["|"] * bool(path) + [source, target]
        return " ".join(path)

    def _beat(self):
        """Keep an event pending, or a lone thread would never return control to `until`."""
        self.cluster.scheduler.after(0.005, self._beat)

    def start(self, ranks=2, bindings=None, wait=True, slice_rows=1024, **options):
        options = {"commit_interval_s": 0.05, "placement": "pinned"} | options
        self.job = job = Job(
            self.cluster, ranks, Options(**options, tuning=Tuning(slice_rows=slice_rows))
        )
        self.jobs.append(job)
        bindings = bindings or [seat_on(cpu) for cpu in range(ranks)]
        for process in job.processes:
            process.pending_calls.append(
                lambda rank: setattr(rank.operator, "bindings", list(bindings))
            )
        if wait:
            self.until(lambda: self.head and self.head.job == job.id and self.head.epoch > 1)
        return job

    @property
    def head(self):
        history = self.cluster.checkers.history
        return history[-1] if history else None

    @property
    def run(self):
        return Run(self.cluster.volume)

    def parts(self, rank):
        return self.job.processes[rank].rank.incarnation.engine._parts

    def until(self, condition):
        scheduler = self.cluster.scheduler
        give_up_s = scheduler.now_s + PATIENCE_S
        while not condition():
            assert scheduler.now_s < give_up_s, f"waited in vain: {self.job.ended}"
            scheduler.advance()

    def wait(self, seconds):
        over = []
        self.cluster.scheduler.after(seconds, lambda: over.append(True))
        self.until(lambda: over)

    def settle(self):
        """Until a commit has taken in the whole inbox and holds nothing that could run."""
        self.until(lambda: self.head.inbox >= self._appended and self._runnable() == 0)
        number = self.head.number
        self.until(lambda: self.head.number > number)

    def _runnable(self):
        return self.head.gauges.to_come - self.head.gauges.timers

    def on(self, rank, call):
        """Run `call(rank)` between two of the rank's steps."""
        done = []
        self.job.processes[rank].pending_calls.append(lambda rank: done.append(call(rank)))
        self.until(lambda: done)
        return done[0]

    def _append(self, row):
        volume = self.cluster.volume
        run = Ledger(volume).origin(self.head.refence).run
        self._appended = inbox.append(
            volume, self.cluster.clock.nonce(), run, values.pack_rows(row)
        )

    def send(self, name, key, handler, *args):
        self._append([rows.SENT, None, values.encode((name, key, handler, list(args)))])

    def do(self, name, key, handler, *args):
        self.send(name, key, handler, *args)
        self.settle()

    def revoke(self, name, right):
        self._append([rows.REVOKE, name, right])
        self.settle()

    def ask(self, verb, *arguments):
        volume, request = self.cluster.volume, requests.Request(self.cluster.clock.nonce(), verb)
        request.arguments = list(arguments)
        requests.ask(volume, self.job.id, request)
        self.until(lambda: f"{request.id}.answer" in volume.names("inbox"))
        return requests.collect(volume, request.id)

    def move(self, name, key, rank):
        return self.ask("move", name, values.pack_rows([address_of(key)]), rank)

    def rebind(self, rank, binding):
        self.on(rank, lambda rank: rank.rebind(binding))

    def tap(self, rank, listener):
        """`listener(to, message)` sees what a rank sends, and returns true to swallow it."""
        switch, carry = self.job.switch, self.job.switch.carry

        def tapped(source, to, frame, payload):
            if source != rank or not listener(to, messages.decode(frame)):
                carry(source, to, frame, payload)

        switch.carry = tapped

    def inject(self, source, to, message):
        self.job.switch.endpoints[to].arrive((source, messages.encode(message), None))

    def events(self, *kinds):
        return [event for event in self.run.trace() if event.kind in kinds]

    def close(self):
        for job in self.jobs:
            job.kill()
        self.cluster.interpreters.restore()

    def summary(self):
        trace = [event._asdict() for event in self.run.trace()] if self.head else []
        steps = [[str(source), str(target), n] for (source, target), n in self._step_counts.items()]
        return {"seed": self.seed, "trace": trace, "steps": steps, "notes": self.notes}
