"""The manual's commands work as typed, and its links hold.

A page's blocks are typed in order, in a folder that has `examples/` and `README.md`:

- A `python` block whose first line is `# name.py` is saved as that file.
- An `sh` block is run, unless it has a placeholder in capitals or needs a cluster or a download.
- Each line of a `text` block must be in the output of the `sh` block before it.

Every `smpdc` command, in any block or in inline code, is also parsed by the real commands.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path

import click
import pytest
from jobs import ROOT

from smpdc_mpi.cli import smpdc

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")
NUMBER = r"\d[\d,]*"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
ABOUT_THE_INSIDES = {"design", "simulator", "contract", "figures"}

PLACEHOLDER = re.compile(r"(?<!\S)[A-Z]+(?!\S)")
# Samples for the placeholders that cannot be a small number.
SAMPLES = {"SIZE": "1G", "MODE": "block", "COMMAND": "topology"}
COMMENT_OR_QUOTE = re.compile(r"(?<!\S)#.*|'[^']*'|\"[^\"]*\"")
NEEDS_MORE_THAN_THIS_MACHINE = re.compile(
    r"\b(module load|sbatch|scancel|srun|qsub|bsub|pip install|git clone|experiments)\b"
    r"|--hosts"
)

# `uv run` is what started these tests, so their environment is the one that it would make. The test
# command cannot run itself, and only collects.
UV = f"""
uv() {{
    shift
    [ "$1 $2" = "--group dev" ] && shift 2
    if [ "$*" = pytest ]; then pytest --collect-only -n0 '{ROOT}/tests/flows'; else "$@"; fi
}}
"""


def like(line):
    """The numbers in a line about resuming depend on the moment of the kill."""
    pattern = re.escape(line)
    return re.compile(re.sub(NUMBER, lambda _: NUMBER, pattern) if "Resum" in line else pattern)


def can_run_here(block):
    bare = COMMENT_OR_QUOTE.sub("", block)
    return not (PLACEHOLDER.search(bare) or NEEDS_MORE_THAN_THIS_MACHINE.search(bare))


def run(block, expected, folder):
    """Only the demo's `--kill` may fail, and a last line whose output the page shows to fail."""
    lines = block.replace("\\\n", "").splitlines()
    shows_a_failure = re.search(r"\bfailed\b|Error\b", expected)
    script = [
        f"set +e\n{line}\nset -e"
        if "--kill" in line.split() or (shows_a_failure and number == len(lines))
        else line
        for number, line in enumerate(lines, 1)
    ]
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join([UV, *script])],
        cwd=folder,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"{block}\n{done.stdout}"
    for line in expected.splitlines():
        assert like(line).search(done.stdout), f"{block}\ndid not print\n{line}\n\n{done.stdout}"


def type_in(page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "README.md", folder)
    for (language, text), (following, output) in pairwise([*BLOCK.findall(page), ("", "")]):
        if language == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
            (folder / name[1]).write_text(text)
        elif language == "sh" and can_run_here(text):
            run(text, output if following == "text" else "", folder)


def commands(page, may_only_name=False):
    """The words after each `smpdc` or `python -m smpdc_mpi` of a page.

    A heading may name a command without its arguments, and with `may_only_name` so may a sentence.
    """
    blocks = (text for kind, text in BLOCK.findall(page) if kind not in ("python", "text"))
    lines = [line for text in blocks for line in text.replace("\\\n", "").splitlines()]
    for code in re.findall(r"`([^`]+)`", re.sub(r"(?m)^#.*", "", BLOCK.sub("", page))):
        is_name = may_only_name and re.fullmatch(r"smpdc\s\w+", code)
        lines.append(f"{code} --help" if is_name else " ".join(code.split()))
    for line in lines:
        for found in re.finditer(r"(?<![^\s(])(?:smpdc|-m smpdc_mpi)(?!\S)", line):
            rest = re.sub(r"\d>|$", " ;", line[found.end() :])
            words = shlex.shlex(
                re.sub(r"[][…]|\.\.\.", "", rest), posix=True, punctuation_chars=True
            )
            words.whitespace_split = True
            yield list(takewhile(lambda word: word.strip("();<>|&"), words))


def parse(words):
    """Raises what `smpdc` would for these words, without running the command."""
    words = [SAMPLES.get(it, "2") if re.fullmatch(r"[A-Z]+|\$.+", it) else it for it in words]
    if not words or words[0].startswith("-"):
        command, rest = smpdc, words
    else:
        _, command, rest = smpdc.resolve_command(click.Context(smpdc), words)
    with suppress(click.exceptions.Exit):  # That is `--help`.
        given = command.make_context("smpdc", rest, help_option_names=["-h", "--help"]).params
        if command.name == "launch":
            parse(given["command"])


@pytest.fixture
def any_path(monkeypatch):
    """The files that a command names need not exist."""
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```sh" in page.read_text()], ids=lambda page: page.name
)
def test_a_reader_who_types_every_block_sees_what_the_page_shows(page, tmp_path):
    type_in(page.read_text(), tmp_path)


@pytest.mark.parametrize(
    "blocks",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\necho one\n```\n```text\ntwo\n```",
        "```sh\nfalse\necho failed\n```\n```text\nfailed\n```",
        "```python\n# a.py\n1 / 0\n```\n```sh\npython a.py  # NO placeholder\n```",
    ],
)
def test_a_block_that_fails_or_prints_something_else_is_noticed(blocks, tmp_path):
    with pytest.raises(AssertionError):
        type_in(blocks, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_its_arguments_and_only_real_options(page, any_path):
    for words in commands(page.read_text(), may_only_name=page.stem in ABOUT_THE_INSIDES):
        try:
            parse(words)
        except click.UsageError as error:
            pytest.fail(f"smpdc {shlex.join(words)}: {error.format_message()}")


@pytest.mark.parametrize(
    "text",
    [
        "Type `uv run smpdc trace`.",
        "Type `smpdc trace\nDIR`.",
        "Type `smpdc trace`.",
        "Type `smpdc tarce DIR FILE`.",
        "Type `smpdc status DIR [--jason]`.",
        "```sh\nsbatch job.sh && smpdc status  # DIR\n```",
        "```console\n$ smpdc launch -n N run a.py \\\n  --slots 3\n```",
        "```\nmpirun -np 4 python -m smpdc_mpi farm -i seeds -- ./target @@\n```",
    ],
)
def test_a_wrong_command_is_noticed(text, any_path):
    (words,) = commands(text)
    with pytest.raises(click.UsageError):
        parse(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in LINK.findall(BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
