"""The code on the page about programs does what the page says."""

import re
from pathlib import Path

from jobs import ROOT

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/programs.md").read_text(), re.DOTALL)


def block(word):
    return next(each for each in BLOCKS if word in each)


def test_the_account_answers_the_auditor(desk):
    program = block("class Account") + block("class Auditor")
    assert desk.results(program + "def start(): Auditor.at().begin()") == [0]


def test_the_shards_answer_with_the_sum_of_squares(desk):
    results = desk.results("import operator\n" + block("class Shard"))
    assert results == [sum(n * n for n in range(800))]


def test_the_source_of_rows_reads_each_row(desk):
    rows = [b"%064d" % number for number in range(250)]
    Path("rows.bin").write_bytes(b"".join(rows))
    imports = "from collections.abc import Iterable, Iterator\nfrom dataclasses import dataclass\n"
    start = "def start(): smp.feed(Rows('rows.bin', 250), smp.emit)"
    assert sorted(desk.results(imports + block("class Rows") + start)) == rows
