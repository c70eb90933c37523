"""Finds the user's own modules, reads their code, and imports them from source."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name
from itertools import takewhile
from pathlib import Path
from types import CodeType, ModuleType

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.permit import without_sends
from smpdc_mpi.program import main_block

_OUR_PACKAGE = Path(__file__).resolve().parents[1]
# The package that the program lies in. Its modules are the user's own, even if it is installed.
_own_package: list[Path] = []
# During a load, the text that each module was imported from: a slow import gives time for an edit.
_sources: list[dict[str, bytes]] = []


@dataclass(frozen=True)
class ModuleCode:
    """A module's source as it was when the program was loaded."""

    name: str
    path: str
    text: bytes
    is_program: bool = False

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax, less what only `python file.py` would run."""
        return main_block.without(ast.parse(self.text, self.path))

    @cached_property
    def main_block(self) -> list[ast.stmt]:
        """What stands under `if __name__ == "__main__":`, if a script is entered through it."""
        return main_block.entered(ast.parse(self.text, self.path)) if self.is_program else []

    @cached_property
    def essence(self) -> ast.Module:
        """The syntax that a run's state can depend on: `finish` only reads."""
        body = [
            node
            for node in self.tree.body
            if not (self.is_program and isinstance(node, ast.FunctionDef) and node.name == "finish")
        ]
        return ast.Module(body + self.main_block, [])

    @cached_property
    def compiled(self) -> CodeType:
        return compile(self.tree, self.path, "exec", dont_inherit=True)

    def imports(self) -> Iterator[str]:
        """Every name that may be a module imported here, inside functions too."""
        is_package = Path(self.path).stem == "__init__"
        package = self.name if is_package else self.name.rpartition(".")[0]
        yield package
        for node in ast.walk(self.essence):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                try:
                    base = resolve_name("." * node.level + (node.module or ""), package)
                except ImportError:
                    continue  # The statement says so itself, if it is ever run.
                yield from (f"{base}.{alias.name}" for alias in node.names)


def read_code(name: str, path: str, *, is_program: bool = False) -> ModuleCode:
    text = _sources[-1].get(path) if _sources else None
    return ModuleCode(name, path, Path(path).read_bytes() if text is None else text, is_program)


@contextmanager
def remembering_sources() -> Iterator[None]:
    _sources.append({})
    try:
        yield
    finally:
        _sources.pop()


def own_the_package_of(file: str | None) -> None:
    """Count the outermost package around the program's file as local, unless it is this one."""
    folders = Path(file).resolve().parents if file else []
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), folders))
    _own_package[:] = [each for each in packages[-1:] if not each.is_relative_to(_OUR_PACKAGE)]


def reachable(roots: Iterable[ModuleCode]) -> dict[str, ModuleCode]:
    """These modules and the local ones that they import, found without running any."""
    found = {code.name: code for code in roots}
    unread = list(found.values())
    while unread:
        for dotted in set(unread.pop().imports()):
            for name, path in _local_files(dotted):
                if name not in found:
                    found[name] = read_code(name, path)
                    unread.append(found[name])
    return found


def _local_files(dotted: str) -> Iterator[tuple[str, str]]:
    """The local source files that `import dotted` runs, outermost package first."""
    top = sys.modules.get(dotted.partition(".")[0])
    if dotted and (top is None or is_local(top)):
        yield from ((name, path) for name, path in _files(dotted) if is_local_source(path))


def first_file_of(dotted: str) -> str | None:
    return next((path for _, path in _files(dotted)), None)


def _files(dotted: str) -> Iterator[tuple[str, str]]:
    parts = dotted.split(".")
    spec = find_top_level(parts[0])
    for depth in range(1, len(parts) + 1):
        if spec is None:
            return
        if spec.origin:
            yield ".".join(parts[:depth]), spec.origin
        if depth == len(parts) or not spec.submodule_search_locations:
            return
        # With its full name, a namespace package would need its parent to be imported.
        spec = PathFinder.find_spec(parts[depth], list(spec.submodule_search_locations))


def find_top_level(name: str) -> ModuleSpec | None:
    """Where `import name` would look if nothing had been imported yet."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def is_local(module: ModuleType) -> bool:
    """Whether this is Python source of the user's own, or a plain folder of such."""
    if path := getattr(module, "__file__", None):
        return is_local_source(path)
    return any(
        not is_installed(folder) or any(own.is_relative_to(folder) for own in _own_package)
        for folder in getattr(module, "__path__", ())
    )


def is_local_source(path: str) -> bool:
    return path.endswith(".py") and (
        not is_installed(path) or any(_real(path).is_relative_to(own) for own in _own_package)
    )


@cache
def _real(path: str) -> Path:
    return Path(path).resolve()


@cache
def is_installed(path: str) -> bool:
    """The name is tried first, since this is asked for every module that a library imports."""
    return any(folder in ("site-packages", "dist-packages") for folder in Path(path).parts) or any(
        _real(path).is_relative_to(root) for root in _installed_roots()
    )


@cache
def _installed_roots() -> list[Path]:
    roots = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")]
    roots += [site.getusersitepackages(), str(_OUR_PACKAGE)]
    return [Path(root).resolve() for root in roots]


class UncachedLoader(SourceFileLoader):
    """Imports with no `.pyc`, which is trusted by size and whole seconds and so can hide edits."""

    def get_code(self, fullname: str) -> CodeType:
        text = self.get_data(self.path)
        if _sources:
            _sources[-1][self.path] = text
        return compile(text, self.path, "exec", dont_inherit=True)

    @without_sends("The top level of a module")
    def exec_module(self, module: ModuleType) -> None:
        with current.context.importing(module):
            super().exec_module(module)


class _UncachedFinder:
    """An import hook that gives the user's own modules an `UncachedLoader`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and is_local_source(spec.origin):
            spec.loader = UncachedLoader(name, spec.origin)
        return spec


def import_from_source() -> None:
    """Bypass `.pyc` files for local modules from now on, since handlers may import too."""
    if _UncachedFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _UncachedFinder)
