"""The reference and the list of examples are complete, and the samples in the manual work.

`test_docs.py` types the pages' commands. These are the samples that it cannot run as they stand.
"""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import ROOT

import smpdc_mpi as smp
from experiments import reference
from experiments.waiting import until


def block(page, word):
    blocks = re.findall(r"^```\w+\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return next(each for each in blocks if word in each)


def listed():
    """The members that the reference lists under each name of `smp`."""
    entries = re.findall(r"^- `smp\.(\w+).*\n((?:  - .*\n)*)", reference.PAGE.read_text(), re.M)
    return {name: set(re.findall(r"^  - `(\w+)", members, re.M)) for name, members in entries}


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "Run python -m experiments.reference."


def test_the_reference_has_every_public_name():
    assert set(listed()) == set(smp.__all__), "Add it to SECTIONS in experiments/reference.py."


def test_the_reference_has_every_public_member():
    for name, members in listed().items():
        if inspect.isclass(cls := getattr(smp, name)):
            own = {*vars(cls), *inspect.get_annotations(cls)}
            assert members == {each for each in own if not each.startswith("_")}, name


def test_every_example_is_listed():
    table = (ROOT / "docs/recipes.md").read_text().partition("## Examples")[2]
    examples = {path.name for path in (ROOT / "examples").iterdir() if path.suffix != ".run"}
    assert set(re.findall(r"\(\.\./examples/(.*?)\)", table)) == examples - {"__pycache__"}


@pytest.mark.parametrize(
    ("page", "name", "answer"),
    [
        ("README.md", "trials", "2646700"),
        pytest.param("docs/tutorial.md", "collatz", "999,999 numbers", marks=pytest.mark.slow),
    ],
)
def test_the_job_that_a_page_kills_goes_on_from_its_commit(shell, page, name, answer):
    """The page kills it after some seconds, and this test once it has committed some work."""
    shell.write(f"{name}.py", block(page, f"# {name}.py"))
    words = block(page, "timeout -s KILL").partition("-m smpdc_mpi")[2].split()
    live = shell.start(*words, np=2)
    until(lambda: (head := shell.head(f"{name}.run")) and head.life.handled > 9, "a commit")
    live.kill()
    assert shell.status(f"{name}.run")["state"] == "interrupted"
    done = shell.smpdc(*words, np=3)
    assert answer in done.out
    assert re.search(r"Resuming .* \([1-9][\d,]+ handled", done.err)
    assert name != "trials" or re.search(r"Calls: [1-9]\d+ reused, [1-9]\d* run\.", done.err)


def test_the_recipe_for_gpus_gives_each_call_one(shell):
    shell.write("devices.py", block("docs/recipes.md", "# devices.py"))
    done = subprocess.run(
        block("docs/recipes.md", "run devices.py").replace("uv run ", ""),
        shell=True,
        cwd=shell.folder,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "GPUs in a call: 1\n", done.stderr


def test_the_recipe_for_debugging_opens_pdb_in_the_task(shell):
    shell.write("roots.py", block("docs/recipes.md", "# roots.py"))
    shell.smpdc("run", "roots.py", code=1)
    task = shell.smpdc("tasks", "roots.run", "--failed").out.split()[0]
    done = shell.smpdc("debug", "roots.run", task, code=1)
    assert re.search(r"roots.py\(8\)root\(\).*\(Pdb\)", done.out, re.DOTALL)


def test_the_readmes_columns_count_each_digit(desk):
    run = desk.run(block("README.md", "# digits.py"), faults=False)
    assert run.columns("Digit")["count"].tolist() == [100_000] * 10


def test_the_search_on_the_page_about_columns_finds_the_distances(desk):
    main = """
def main():
    Vertex.at([0, 0, 1, 2, 3, 4]).link([1, 2, 2, 3, 0, 0])
    smp.wait()
    Vertex.at(0).reach(0)
"""
    run = desk.run("import numpy as np\n" + block("docs/columns.md", "class Vertex") + main)
    assert run.columns("Vertex")["distance"].tolist() == [0, 1, 1, 2, 2**30]


def test_the_cached_property_on_the_page_about_programs_gives_a_flow_its_rows(desk):
    np.save("points.npy", np.arange(20))
    rest = """
    def rows(self):
        smp.emit(self.points.tolist())

def start(): Block.at(3).rows()
"""
    program = "import functools, numpy as np\n" + block("docs/programs.md", "class Block") + rest
    assert desk.results(program) == [[3, 11, 19]]
