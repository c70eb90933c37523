import sys

import pytest

from smpdc_mpi.runtime.assignments import assigned_globals
from smpdc_mpi.runtime.fingerprint import fingerprint
from smpdc_mpi.runtime.loading import load

PROGRAM = """\
LIMIT = 1
def helper[T](item: T, *, width=None):
    return f"{item!r:>{width}} is " "here", {**{}, 1: b"x"}, "\\U0001fae8"[1:]
def start():
    pass
"""


@pytest.fixture
def loading(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def loading(source, name="job.py", **modules):
        for module, text in modules.items():
            (tmp_path / f"{module}.py").write_text(text)
        (tmp_path / name).write_text(source)
        return load(str(tmp_path / name))

    yield loading
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize(
    "edited",
    [
        '"""About."""\n# A comment\n\n' + PROGRAM,
        PROGRAM.replace("pass", '"""Begins."""'),
        PROGRAM.replace("= 1", "= (\n  0x1\n)").replace('is " "here', "is here"),
        PROGRAM + "def finish(run):\n import plots\n print(run)",
        PROGRAM + "if __name__ == '__main__':\n import plots",
    ],
)
def test_comments_layout_finish_and_renaming_are_no_change(loading, edited):
    assert fingerprint(loading(edited, "renamed.py", plots="")) == fingerprint(loading(PROGRAM))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("= 1", f"= {value}") for value in ("2", "1.0", "True", "'1'")],
        ("=None", ""),
        ("!r", "!s"),
        ("[1:]", "[:1]"),
        ("is ", "is"),
        ("pass", "def finish(): ..."),
    ],
)
def test_any_other_edit_is_a_change(loading, old, new):
    assert fingerprint(loading(PROGRAM.replace(old, new))) != fingerprint(loading(PROGRAM))


def test_the_digest_is_the_same_on_every_python(loading):
    digest = "b8de6f9a24769f4e4db6e5f07f1c601ba41f733d24ff36e84d2057ea10818890"
    assert fingerprint(loading(PROGRAM)) == {"program": digest}


def test_a_change_in_a_module_that_a_function_imports_is_named(loading):
    source = "def start():\n from program import late"
    before = fingerprint(loading(source, program="import deep", deep="def finish(): return 1"))
    after = fingerprint(loading(source, deep="def finish(): return 2"))
    assert len(before) == 3
    assert [label for label in before if before[label] != after[label]] == ["deep"]


def test_a_very_deep_expression_has_a_digest(loading):
    sums = [f"def start(n): return n{' + n' * terms}" for terms in (600, 601)]
    assert fingerprint(loading(sums[0])) != fingerprint(loading(sums[1]))


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("def start():\n global A, B, C\n A = C\n for B in (): pass", ["A", "B"]),
        ("def start():\n setup()\ndef setup():\n global A\n A += 1\n start()", ["A"]),
        ("def start():\n def inner():\n  global np\n  import numpy as np\n inner()", ["np"]),
        ("def start():\n A = 1\n print(cached)\ndef cached():\n global A\n A = 1", []),
        ("def main():\n global A\n A = 1\nstart = main", ["A"]),
    ],
)
def test_globals_that_start_assigns_are_found(loading, source, names):
    assert assigned_globals(loading(source)) == names


CACHE = "def table():\n global T\n if T is None:\n  T = {}\n return T\n"
HANDLER = "class X:\n def go(self):\n  %s\n"


@pytest.mark.parametrize(
    "source",
    [
        CACHE + HANDLER % "table()" + "def start(): table()",
        CACHE + HANDLER % "table(); T[1]" + "def start(): table()",
        CACHE + "def look(k): table()[k]\n" + HANDLER % "look(1)" + "def start(): look(2)",
        CACHE + "def item(n): table()\ndef start():\n table()\n feed(item)",
        CACHE + "def start(): table()\ndef finish(run): table()",
        "def load():\n global T\n T = {}\nload()\ndef start(): load()",
        "import config\ndef start(config): config.LIMIT = 1",
        "import sys\ndef start(): sys.tracebacklimit = 1",
    ],
)
def test_a_lazy_cache_is_no_assignment_by_start(loading, source):
    assert assigned_globals(loading(source, config="")) == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (CACHE + HANDLER % "T[1]" + "def start(): table()", "T"),
        (CACHE + HANDLER % "table()" + "def start():\n global T\n T = {}", "T"),
        ("def put(n):\n global N\n N = n\n" + HANDLER % "put(1)" + "def start(n): put(n)", "N"),
        ("import config\ndef start(n): config.LIMIT = n", "config.LIMIT"),
        ("def start(n):\n import config as c\n c.LIMIT = n", "c.LIMIT"),
    ],
)
def test_what_only_the_first_rank_would_see_is_found(loading, source, name):
    assert assigned_globals(loading(source, config="")) == [name]


@pytest.mark.parametrize(
    ("value", "change", "reader", "found"),
    [
        ("{}", "C['n'] = n", "C['n']", True),
        ("[]", "C.append(n)", "len(C)", True),
        ("type('Config', (), {})", "C.n = n", "C.n", True),
        ("set()", "C.add(n)", "print()", False),
        ("{}", "C = {}; C['n'] = n", "C['n']", False),
        ("{}", "C['n'] = n", "C = 1; print(C)", False),
        ("{}", "print(C.get(n))", "C['n']", False),
        ("print", "C.add(n)", "C.add(1)", False),
    ],
)
def test_a_global_changed_in_place_counts_if_others_read_it(loading, value, change, reader, found):
    source = f"C = {value}\ndef start(n): {change}\n" + HANDLER % reader
    assert assigned_globals(loading(source)) == ["C"] * found


def test_a_memo_that_start_and_handlers_both_fill_is_no_mistake(loading):
    memo = "M = {}\ndef f(n):\n M[n] = n\n return M[n]\ndef start(): f(1)\n"
    assert assigned_globals(loading(memo + HANDLER % "f(2)")) == []
