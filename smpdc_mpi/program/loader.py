"""Imports a program and its local modules, from their files or from code that a job has read."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.machinery import ModuleSpec
from importlib.util import LazyLoader, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from smpdc_mpi.flows.errors import Refused
from smpdc_mpi.flows.generators import ImportedGenerators
from smpdc_mpi.program import main_block
from smpdc_mpi.program.checks.cached_draws import feeds_only_a_cache
from smpdc_mpi.program.user_modules import (
    ModuleCode,
    UncachedLoader,
    find_top_level,
    first_file_of,
    import_from_source,
    is_installed,
    is_local,
    is_local_source,
    own_the_package_of,
    reachable,
    read_code,
    remembering_sources,
)

# Local modules that a program reached with no import statement, as by `importlib.import_module`.
_unnamed: set[str] = set()


@dataclass(frozen=True)
class Loaded:
    """An imported program. Both dicts go by module name and include the program itself."""

    name: str
    module: ModuleType
    modules: dict[str, ModuleType]
    code: dict[str, ModuleCode]  # Also of the modules that only a function imports.
    home: str = field(default_factory=os.getcwd, init=False)
    """The working directory that the import has left."""
    declared: list[str] = field(default_factory=list, init=False)
    """The inputs that this process has declared since. Its caches may hold what they held."""
    kept: dict[str, Any] = field(default_factory=dict, init=False)
    """What a pool knows about the state of these modules, which outlives a rollback."""

    @property
    def is_script(self) -> bool:
        """Whether it is entered through `main`, as it has no `start`."""
        return not callable(getattr(self.module, "start", None))

    @property
    def entry(self) -> Callable[..., object]:
        code = self.code.get(self.module.__name__)
        if self.is_script and code and code.main_block:
            return main_block.as_function(code.main_block, code.path, self.module)
        entry: Callable[..., object] = self.module.main if self.is_script else self.module.start
        return entry

    @cached_property
    def generators(self) -> ImportedGenerators:
        """The random generators that the import made. Read it before any function has run."""
        modules = [each for each in self.modules.values() if type(each) is ModuleType]
        return ImportedGenerators(modules, partial(feeds_only_a_cache, self.code.values()))


def load(program: str) -> Loaded:
    """Import a file or a module name afresh, with its local modules.

    A module that only a function imports is read now too, so later edits do not reach the job.
    """
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder) is not CopyFinder]
    with remembering_sources():
        loaded = _load(program)
    sys.meta_path.insert(0, CopyFinder(loaded.code))
    return loaded


def _load(program: str) -> Loaded:
    import_from_source()
    importlib.invalidate_caches()
    path = Path(program)
    with _refusing(program):
        if path.is_file():
            return _load_file(path)
        if path.suffix != ".py" and all(part.isidentifier() for part in program.split(".")):
            return _load_module(program)
    cause = "is a directory" if path.is_dir() else "does not exist"
    raise Refused(f"The program {program} {cause}. Name a Python file or a module.")


def adopt(module: ModuleType) -> Loaded:
    """Describe a program that is already imported."""
    own_the_package_of(getattr(module, "__file__", None))
    with _refusing(module.__name__):
        return _describe(module, ())


def _load_file(path: Path) -> Loaded:
    name, file = path.stem.replace(".", "_"), str(path.resolve())
    own_the_package_of(file)
    if _is_taken(name, file):
        raise Refused(
            f"{path} would hide Python's module {name!r}. "
            f"Rename it, for example to my_{name.strip('_')}.py."
        )
    sys.path[:] = search_path(file)
    _forget(reachable([read_code(name, file, is_program=True)]))
    before = set(sys.modules)
    spec = spec_from_file_location(name, file, loader=UncachedLoader(name, file))
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return replace(_describe(module, set(sys.modules) - before), name=path.stem)


def _load_module(name: str) -> Loaded:
    sys.path[:] = search_path(name)
    own_the_package_of(first_file_of(name))
    _forget(reachable([ModuleCode("", "", f"import {name}".encode())]))
    before = set(sys.modules)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Refused(
            f"There is no file or module named {name}. Check the name; the search starts at "
            f"{Path.cwd()}"
        ) from None
    return _describe(module, set(sys.modules) - before)


def _is_taken(name: str, file: str) -> bool:
    if name in sys.stdlib_module_names or name == "__main__":
        return True
    if name in sys.modules:
        other = sys.modules[name]
        return not (is_local(other) or isinstance(other.__loader__, UncachedLoader))
    spec = find_top_level(name)
    # Python's own test suite is importable as `test`, but nothing needs it.
    if name == "test" or spec is None or spec.origin is None:
        return False
    return not is_local_source(spec.origin) and not Path(file).samefile(spec.origin)


def search_path(program: str) -> list[str]:
    """`sys.path` as the program will find it when `load` imports it."""
    folder = str(Path(program).resolve().parent if Path(program).is_file() else Path.cwd())
    return [folder, *(entry for entry in sys.path if entry != folder)]


def _forget(names: Iterable[str]) -> None:
    """Drop what an earlier load left under these names: it may be older, or another folder's."""
    for name in with_packages([*names, *_unnamed]):
        if name in sys.modules and is_local(sys.modules[name]):
            del sys.modules[name]


def with_packages(names: Iterable[str]) -> set[str]:
    return {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}


def _describe(module: ModuleType, imported: Iterable[str]) -> Loaded:
    name, file = module.__name__, getattr(module, "__file__", None)
    if not any(callable(getattr(module, name, None)) for name in ("start", "main")):
        raise Refused(
            f"{file or name} has no function `main` or `start`. For a script, move the work into "
            '`def main():`, which a block `if __name__ == "__main__":` may call. For flows, add '
            "`def start():`, which sends the first messages or feeds a source."
        )
    if not file or not Path(file).is_file():
        raise Refused(f"The module {name} has no source file. Put the program in one.")
    named = reachable([read_code(name, file, is_program=True)])
    # Statically, since some libraries put objects into `sys.modules` that act on any attribute.
    loaders = [inspect.getattr_static(sys.modules[other], "__loader__", None) for other in imported]
    unnamed = [
        read_code(loader.name, loader.path)
        for loader in loaders
        if isinstance(loader, UncachedLoader) and loader.name not in named
    ]
    _unnamed.update(each.name for each in unnamed)
    code = reachable([*named.values(), *unnamed])
    modules = {
        other: sys.modules[other]
        for other in sorted(with_packages(code))
        if other in sys.modules and is_local(sys.modules[other])
    }
    short_name = Path(file).stem if name == "__main__" else name.rpartition(".")[2]
    return Loaded(short_name, module, modules | {name: module}, code)


@contextmanager
def _refusing(program: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if _is_users(frame)]
        cure = "Correct it and run again."
        if isinstance(error, SystemExit):
            cure = (
                "Every rank imports it: move that code into `start`, "
                'or under `if __name__ == "__main__":`.'
            )
        details = "".join(report.format())
        raise Refused(f"The program {program} cannot be imported:\n{details}{cure}") from None


def _is_users(frame: traceback.FrameSummary) -> bool:
    # A module's own body counts wherever it lies, since the program may be an installed one.
    return frame.name == "<module>" or not (
        frame.filename.startswith("<frozen ") or is_installed(frame.filename)
    )


def load_from_code(name: str, program: str, code: dict[str, ModuleCode]) -> Loaded:
    """Import in another process the code that a job loaded, whatever the files hold by now."""
    own_the_package_of(code[program].path)
    import_from_source()
    sys.meta_path.insert(0, CopyFinder(code))
    module = importlib.import_module(program)
    modules = {other: sys.modules[other] for other in code if other in sys.modules}
    return Loaded(name, module, modules, code)


class _CopyLoader(UncachedLoader):
    """Runs a module from the source that was read when the program was loaded."""

    def __init__(self, code: ModuleCode) -> None:
        super().__init__(code.name, code.path)
        self.code = code

    def get_code(self, fullname: str) -> CodeType:
        return self.code.compiled


class RetryingLoader(_CopyLoader):
    """Runs a lazy module anew after it has raised, as a second `import` would."""

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except BaseException:
            module.__class__ = ModuleType  # Newer Pythons leave it lazy, and never rerun it.
            LazyLoader(self).exec_module(module)
            raise


@dataclass(frozen=True, eq=False)
class CopyFinder:
    """An import hook that serves the program's modules from their source as it was loaded."""

    code: dict[str, ModuleCode]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.code:
            return None
        code = self.code[name]
        return spec_from_file_location(name, code.path, loader=_CopyLoader(code))
