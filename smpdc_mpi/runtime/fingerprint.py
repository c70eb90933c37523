"""What a program's syntax tells: whether it has changed, and which globals `start` assigns."""

import ast
import hashlib
from collections.abc import Iterator
from itertools import groupby

from smpdc_mpi.runtime.loading import Loaded


def fingerprint(loaded: Loaded) -> dict[str, str]:
    """A digest of each module's meaning, by module name; the program's own is under "program"."""
    digests = {}
    for name, code in sorted(loaded.code.items()):
        label = "program" if code.is_program else "module program" if name == "program" else name
        digests[label] = hashlib.sha256("\n".join(_tokens(code.essence)).encode()).hexdigest()
    return digests


def _tokens(tree: ast.Module) -> Iterator[str]:
    """Spell a tree out the same way on every Python.

    Empty fields are left out, since those are what a new Python adds to old syntax. There is no
    recursion, since a long `elif` chain or sum is a very deep tree.
    """
    pending: list[object] = [tree]
    while pending:
        match node := pending.pop():
            case ast.Constant(value):
                # `repr` refuses huge integers, and follows the Unicode version for text.
                yield f"Constant {hex(value) if type(value) is int else ascii(value)}"
            case ast.JoinedStr(values):
                yield "JoinedStr"
                pending.append(list(_joined(values)))
            case ast.AST():
                fields = {name: _meant(value) for name, value in sorted(ast.iter_fields(node))}
                fields = {name: value for name, value in fields.items() if value not in (None, [])}
                yield " ".join([type(node).__name__, *fields])
                pending += fields.values()
            case list():
                yield f"list {len(node)}"
                pending += node
            case _:
                yield ascii(node)


def _meant(field: object) -> object:
    """A field without its docstrings, nor the `pass` that stands where one was."""
    if not isinstance(field, list):
        return field
    return [node for node in field if not _does_nothing(node)]


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _joined(pieces: list[ast.expr]) -> Iterator[ast.expr]:
    """An f-string's pieces with the plain text merged: Pythons cut it up differently."""
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, ast.Constant)):
        if not is_text:
            yield from run
        elif text := "".join(map(ast.literal_eval, run)):
            yield ast.Constant(text)


def assigned_globals(loaded: Loaded) -> list[str]:
    """The globals assigned by `start`, or by a function of its module that it calls by name."""
    start = loaded.module.start
    code = loaded.code.get(getattr(start, "__module__", ""), loaded.code[loaded.module.__name__])
    unvisited = {node.name: node for node in _scope(code.tree) if isinstance(node, ast.FunctionDef)}
    called = ["start", getattr(start, "__name__", "start")]
    assigned: set[str] = set()
    while called:
        if function := unvisited.pop(called.pop(), None):
            nodes = list(_scope(function))
            declared = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
            assigned |= declared.intersection(map(_bound_name, nodes))
            unvisited |= {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
            called += [
                node.func.id
                for node in nodes
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
            ]
    return sorted(assigned)


def _scope(owner: ast.Module | ast.FunctionDef) -> Iterator[ast.AST]:
    """The nodes of a body, without the insides of the functions and classes that it defines."""
    pending: list[ast.AST] = list(owner.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            return name
        case ast.FunctionDef() | ast.ClassDef() | ast.MatchAs():
            return node.name
        case ast.alias(name, alias):
            return alias or name.partition(".")[0]
    return None
