"""Run the tests on a core that is built with AddressSanitizer, and write artifacts/sanitizer.md.

`python experiments/sanitizer.py FOLDER [PYTEST ARGUMENT...]` tests the last commit, and leaves the
clones, pytest's output and the sanitizer's reports in FOLDER. It needs uv, git and GCC.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from reports import ROOT

# greenlet copies stacks about, which the sanitizer's guards on the stack do not survive.
CFLAGS = "-fsanitize=address --param=asan-stack=0 -O1 -g1 -fno-omit-frame-pointer"
# Python frees little at exit, and some tests ask for more memory than there is.
ASAN_OPTIONS = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=6"
ROOM_CHECK, OFF_BY_ONE = "size + 3 > list->allocated", "size + 2 > list->allocated"
# Why a test fails under the sanitizer, by a part of its name.
_MORE_MEMORY = "It bounds a process's memory, to which the sanitizer adds hundreds of megabytes."
_OWN_SEGV = "It sends a SIGSEGV, which the sanitizer reports and turns into exit 1."
CAUSES = {
    "test_overload": _MORE_MEMORY,
    "read_only_as_fast": _MORE_MEMORY,
    "failing_inputs_are_set_aside": _OWN_SEGV,
    "a_crash_and_a_timeout": _OWN_SEGV,
    "one_to_main_fails_it": _OWN_SEGV,
}


def build(clone: Path, with_overrun: bool = False) -> None:
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    if with_overrun:
        source = clone / "smpdc_mpi/hotpath/cython/capi.pyx"
        source.write_text(source.read_text().replace(ROOM_CHECK, OFF_BY_ONE))
    environment = os.environ | {"CC": "gcc", "CFLAGS": CFLAGS, "VIRTUAL_ENV": ""}
    subprocess.run(["uv", "-q", "sync", "--group=dev"], cwd=clone, env=environment, check=True)


def run_sanitized(clone: Path, *command: str) -> None:
    """Every process that the command starts reports to the folder `reports` beside the clone."""
    (clone.parent / "reports").mkdir()
    # Without libstdc++ from the start, the first C++ exception is fatal.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "PATH": f"{clone / '.venv/bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_PRELOAD": ":".join(libraries),
        "ASAN_OPTIONS": f"{ASAN_OPTIONS}:log_path={clone.parent / 'reports/process'}",
        "PYTHONMALLOC": "malloc",
        "PYTHONDONTWRITEBYTECODE": "",
        "SMPDC_PURE_PYTHON": "0",
    }
    with (clone.parent / "output.txt").open("w") as output:
        subprocess.run(command, cwd=clone, env=environment, stdout=output, stderr=output)


def reports(folder: Path) -> list[str]:
    texts = [path.read_text(errors="replace") for path in (folder / "reports").iterdir()]
    return [text for text in texts if "ERROR: AddressSanitizer" in text]


def failures(results: ElementTree.Element) -> dict[str, str]:
    """The first line of the message of each test that failed."""
    return {
        f"{case.get('classname')}.{case.get('name')}": fault.get("message", "").partition("\n")[0]
        for case in results.iter("testcase")
        for fault in case
        if fault.tag in ("failure", "error")
    }


def write_page(planted: Path, suite: Path, arguments: list[str]) -> None:
    results = ElementTree.parse(suite / "results.xml").getroot()
    failed, skipped = failures(results), len(results.findall(".//skipped"))
    passed = len(results.findall(".//testcase")) - len(failed) - skipped
    rows = "".join(
        f"| `{name.removeprefix('tests.')}` | {cause_of(name, message)} |\n"
        for name, message in sorted(failed.items())
    )
    found = Counter(map(summary, reports(suite)))
    kinds = "".join(f"- {count} of {kind}\n" for kind, count in sorted(found.items()))
    git = ("git", "-C", str(suite / "clone"), "rev-parse", "--short", "HEAD")
    page = f"""\
# AddressSanitizer

`python experiments/sanitizer.py {" ".join(["FOLDER", *arguments])}` wrote this page, for commit \
{subprocess.check_output(git, text=True).strip()}.
The core was built with `{CFLAGS}`.
Every process, ranks and task processes included, ran with libasan and `PYTHONMALLOC=malloc`.
The check covers the heap and globals. It misses leaks, overruns on the stack, and the use of a
freed tuple, list or float while it is on one of Python's free lists.

With an off-by-one planted in the core, the demo on two ranks gave a report:
{summary(reports(planted)[0])}.

Without it, {passed:,} tests passed, {len(failed)} failed and {skipped} were skipped. \
Reports from all processes: {found.total()}.

{kinds}
| Failed test | Cause |
| --- | --- |
{rows}"""
    (ROOT / "artifacts" / "sanitizer.md").write_text(page.replace("\n\n\n", "\n\n"))


def summary(report: str) -> str:
    kind = re.findall(r"ERROR: AddressSanitizer:? (\S+)", report)[0]
    if re.search(r"#[01] \S+ in (__GI_raise|kill)\b", report):
        return f"`{kind}`, sent on purpose by `raise` or `kill`"
    in_core = re.search(r"compiled\.c", report)
    return f"`{kind}`, with {'a' if in_core else 'no'} frame of the core"


def cause_of(test: str, message: str) -> str:
    known = (cause for name, cause in CAUSES.items() if name in test)
    return next(known, f"Not explained: `{message[:80]}`")


def main(folder: Path, arguments: list[str]) -> None:
    planted, suite = folder / "planted", folder / "suite"
    build(planted / "clone", with_overrun=True)
    run_sanitized(planted / "clone", "mpirun", "-np", "2", "python", "-m", "smpdc_mpi")
    assert any("heap-buffer-overflow" in text for text in reports(planted)), "no overrun was seen"
    build(suite / "clone")
    results = f"--junitxml={suite / 'results.xml'}"
    run_sanitized(suite / "clone", "pytest", results, "--timeout=600", "-m", "", *arguments)
    write_page(planted, suite, arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
