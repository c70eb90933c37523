"""Compiles the hot path, with the machine's C compiler or else with the one in `ziglang`."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path("smpdc_mpi/hotpath/cython/compiled.pyx")
HEADERS = Path(sysconfig.get_path("include"))
HAS_HEADERS = (HEADERS / "Python.h").exists()
OPTIONS = ["-O2", "-g0", "-w", "-DNDEBUG", "-fPIC", "-shared", "-fno-strict-aliasing", "-fwrapv"]
# Cython's reference counting makes a small function look too large to inline.
OPTIONS += ["-fno-plt", "-DCYTHON_INLINE=inline __attribute__((always_inline))", f"-I{HEADERS}"]
if sys.platform == "darwin":
    OPTIONS += ["-undefined", "dynamic_lookup"]
OWN_COMPILER = shlex.split(os.environ.get("CC") or "cc")
# With this, GCC has `make` generate the code on all cores, which is most of the time of an install.
ON_ALL_CORES = [[*OWN_COMPILER, "-flto=auto"]] if shutil.which("make") else []
ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]


def works(compiler: list[str]) -> bool:
    """A compiler may be there and yet lack the C library's headers, or a linker."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text("#include <Python.h>\nint probe;\n")
        command = [*compiler, *OPTIONS, f"{folder}/probe.c", "-o", f"{folder}/probe.so"]
        try:
            return subprocess.run(command, capture_output=True).returncode == 0
        except OSError:
            return False


def digest_of_sources(folder: Path) -> str:
    """`smpdc_mpi.hotpath` computes the same, and loads only a module that contains it."""
    sources = sorted(folder.glob("*.pyx"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


class CompileHook(BuildHookInterface[Any]):
    """Puts the compiled module beside its source, and into the wheel."""

    def dependencies(self) -> list[str]:
        return ["ziglang"] if HAS_HEADERS and not works(OWN_COMPILER) else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Installers cache a wheel for every Python that its tag allows, and then build no other.
        # Hatchling gives an editable wheel the default tag, whatever `infer_tag` says.
        build_data.update(pure_python=False, infer_tag=True)
        builder = self.build_config.builder
        builder.get_default_tag = builder.get_best_matching_tag
        if not HAS_HEADERS:
            self.app.display_warning(f"{HEADERS} has no Python.h, so nothing is compiled.")
            return
        module = SOURCE.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
        self._compile(Path(self.root, module))
        build_data["artifacts"].append(f"/{module}")

    def _compile(self, module: Path) -> None:
        compiler = next(filter(works, [*ON_ALL_CORES, OWN_COMPILER]), ZIG)
        if compiler is ZIG:
            self.app.display_warning(f"`{OWN_COMPILER[0]}` cannot compile, so ziglang is used.")
        options = [*OPTIONS, *shlex.split(os.environ.get("CFLAGS", ""))]
        digest = digest_of_sources(module.parent)
        with tempfile.TemporaryDirectory(prefix=".build", dir=self.root) as folder:
            c_file, library = Path(folder, "compiled.c"), Path(folder, module.name)
            translate = [sys.executable, "-m", "cython", str(SOURCE), "-o", str(c_file)]
            if subprocess.run(translate, cwd=self.root).returncode:
                self.app.abort(f"Cython could not translate {SOURCE}. Its errors are above.")
            with c_file.open("a") as text:
                text.write(f'\nconst char smpdc_digest_of_sources[] = "{digest}";\n')
            if subprocess.run([*compiler, *options, c_file, "-o", library]).returncode:
                self.app.abort(
                    f"`{shlex.join(compiler)}` could not compile the core of smpdc-mpi. Check "
                    "CFLAGS, or set CC to a working GCC or Clang, and install again."
                )
            library.replace(module)  # Writing into it would crash a job that is running.
