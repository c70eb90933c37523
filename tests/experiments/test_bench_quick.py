import random
import sys
from dataclasses import replace

import pytest

import smpdc_mpi as smp
from experiments.bench import answers, launchers, table, turns
from experiments.bench.model import Measurement
from experiments.bench.report import reports_in
from experiments.bench.works import all_works
from experiments.bench.works.contenders import BATCHED, CHUNKED, PRODUCT, SUBMITTED
from experiments.bench.works.messages import TWIN
from experiments.bench.works.sends import KINDS

WORKS = {work.name: work for work in all_works(quick=True)}
# Each of the product's programs once. The other works run the same ones with other options.
SAMPLES = [
    ("keyed-count", BATCHED),
    ("trivial", PRODUCT),
    ("ping-pong", PRODUCT),
    ("keyed-count", TWIN),
    ("words", PRODUCT),
    ("jacobi", PRODUCT),
    ("calls", CHUNKED),
    ("calls", SUBMITTED),
    *((f"written-{kind}", PRODUCT) for kind in ("changing", "shared", "parts")),
    ("farm", PRODUCT),
    ("heavy-tail", PRODUCT),
    ("scaling", PRODUCT),
    ("skewed", PRODUCT),
    ("move", PRODUCT),
    ("memory", PRODUCT),
    ("idle", PRODUCT),
    ("few-active", PRODUCT),
    *((name, PRODUCT) for name in ("column-count", "k-mers", "bfs", "pagerank", "epidemic")),
    ("sparse-columns", "smpdc, resuming"),
]


@pytest.mark.parametrize(("name", "contender"), SAMPLES)
@pytest.mark.slow
def test_a_tiny_sample_gives_the_right_answer_and_the_figures_of_its_goals(
    name, contender, tmp_path
):
    work = WORKS[name]
    work = replace(work, contenders=[each for each in work.contenders if each.name == contender])
    settings = turns.Settings(tmp_path, sys.executable, quick=True)
    series = turns.measure(work, settings, random.Random(0))
    assert series[contender].failure == ""
    assert series[contender].metrics["rate"][0] > 0
    assert work.title in table.render([(work, Measurement(True, {}, series))])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_send_gives_the_keyed_count(kind, capsys):
    """Simulated, which is quicker than five more launches."""
    # Imported by every worker, its flow classes would join other tests' programs.
    run = smp.simulate(launchers.HERE / "programs" / "sends.py", 100, kind, ranks=2, faults=False)
    sys.modules.pop("sends").finish(run)
    [report] = reports_in(capsys.readouterr().out)
    assert report.answer == answers.keyed_count(100)
