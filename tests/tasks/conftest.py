import textwrap

import pytest

import smpdc_mpi as smp

# Tasks tell the test what they do, and the test tells them when to go on, through files.
PRELUDE = """
import os, signal, subprocess, sys, time
from functools import partial
from pathlib import Path
import smpdc_mpi as smp

HOME = Path({home!r})

def note(name, text=""):
    with (HOME / name).open("a") as file:
        file.write(f"{{text}}\\n")
    return len((HOME / name).read_text().splitlines())

def wait_for(name):
    while not (HOME / name).exists():
        time.sleep(0.02)

"""


class Bench:
    def __init__(self, shell):
        self.shell = shell
        self.folder = shell.folder

    def write(self, text):
        prelude = PRELUDE.format(home=str(self.folder))
        return self.shell.write("p.py", prelude + textwrap.dedent(text))

    def start(self, *words, np=None):
        return self.shell.start("run", "p.py", *words, np=np)

    def run(self, *words, np=None, code=0):
        return self.start(*words, np=np).wait(code)

    def notes(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def touch(self, name):
        (self.folder / name).touch()

    def results(self):
        return list(smp.open(self.folder / "p.run").results())

    def head(self):
        return self.shell.head("p.run")

    def receipts(self):
        return sorted((self.folder / "p.run/receipts").glob("*"))


@pytest.fixture
def bench(shell):
    return Bench(shell)
