"""A module's block `if __name__ == "__main__":`, which no import runs.

A script that reads its own command line is entered through that block, as `python` would enter it.
"""

import ast
import re
from collections.abc import Callable
from types import ModuleType

from smpdc_mpi.flows.errors import Refused

_TESTS = {"__name__ == '__main__'", "'__main__' == __name__"}
_PARSERS = {"parse_args", "parse_known_args"}
_MAKES_A_COMMAND = re.compile(r"command|group|hydra")


def _is_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in _TESTS


def without(tree: ast.Module) -> ast.Module:
    body: list[ast.stmt] = []
    for node in tree.body:
        body += node.orelse if isinstance(node, ast.If) and _is_block(node) else [node]
    return ast.Module(body, [])


def _words(nodes: list[ast.stmt]) -> set[str]:
    found = (each for node in nodes for each in ast.walk(node))
    return {getattr(each, "id", "") or getattr(each, "attr", "") for each in found}


def _leading_to_main(tree: ast.Module) -> list[ast.stmt]:
    """The block's statements, if the program has no `start` and they name `main`."""
    block = [it for node in tree.body if _is_block(node) for it in getattr(node, "body", ())]
    defined = {getattr(node, "name", "") for node in tree.body}
    defined |= {it.asname or it.name for it in ast.walk(tree) if isinstance(it, ast.alias)}
    return block if "main" in _words(block) and "start" not in defined else []


def entered(tree: ast.Module) -> list[ast.stmt]:
    """The block's statements, unless the command line is for the parameters of `main`."""
    block = _leading_to_main(tree)
    for node in tree.body if block else ():
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "main":
            parameters = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
            parses = (
                parameters in ([], ["argv"])
                or any(_MAKES_A_COMMAND.search(ast.unparse(it)) for it in node.decorator_list)
                or "argv" in _words(block)
                or _PARSERS & _words(tree.body)
            )
            return block if parses and not (parameters and reads_run_arguments(tree)) else []
    return []


def reads_run_arguments(tree: ast.Module) -> bool:
    """Whether a module may call `smp.args`, by that name or after importing it."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(attr="args") | ast.Name(id="args")):
                return True
            case ast.Attribute(value=ast.Name(id="smp" | "smpdc_mpi"), attr="args"):
                return True
            case ast.ImportFrom(module="smpdc_mpi", names=names):
                if any(alias.name == "args" for alias in names):
                    return True
    return False


def as_function(block: list[ast.stmt], path: str, module: ModuleType) -> Callable[[], None]:
    def main() -> None:
        exec(compile(ast.Module(block, []), path, "exec", dont_inherit=True), vars(module))

    main.__module__ = module.__name__
    return main


def check_nothing_is_skipped(tree: ast.Module, path: str) -> None:
    """Refuse a block that prepares for `main`, where `main` is called without it."""
    block = [it for it in _leading_to_main(tree) if not isinstance(it, ast.Import | ast.ImportFrom)]
    if len(block) > 1 and not entered(tree):
        raise Refused(
            f"{path}, line {block[0].lineno}: `main` gets its arguments from the command line, so "
            'the block `if __name__ == "__main__":` is not run. Move what it does, apart from the '
            "call, to the top of `main`."
        )
