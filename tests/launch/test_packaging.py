"""What is quick to check about installing. experiments/installs.py really installs."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from jobs import ROOT
from packaging.requirements import Requirement

from smpdc_mpi import hotpath

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = SETTINGS["project"]
MODULE = f"smpdc_mpi/hotpath/cython/compiled{sysconfig.get_config_var('EXT_SUFFIX')}"
HAS_HEADERS = Path(sysconfig.get_path("include"), "Python.h").exists()
needs_the_core = pytest.mark.skipif(not hotpath.IS_BUILT, reason="nothing is compiled")


def lines_of(group):
    for line in SETTINGS["dependency-groups"][group]:
        yield from [line] if isinstance(line, str) else lines_of(line["include-group"])


def installed(extra=None, release="6.1.0-18-amd64", machine="x86_64", platform="linux", groups=()):
    system = {"platform_release": release, "platform_machine": machine, "sys_platform": platform}
    lines = PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
    names = set()
    for wanted in map(Requirement, [*lines, *(line for each in groups for line in lines_of(each))]):
        if wanted.name == PROJECT["name"]:
            names.update(*(installed(each, release, machine, platform) for each in wanted.extras))
        elif not wanted.marker or wanted.marker.evaluate(system):
            names.add(wanted.name)
    return names


def test_a_plain_install_brings_neither_an_mpi_nor_what_needs_a_new_glibc():
    assert "mpi4py" in installed()
    assert not installed() & {"mpich", "openmpi", "pyhwloc"}


def test_uv_run_adds_only_an_mpi_and_matplotlib_to_a_plain_install():
    by_default = installed(groups=SETTINGS["tool"]["uv"]["default-groups"])
    assert by_default - installed() == {"mpich", "pyhwloc", "matplotlib"}
    assert installed("plot") == {"matplotlib"}


def test_an_example_that_needs_another_library_names_a_group_that_brings_it():
    providers = packages_distributions()
    for example in (ROOT / "examples").glob("*.py"):
        text = example.read_text()
        modules = re.findall(r"^(?:import|from) (\w+)", text, re.MULTILINE)
        needed = {name for module in modules for name in providers.get(module, ())}
        brought = installed(groups=re.findall(r"uv run --group (\w+)", text))
        assert needed - {PROJECT["name"]} <= brought, example


@pytest.mark.parametrize("extra", ["mpich", "openmpi", "hwloc"])
def test_each_extra_for_mpi_brings_pyhwloc_only_where_it_has_a_wheel(extra):
    assert "pyhwloc" in installed(extra)
    assert "pyhwloc" in installed(extra, "5.14.0-427.13.1.el9_4.aarch64", "aarch64")
    assert "pyhwloc" not in installed(extra, "4.18.0-553.el8_10.x86_64")
    assert "pyhwloc" not in installed(extra, "3.10.0-1160.el7.x86_64")
    assert "pyhwloc" not in installed(extra, machine="ppc64le")
    assert "pyhwloc" not in installed(extra, "23.4.0", platform="darwin")


def test_the_demo_runs_without_pyhwloc(shell):
    shell.write("hidden/pyhwloc.py", "open('tried', 'w'); raise ModuleNotFoundError('pyhwloc')")
    shell.write("library/a.py", "one two two")
    hidden = {"PYTHONPATH": str(shell.folder / "hidden")}
    assert "Verified" in shell.smpdc("run", "smpdc_mpi.demo", "--", "library", np=2, env=hidden).out
    assert (shell.folder / "tried").exists()


def test_pyhwloc_is_loaded_before_an_mpi_that_may_bring_another_hwloc():
    code = "import sys, smpdc_mpi.host.mpi.library as l; l.load_mpi(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert modules.index("pyhwloc") < modules.index("mpi4py.MPI")


def test_the_core_is_compiled_from_these_sources_wherever_python_has_headers():
    """Otherwise the tests of the compiled core would be skipped, and nobody would notice."""
    assert hotpath.IS_BUILT or not HAS_HEADERS, hotpath.slowness_notice()


@needs_the_core
def test_the_compiled_core_links_to_no_mpi():
    libraries = subprocess.check_output(["ldd", ROOT / MODULE], text=True).splitlines()
    names = [line.split()[0] for line in libraries]
    assert any(name.startswith("libc.") for name in names)
    assert not [name for name in names if "mpi" in name or "python" in name]
    # A call of MPI would link without the library, and be looked up when the module is loaded.
    assert b"\0MPI_" not in (ROOT / MODULE).read_bytes()


@pytest.fixture
def copy(shell):
    """A copy of the package, which the shell's jobs import in place of the installed one."""
    shutil.copytree(ROOT / "smpdc_mpi", shell.folder / "copy" / "smpdc_mpi")
    return shell.folder / "copy"


def notices_of_a_job(shell, copy, pure="0"):
    """The lines about speed that a job of three ranks prints, and whether its core is compiled."""
    program = """
        from smpdc_mpi.hotpath import IS_COMPILED
        def start():
            pass
        def finish(run):
            print(IS_COMPILED)
    """
    environment = {"PYTHONPATH": str(copy), "SMPDC_PURE_PYTHON": pure}
    done = shell.smpdc("run", shell.write("program.py", program), np=3, env=environment)
    notices = [line for line in done.err.splitlines() if "half speed" in line]
    return notices, {"True": True, "False": False}[done.out.strip()]


@needs_the_core
def test_a_job_on_the_compiled_core_says_nothing_about_speed(shell, copy):
    assert notices_of_a_job(shell, copy) == ([], True)


def test_a_job_that_asked_for_the_twin_says_nothing_about_speed(shell, copy):
    (copy / MODULE).unlink(missing_ok=True)
    assert notices_of_a_job(shell, copy, pure="1") == ([], False)


def test_without_headers_a_job_says_in_one_line_how_to_get_the_compiled_core(shell, copy):
    (copy / MODULE).unlink(missing_ok=True)
    hide_headers = """
        import sysconfig
        get_path = sysconfig.get_path
        sysconfig.get_path = lambda name, *rest: "" if name == "include" else get_path(name, *rest)
    """
    shell.write("copy/sitecustomize.py", hide_headers)
    (notice,), is_compiled = notices_of_a_job(shell, copy)
    assert f"python3.{sys.version_info.minor}-dev" in notice
    assert "`uv sync --reinstall-package smpdc-mpi`" in notice
    assert not is_compiled


@needs_the_core
@pytest.mark.skipif(not HAS_HEADERS, reason="the line is about the headers")
def test_a_core_that_was_built_from_other_sources_does_not_run(shell, copy):
    with (copy / MODULE).with_name("sends.pyx").open("a") as source:
        source.write("# Edited.\n")
    (notice,), is_compiled = notices_of_a_job(shell, copy)
    assert "built from other sources" in notice
    assert not is_compiled
