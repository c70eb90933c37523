"""After a job: leaving the corpus folder clean, and counting what the farm has done."""

from dataclasses import dataclass

import smpdc_mpi as smp
from smpdc_mpi.farm.corpus import Corpus
from smpdc_mpi.farm.target import PASSED


def settle(corpus: Corpus, private_folders: set[str], run: smp.Run) -> None:
    """Publish the committed stages among these folders, and remove the others.

    `run` must be opened after the jobs that made them have ended or been fenced. The effects that
    wait in it will find their children public.
    """
    spent = set(private_folders)
    for result in run.results() if spent else ():
        if result["stage"] in spent and corpus.publish(result["stage"], result["children"]):
            spent.remove(result["stage"])  # The next job reports the damage.
    corpus.sweep(spent)


@dataclass
class Totals:
    """Over the run's whole life."""

    observations: int = 0
    generated: int = 0
    unique_children: int = 0
    failures: int = 0


def totals_of(run: smp.Run) -> Totals:
    totals, children = Totals(), set()
    for result in run.results():
        totals.observations += 1
        totals.generated += result["generated"]
        totals.failures += result["outcome"] != PASSED
        children.update(result["children"])
    if children:
        children -= {digest for digest, state in run.states("Input").items() if state["is_seed"]}
    totals.unique_children = len(children)
    return totals
