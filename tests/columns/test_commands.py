"""The commands on runs with columns, on real ranks."""

import json
import shutil
import subprocess
import sys

import h5py
import pytest
from click.testing import CliRunner
from jobs import until

import smpdc_mpi as smp
from smpdc_mpi.cli import revoke, send, status, steer, trace, verify
from smpdc_mpi.flows.errors import Refused

CELLS = """
    import operator, os, time
    from pathlib import Path
    from typing import Annotated
    import numpy as np
    import smpdc_mpi as smp

    class Cell(smp.Columns):
        n: smp.Column[np.int16] = 0
        luck: smp.Column[np.float64] = np.nan
        pair: Annotated[smp.Column[np.int64], 2] = 0
        seen: smp.Ragged[np.int64]

        def add(self, n: smp.Sum[np.int16], note: str = ""):
            self.n += n

        def see(self, values: smp.Ragged[np.int64], n: smp.Sum[np.int16] = 0):
            self.seen.extend(values)
            self.n += n

        def draw(self):
            self.luck[self.key % 2 == 0] = self.random(self.key % 2 == 0)
            self.close(self.key == 9)

        def total(self):
            self.pair[:, 0] = self.random() * 1000
            smp.submit(abs, -1)
            return int(self.n.sum())

        def tell(self):
            Log.at().note(len(self))
            smp.after(0, Cell.at(self.key).add, 1)

        def divide(self, by: smp.Column[np.int64]):
            self.n = [1 // each for each in by.tolist()]

        def peek(self, what: str):
            is_replay = "REPLAY" in os.environ
            if what == "pair":
                self.pair[:, 1] = is_replay
            elif what == "seen":
                self.seen.extend(int(is_replay))
            elif what == "close":
                self.close(not is_replay)
            elif is_replay:
                raise OSError(what)

        def work(self):
            smp.submit(crash, self.key, retries=0)

    class Log(smp.Flow):
        notes: int = 0

        def note(self, n):
            self.notes += n

        def wait(self):
            if not Path("enough").exists():
                smp.after(0.02, self.wait)

    def crash(keys):
        Cell.at(keys).add(1)
        assert "MENDED" in os.environ

    def later():
        Cell.all().draw()
        Cell.at([1, 2, 3]).tell()
        smp.ask(Cell.over([1, 1025, 30]).total, combine=operator.add, then=smp.emit)

    def start(flows: int = 20, *, wait: bool = False):
        keys = np.arange(3 * flows) % flows
        Cell.at(keys).add(1)
        Cell.at(keys).see(np.arange(len(keys)), 2)
        smp.when_idle(later)
        if wait:
            Log.at().wait()
"""


@pytest.fixture
def cells(shell):
    shell.write("cells.py", CELLS)
    return shell


@pytest.fixture
def do(cells):
    """A command in this process, which spares the start of one."""

    def do(command, *words):
        words = [str(cells.folder / "cells.run"), *map(str, words)]
        result = CliRunner().invoke(command, words, catch_exceptions=False, standalone_mode=False)
        return result.output

    return do


def field(shell, name, directory="cells.run"):
    columns = smp.open(shell.folder / directory).columns("Cell")
    return {
        key: it.tolist() for key, it in zip(columns["key"].tolist(), columns[name], strict=True)
    }


def contract(do, key):
    return json.loads(do(status.status, "--flow", f"Cell:{key}", "--json"))


def test_a_live_job_is_read_sent_to_and_steered_and_then_replays(cells, do):
    job = cells.start("run", "cells.py", "--record", "--", "--wait", np=2)
    until(lambda: (head := cells.head("cells.run")) and head.life.results, "the answer")
    until(lambda: field(cells, "n")[3] == 10, "the timers")
    before = smp.open(cells.folder / "cells.run")
    assert "Cell.at(4) is on rank 1" in do(steer.move, "Cell:4", 1)
    assert contract(do, 4)["binding_lease"]["rank"] == 1
    assert "each of 3 keys of Cell" in do(send.send, "Cell:4,-7,4", "add", "[1, 2, 3]")
    assert "drained" in do(steer.drain, 1)
    assert "for Cell.at(4)" in do(send.send, "Cell:4", "see", 99)
    (cells.folder / "enough").touch()
    job.wait(0)
    assert (field(cells, "n")[4], field(cells, "n")[-7]) == (13, 2)
    assert field(cells, "seen")[4] == [4, 24, 44, 99]
    assert before.columns("Cell")["n"][4] == 9
    assert json.loads(do(status.status, "--json"))["flows"] == len(field(cells, "n")) + 1 == 23
    do(verify.verify)
    do(trace.trace, cells.folder / "trace.json")
    events = json.loads((cells.folder / "trace.json").read_text())["traceEvents"]
    assert any(it["args"]["flows"] for it in events if it["name"] == "move: states loaded")
    assert "matches all 23 flows" in cells.smpdc("replay", "cells.run").out


def test_a_bad_key_or_value_is_refused_before_it_is_stored(cells, do):
    cells.smpdc("run", "cells.py")
    for key in ("", ":a", ":1.0", ":True", f":{1 << 63}", ":[]", ":1,'a'", ":[[1]]"):
        with pytest.raises(Refused, match=r"signed 64-bit integer.*Write Cell:7, or Cell:7,8,9"):
            do(send.send, f"Cell{key}", "add", 1)
    for value, said in [
        ("1.5", "takes int16, not 1.5"),
        ("many", "takes int16, not 'many'"),
        ("40000", "cannot hold 40000"),
        (str(1 << 70), "takes int16"),
        ("[1, 2, 3]", "there are 2 keys"),
        ("[1, [2]]", "takes int16"),
    ]:
        with pytest.raises(Refused, match=rf"argument n of Cell\.add.*{said}"):
            do(send.send, "Cell:1,2", "add", value, "a note")
    for command, words in (steer.move, ["Cell:1,2", 0]), (status.status, ["--flow", "Cell:a"]):
        with pytest.raises(Refused, match=r"Write Cell:7\.$"):
            do(command, *words)
    assert json.loads(do(status.status, "--json"))["state"] == "finished"
    assert "20,000 keys" in do(send.send, f"Cell:{list(range(20_000))}", "add", 1)


def test_a_failed_flow_shows_in_its_contract_and_the_run_still_replays(cells, do):
    cells.smpdc("run", "cells.py", "--record")
    do(send.send, "Cell:1,500,2", "divide", "[1, 0, 1]")
    do(send.send, "Cell:500,500,1", "add", 1)
    do(revoke.revoke, "Cell", "Log")
    do(send.send, "Cell:7", "tell")
    said = cells.smpdc("run", "cells.py", "--record", code=1).err
    assert "Cell.at(500).divide(by=0)" in said
    found = {key: contract(do, key) for key in (1, 7, 9, 500)}
    states = {key: (it["current_state"], it["inbox"]["waiting"]) for key, it in found.items()}
    assert states == {1: ("Dormant", 0), 7: ("Failed", 1), 9: ("Closed", 0), 500: ("Failed", 2)}
    assert "ZeroDivisionError" in found[500]["dependency_view"]["waits_for"]
    assert found[7]["authority_scope"]["revoked"] == ["Log"]
    assert "matches all" in cells.smpdc("replay", "cells.run").out


@pytest.mark.parametrize(
    ("what", "said"),
    [
        ("pair", ["Cell.at(5) differs", "(pair=[0, 0])", "(pair=[0, 1])", "Set by Cell.peek."]),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("seen", ["(seen=[5, 25, 45, 1])", "Set by Cell.see, Cell.peek."]),
                ("close", ["Cell.at(5) differs: it is closed in the run"]),
                ("raise", ["Cell.at([5, 8]).peek(what='raise') raises in the replay"]),
            ]
        ),
    ],
)
def test_a_replay_names_the_first_flow_and_field_that_an_impure_handler_set(cells, what, said):
    cells.write("cells.py", f"{CELLS}\n        smp.when_idle(Cell.at([8, 5]).peek, {what!r})")
    cells.smpdc("run", "cells.py", "--record")
    caught = cells.smpdc("replay", "cells.run", code=1, env={"REPLAY": "1"}).err
    assert all(each in caught for each in said), caught


def test_a_commit_writes_only_the_rows_columns_and_added_values_that_changed(cells, do):
    cells.smpdc("run", "cells.py", "--", 5000)
    old = set(cells.folder.glob("cells.run/objects/*/*.h5"))
    do(send.send, "Cell:1,2,3", "see", 7, "[1, 0, 1]")
    cells.smpdc("run", "cells.py", "--", 5000)
    written = {}
    for pack in set(cells.folder.glob("cells.run/objects/*/*.h5")) - old:
        assert pack.stat().st_size < 30_000
        with h5py.File(pack) as file:
            for segment in file.get("columns/Cell", {}).values():
                for name, dataset in segment.items():
                    written[name] = written.get(name, 0) + dataset.nbytes
    assert written == {"key": 5, "n": 2 * 2, "seen": 24, "seen.counts": 3, "seen.kept": 3}


@pytest.mark.slow
def test_a_copied_run_goes_on_elsewhere_and_its_task_can_be_debugged(cells, do):
    cells.smpdc("run", "cells.py", np=2)
    do(send.send, "Cell:5,6", "work")
    cells.smpdc("run", "cells.py", code=1)
    task = json.loads(cells.smpdc("tasks", "cells.run", "--json").out.splitlines()[0])
    mended = {"MENDED": "1"}
    assert "task returned" in cells.smpdc("debug", "cells.run", task["id"], env=mended).err
    old, cells.folder = cells.folder, cells.folder / "copy"
    shutil.copytree(old / "cells.run", cells.folder / "cells.run")
    shutil.copy(old / "cells.py", cells.folder)
    cells.smpdc("run", "cells.py", np=2, env=mended)
    assert (field(cells, "n")[5], field(cells, "n", "../cells.run")[5]) == (10, 9)


def test_commands_import_no_numpy_until_they_meet_columns():
    modules = ", ".join(f"smpdc_mpi.cli.{name}" for name in ("send", "status", "steer", "replay"))
    check = f"import sys, {modules}; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
