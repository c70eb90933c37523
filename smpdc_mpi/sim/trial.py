"""One seed of the workload, with a reader beside it: `python -m smpdc_mpi.sim.trial SEED`."""

import sys
from collections.abc import Sequence
from functools import cache

from smpdc_mpi.flows.errors import Damaged, Exit, Refused
from smpdc_mpi.runtime.loading import Loaded, adopt
from smpdc_mpi.sim import workload
from smpdc_mpi.sim.checkers import Violation
from smpdc_mpi.sim.faults import FAULTS, Fault
from smpdc_mpi.sim.scheduler import Thread
from smpdc_mpi.sim.simulation import RunFailed, Simulation
from smpdc_mpi.store.run import Run
from smpdc_mpi.store.verification import verify

_READS_APART_S = 0.05


@cache
def _loaded() -> Loaded:
    return adopt(workload)


@cache
def _undisturbed() -> list[object]:
    return sorted(Simulation(_loaded(), [], 1, 0, ()).run().results())


class Trial:
    def __init__(
        self,
        seed: int,
        faults: Sequence[Fault] = FAULTS,
        ranks: int | None = None,
        workers_per_master: int | None = None,
    ) -> None:
        self._expected = _undisturbed()
        self._seed = seed
        self._seen: list[list[object]] = []
        arguments = [seed % 3 == 0]
        self.simulation = Simulation(
            _loaded(), arguments, ranks or 2 + seed % 4, seed, faults, workers_per_master
        )
        self.simulation.bystanders.append(Thread(self.simulation.cluster.scheduler, self._read))

    def run(self) -> Run:
        """Raises `Violation`, with the command that repeats it."""
        try:
            return self._checked()
        except Violation as violation:
            violation.add_note(f"To repeat it: python -m smpdc_mpi.sim.trial {self._seed}")
            raise

    def _checked(self) -> Run:
        try:
            run = self.simulation.run()
        except RunFailed as failure:
            invariant = "exactly once" if failure.code == Exit.FAILED else "progress"
            raise Violation(invariant, str(failure)) from None
        for invariant, how in workload.faults_in(run):
            raise Violation(invariant, how)
        results = list(run.results())
        if sorted(results) != self._expected:
            raise Violation("exactly once", "the results differ from an undisturbed run's")
        if any(seen != results[: len(seen)] for seen in self._seen):
            raise Violation("nothing early", "a reader saw results that the run does not hold")
        verify(self.simulation.cluster.volume)
        return run

    def _read(self) -> None:
        cluster = self.simulation.cluster
        disk = cluster.disk()
        while True:
            cluster.scheduler.current.sleep(cluster.scheduler.about(_READS_APART_S))
            try:
                self._seen.append(list(Run(disk).results()))
            except Refused:  # There is no run yet.
                continue
            except Damaged as damage:
                raise Violation("nothing named is missing", f"to a reader, {damage}") from None


if __name__ == "__main__":
    trial = Trial(int(sys.argv[1]))
    try:
        trial.run()
    finally:
        print("\n".join(trial.simulation.cluster.log))
