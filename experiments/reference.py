"""The manual's reference page: `python -m experiments.reference` writes docs/reference.md.

It reads the source, since annotations and fields have no docstring at run time.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = """# Reference

These are all public names, after `import smpdc_mpi as smp`. Each has the first sentence of its
docstring, and `help`, as in `help(smp.Pool)`, shows the rest.
`uv run python -m experiments.reference` writes this page.
"""
SECTIONS = {
    "Pools and scripts": "Pool wait checkpoint restore",
    "Flows": "Flow ask emit when when_idle after Target Pickled args rng",
    "Sources": "feed lines files chunks Chunk input Source",
    "Columns": "Columns Column Sum Min Max Ragged RaggedArray",
    "Tasks and effects": "submit Failure effect Ticket once fence Fenced publish",
    "Results and tests": "open simulate Run Damaged",
    "Placement and speed": "Survey IS_COMPILED",
}
ELSEWHERE = {"RaggedArray": "smpdc_mpi.columns.ragged", "IS_COMPILED": "smpdc_mpi.hotpath"}

type Definition = tuple[ast.stmt, str]
"""A statement, and its docstring."""


def definitions(body: list[ast.stmt]) -> dict[str, Definition]:
    """What a body defines or imports. The last statement wins, as it does over overloads."""
    found: dict[str, Definition] = {}
    for node, following in zip(body, [*body[1:], None], strict=False):
        match node:
            case ast.If():
                found |= definitions(node.body) | definitions(node.orelse)
            case ast.ImportFrom():
                found |= {alias.name: (node, "") for alias in node.names}
            case ast.FunctionDef(name) | ast.ClassDef(name):
                found[name] = node, ast.get_docstring(node) or ""
            case (
                ast.TypeAlias(ast.Name(name))
                | ast.AnnAssign(ast.Name(name))
                | ast.Assign([ast.Name(name)])
            ):
                match following:
                    case ast.Expr(ast.Constant(str(text))):
                        found[name] = node, inspect.cleandoc(text)
                    case _:
                        found[name] = node, ""
    return found


def look_up(module: str, name: str) -> Definition:
    tree = ast.parse(Path(find_spec(module).origin).read_text(encoding="utf-8"))
    node, docstring = definitions(tree.body)[name]
    return look_up(node.module, name) if isinstance(node, ast.ImportFrom) else (node, docstring)


def parameters(node: ast.stmt) -> str:
    """The parameters without their types. Nothing for a property, an annotation or a field."""
    if not isinstance(node, ast.FunctionDef) or "property" in map(ast.unparse, node.decorator_list):
        return ""
    if node.args.kwarg and ast.unparse(node.args.kwarg.annotation) == "Never":
        node.args.kwarg = None  # It is there only to refuse keywords with advice.
    for each in ast.walk(node.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    return f"({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(node.args))})"


def line(label: str, docstring: str) -> str:
    if not docstring:
        raise ValueError(f"{label} is public, and so needs a docstring.")
    sentence = " ".join(docstring.split("\n\n")[0].split())
    return f"- {sentence}" if sentence.startswith(f"`{label}[") else f"- `{label}`: {sentence}"


def entry(name: str) -> Iterator[str]:
    node, docstring = look_up(ELSEWHERE.get(name, "smpdc_mpi"), name)
    members = definitions(node.body) if isinstance(node, ast.ClassDef) else {}
    call = members["__init__"][0] if name == "Pool" else node  # The only class that users call.
    yield line(f"{ELSEWHERE.get(name, 'smp')}.{name}{parameters(call)}", docstring)
    for member, (node, docstring) in members.items():
        if not member.startswith("_"):
            yield "  " + line(member + parameters(node), docstring)


def render() -> str:
    lines = [HEAD]
    for title, names in SECTIONS.items():
        lines += [f"## {title}\n", *(each for name in names.split() for each in entry(name)), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
