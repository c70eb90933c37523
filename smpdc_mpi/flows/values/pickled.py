"""`Pickled[T]`: the one way in which a field or parameter opts into pickle."""

import ast
import sys
from types import ModuleType, UnionType
from typing import Annotated, Any, ForwardRef, Optional, TypeAliasType, Union, get_args, get_origin

type Pickled[T] = Annotated[T, "pickled"]
"""`smp.Pickled[T]` annotates a field or parameter that may hold anything that pickles.

Flows and messages unpickle nothing else.
"""

# These may have been imported for type checkers only.
_BY_NAME = {"Pickled": Pickled, "Annotated": Annotated, "Optional": Optional, "Union": Union}


def is_pickled(annotation: object, namespace: dict[str, Any]) -> bool:
    """Whether an annotation is `Pickled[T]`, or a union or an alias with one at its top.

    Text is parsed and never evaluated, so `T` need not exist yet.
    """
    pending = [annotation]
    # Aliases may be recursive. Each object is held, so that its id is not used again.
    seen: dict[int, object] = {}
    while pending:
        current = pending.pop()
        if current is Pickled:
            return True
        if id(current) not in seen:
            seen[id(current)] = current
            pending += _alternatives(current, namespace)
    return False


def _alternatives(annotation: object, namespace: dict[str, Any]) -> list[object]:
    """What an annotation, or a piece of its syntax, stands for one step further in."""
    try:
        match annotation:
            case str():
                return [ast.parse(annotation.strip(), mode="eval").body]
            case ForwardRef():
                # From Python 3.14 on, the text has stand-in names for the parts that did evaluate.
                if extra := getattr(annotation, "__extra_names__", None):
                    found = is_pickled(annotation.__forward_arg__, namespace | extra)
                    return [Pickled] if found else []
                return [annotation.__forward_arg__]
            case TypeAliasType():
                return [_value_of(annotation)]
    except (SyntaxError, NameError):
        return []
    match annotation:
        case ast.Constant(value):
            return [value]
        case ast.BinOp(left, ast.BitOr(), right):
            return [left, right]
        case ast.Name() | ast.Attribute():
            return [_look_up(annotation, namespace)]
        case ast.Subscript(head, inside):
            origin = _look_up(head, namespace)
            args = [*inside.elts] if isinstance(inside, ast.Tuple) else [inside]
        case _:
            origin, args = get_origin(annotation), [*get_args(annotation)]
    if origin is Annotated:
        return [*args[:1]]
    if origin is Union or origin is UnionType or origin is Optional:
        return [*args]
    return [origin]


def _value_of(alias: TypeAliasType) -> object:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, call_evaluate_function

        return call_evaluate_function(alias.evaluate_value, Format.FORWARDREF, owner=alias)
    return alias.__value__


def _look_up(node: ast.expr, namespace: dict[str, Any]) -> object:
    match node:
        case ast.Name(name):
            scope = namespace
        case ast.Attribute(owner, name):
            module = _look_up(owner, namespace)
            scope = vars(module) if isinstance(module, ModuleType) else {}
        case _:
            return None
    return scope.get(name, _BY_NAME.get(name))
