"""The code on the page about programs does what the page says."""

import re
from pathlib import Path

import pytest
from jobs import ROOT

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/programs.md").read_text(), re.DOTALL)


def block(word):
    return next(each for each in BLOCKS if word in each)


@pytest.mark.xfail(reason="it does not find its program in the page")
def test_the_first_program_counts_words(desk, capsys):
    Path("a.txt").write_text("a b a")
    run = desk.run(block("class Word"), "a.txt")
    desk.program.finish(run)
    assert capsys.readouterr().out == "('a', Word(count=2))\n"


def test_the_account_answers_the_auditor(desk):
    assert desk.results(block("class Auditor") + "def start(): Auditor.at().begin()") == [0]


def test_the_source_of_rows_reads_each_row(desk):
    rows = [b"%064d" % number for number in range(250)]
    Path("rows.bin").write_bytes(b"".join(rows))
    imports = "from collections.abc import Iterable, Iterator\nfrom dataclasses import dataclass\n"
    start = "def start(): smp.feed(Rows('rows.bin', 250), smp.emit)"
    assert sorted(desk.results(imports + block("class Rows") + start)) == rows
