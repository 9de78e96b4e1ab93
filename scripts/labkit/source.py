"""Editing Python source by the names of its functions. `ast` only finds the lines, so all the rest stays as written."""

import ast
import re
import textwrap
from collections.abc import Collection

from labkit.catalog import KitError


def definitions(body: list[ast.stmt], prefix: str = "") -> dict[str, ast.stmt]:
    """Functions, methods and plain assignments, by names such as `is_torn` and `OffsetIndex.floor`."""
    found: dict[str, ast.stmt] = {}
    for node in body:
        match node:
            case ast.ClassDef():
                found |= definitions(node.body, f"{prefix}{node.name}.")
            case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(name)]):
                found[prefix + name] = node
    return found


def blank(text: str, names: Collection[str], given: Collection[str], handout: str) -> str:
    """Remove the bodies of these functions, and the private helpers that only they used, except the `given` ones."""
    unused_before = _unused_helpers(text)
    for name in names:
        node = definitions(ast.parse(text).body).get(name)
        if not isinstance(node, ast.FunctionDef):
            raise KitError(f"the lab of {handout} blanks {name}, which the code no longer has; update its lab.json")
        lines = text.split("\n")
        first, stop = _body_lines(node, lines)
        indent = " " * node.body[0].col_offset
        lines[first:stop] = [f'{indent}raise NotImplementedError("{name} is not written yet: see {handout}")']
        text = "\n".join(lines)
    while orphans := sorted(_unused_helpers(text) - unused_before - set(given)):
        lines = text.split("\n")
        first, stop = span(definitions(ast.parse(text).body)[orphans[0]])
        while not lines[first - 1].strip():
            first -= 1
        text = "\n".join(lines[:first] + lines[stop:])
    return text


def define(text: str, name: str, code: str) -> str:
    """Put `code` in the place of `name`. If that is new, it goes at the end of its class or of the file."""
    tree, lines = ast.parse(text), text.split("\n")
    owner = name.rpartition(".")[0]
    new = textwrap.indent(code, "    " if owner else "").split("\n")
    if (old := definitions(tree.body).get(name)) is not None:
        first, stop = span(old)
    elif owner:
        first = stop = next(span(node)[1] for node in tree.body if getattr(node, "name", None) == owner)
        new = ["", *new]
    else:
        first = stop = len(lines) - 1
        new = ["", "", *new]
    return "\n".join(lines[:first] + new + lines[stop:])


def code_of(text: str, node: ast.stmt) -> str:
    first, stop = span(node)
    return textwrap.dedent("\n".join(text.split("\n")[first:stop]))


def span(node: ast.stmt) -> tuple[int, int]:
    """A statement's lines with its decorators, as the bounds of a slice."""
    starts = [node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))]
    return min(starts) - 1, node.end_lineno or node.lineno


def after_docstring(text: str, statements: list[str]) -> str:
    """Add statements at the top of a module, which has a docstring."""
    lines = text.split("\n")
    place = span(ast.parse(text).body[0])[1]
    return "\n".join(lines[:place] + statements + lines[place:])


def before_main(text: str, statements: list[str]) -> str:
    """Add statements at the top of the `if __name__ == "__main__":` block."""
    lines = text.split("\n")
    for node in ast.parse(text).body:
        if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
            lines[node.lineno : node.lineno] = [f"    {statement}".rstrip() for statement in statements]
    return "\n".join(lines)


def _body_lines(node: ast.FunctionDef, lines: list[str]) -> tuple[int, int]:
    """All after the signature and the docstring. Comments before the first statement and after the last tell too."""
    if ast.get_docstring(node) is not None:
        first = span(node.body[0])[1]
    else:
        first = span(node.body[0])[0]
        while lines[first - 1].strip()[:1] in ("", "#"):
            first -= 1
    stop = span(node)[1]
    while stop < len(lines) and lines[stop].startswith(" " * node.body[0].col_offset + "#"):
        stop += 1
    return first, stop


def _unused_helpers(text: str) -> set[str]:
    functions = {
        name: node.name for name, node in definitions(ast.parse(text).body).items() if isinstance(node, ast.FunctionDef)
    }
    private = {name: short for name, short in functions.items() if re.match("_[^_]", short)}
    return {name for name, short in private.items() if len(re.findall(rf"\b{short}\b", text)) == 1}
