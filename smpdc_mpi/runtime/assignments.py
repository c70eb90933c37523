"""Which module globals `start` sets. It runs once, on one rank, so nobody else sees them."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache

from smpdc_mpi.runtime.loading import Loaded
from smpdc_mpi.runtime.local_modules import ModuleCode

type _Functions = dict[str, ast.FunctionDef]

_FILLING = frozenset({"add", "append", "extend", "insert", "setdefault", "update"})


def assigned_globals(loaded: Loaded) -> list[str]:
    """Those of `start` and of the functions of its module that it calls, lazy caches aside."""
    start = loaded.module.start
    code = loaded.code.get(getattr(start, "__module__", ""), loaded.code[loaded.module.__name__])
    values = getattr(start, "__globals__", {})
    containers = frozenset(name for name in values if isinstance(values[name], list | dict | set))
    name = getattr(start, "__name__", "start")
    return list(_assigned(code, name, frozenset(loaded.code), containers))


@lru_cache(maxsize=64)
def _assigned(
    code: ModuleCode, start: str, modules: frozenset[str], containers: frozenset[str]
) -> tuple[str, ...]:
    defined = _functions(_scope(code.essence))
    entries = {"start", start}
    called = _called(entries, defined)
    elsewhere = [node for node in code.essence.body if node not in called.values()]
    mentioned = _names(elsewhere) - entries
    shared = _called(mentioned, defined)
    aliases = set(_aliases(code.tree, modules))
    variables = {n.id for n in _scope(code.essence) if isinstance(n, ast.Name) and _bound_name(n)}
    read_elsewhere = variables & _read_by_functions([*elsewhere, *shared.values()])
    assigned: set[str] = set()
    for name, function in called.items():
        own = _globals_of(function) | _attributes_of(function, aliases)
        fills_if_empty = any(own & _spellings(test) for test in _tests(function))
        if name in entries:
            is_cache = False
        elif name in shared:
            # Any rank that calls it gets the same value, unless that comes from an argument.
            is_cache = fills_if_empty or not _has_parameters(function)
        else:
            is_cache = fills_if_empty and own.isdisjoint(_spellings(*elsewhere, *shared.values()))
        if not is_cache:
            assigned |= own
        if name not in shared:
            assigned |= _changed_in_place(function, containers) & read_elsewhere
    return tuple(sorted(assigned))


def _functions(nodes: Iterable[ast.AST]) -> _Functions:
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def _called(names: Iterable[str], defined: _Functions) -> _Functions:
    """These functions, and those that they call by name."""
    pending, unvisited, found = list(names), dict(defined), {}
    while pending:
        if function := unvisited.pop(pending.pop(), None):
            found[function.name] = function
            nodes = list(_scope(function))
            unvisited |= _functions(nodes)
            pending += [
                node.func.id
                for node in nodes
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
            ]
    return found


def _globals_of(function: ast.FunctionDef) -> set[str]:
    nodes = list(_scope(function))
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return declared.intersection(map(_bound_name, nodes))


def _attributes_of(function: ast.FunctionDef, aliases: set[str]) -> set[str]:
    """What it assigns as `config.LIMIT`, where `config` is a module of the program's."""
    nodes = list(_scope(function))
    hidden = _locals_of(function)
    return {
        ast.unparse(node)
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) in aliases - hidden
    }


def _changed_in_place(function: ast.FunctionDef, containers: frozenset[str]) -> set[str]:
    """As in `CONFIG["n"] = n` or `PATHS.append(path)`."""
    changed = set()
    for node in _scope(function):
        match node:
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                changed.add(name)
            case ast.Attribute(ast.Name(name), _, ast.Store()):
                changed.add(name)
            # On anything but a container, `add` may be a handler, and the call a send.
            case ast.Attribute(ast.Name(name), method) if name in containers and method in _FILLING:
                changed.add(name)
    return changed - _locals_of(function)


def _locals_of(function: ast.FunctionDef) -> set[str]:
    bound = {
        node.id for node in _scope(function) if isinstance(node, ast.Name) and _bound_name(node)
    }
    return bound | {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}


def _read_by_functions(trees: Iterable[ast.AST]) -> set[str]:
    functions = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)]
    return {name for each in functions for name in _spellings(each) - _locals_of(each)}


def _aliases(tree: ast.Module, modules: frozenset[str]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (a.asname or a.name for a in node.names if prefix + a.name in modules)


def _tests(function: ast.FunctionDef) -> Iterator[ast.expr]:
    for node in _scope(function):
        if isinstance(node, ast.If | ast.IfExp):
            yield node.test
        elif isinstance(node, ast.BoolOp):
            yield node.values[0]


def _has_parameters(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.arg) for node in ast.walk(function.args))


def _names(trees: Iterable[ast.AST]) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _spellings(*trees: ast.AST) -> set[str]:
    """The names that these read, and their attributes."""
    found = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Name(name, ast.Load()):
                found.add(name)
            case ast.Attribute(ast.Name(owner), name):
                found.add(f"{owner}.{name}")
    return found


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
