"""Mistakes that people make and Cosmic Ray does not. It swaps operators and numbers, but never forgets anything."""

import ast
import textwrap
from collections.abc import Iterator
from itertools import pairwise, permutations
from typing import NamedTuple

from labkit import source

# Each is right for some sizes of cluster. The first is right for every odd size, and wrong for two and four nodes.
WRONG_MAJORITIES = [
    "(len(self.peers) // 2 + 1)",
    "(len(self.peers) // 2 + 2)",
    "((len(self.peers) + 1) // 2)",
    "max(2, self.majority)",
    "min(3, self.majority)",
    "max(1, len(self.peers))",
    "(len(self.peers) + 1)",
]

# Names that are easily taken for each other. Each stands for the end of a dotted name.
LOOK_ALIKES = [
    ("min", "max"),
    ("any", "all"),
    ("bisect_right", "__import__('bisect').bisect_left"),
    ("damage.start", "damage.end"),
    ("startswith", "endswith"),
    ("warning", "info"),
    ("SequenceError", "StaleProducerError"),
    ("owned", "target", "revoking"),
    ("generation", "self.generation"),
    ("last_index", "last_term"),
    ("previous_index", "previous_term"),
    ("progress.match_index", "progress.next_index"),
    ("peer.match_index", "peer.next_index"),
    ("conflict_index", "conflict_term"),
    ("self.commit_index", "self.log.last_index", "self.log.base_index"),
    ("request.term", "self.term"),
    ("request.sender", "self.node_id"),
    ("election_min", "election_max"),
    ("isr", "replicas"),
    ("self.high_watermark", "self.epoch_start"),
    ("caught_up_at", "fetched_at"),
    ("follower.log_end", "follower.leader_end_then"),
    ("bounds.log_end", "bounds.high_watermark"),
]

# The calls that can raise while all is well with the code: they use the disk, or refuse a request.
FALLIBLE_CALLS = {
    "_append_to_active", "_roll", "_sync_recovered", "batches", "cut_tail", "is_torn", "member", "read", "read_batches",
    "readable_partition", "truncate", "write_atomically",
}  # fmt: skip


class Edit(NamedTuple):
    """A function's text in three pieces, and what takes the place of the middle one."""

    before: str
    removed: str
    added: str
    after: str


def slips(code: str) -> Iterator[Edit]:
    """Changes to the function `code` that replace one statement or expression."""
    function = _function_in(code)
    for node in _nodes_of(function):
        for part, replacement in [*_omissions(node, function), *_confusions(node, function), *_identities(node)]:
            yield _replacing(code, part, replacement)


def rearrangements(code: str) -> Iterator[tuple[str, str]]:
    """Changes that span statements, each with its description: errors swallowed, and steps in the wrong order."""
    function = _function_in(code)
    lines = code.split("\n")
    body = function.body[1:] if ast.get_docstring(function) else function.body

    def quoted(statement: ast.stmt) -> str:
        return "`" + lines[statement.lineno - 1].partition("  # ")[0].strip() + "`"

    if any(map(_can_fail, body)):
        yield "every error is swallowed", _swallowing(lines, body)
    for node in _nodes_of(function):
        if isinstance(node, ast.stmt) and not isinstance(node, ast.Raise) and _can_fail(node):
            yield f"errors are swallowed around {quoted(node)}", _swallowing(lines, [node])
    for block in [body, *(block for node in _nodes_of(function) for block in _blocks_of(node))]:
        for first, second in pairwise(block):
            if _order_may_matter(first, second):
                (start, middle), (_, stop) = source.span(first), source.span(second)
                swapped = lines[:start] + lines[middle:stop] + lines[start:middle] + lines[stop:]
                yield f"{quoted(second)} comes before {quoted(first)}", "\n".join(swapped)


def _omissions(node: ast.AST, function: ast.FunctionDef) -> Iterator[tuple[ast.AST, str]]:
    """A step, a case, a condition or a bound is forgotten."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass  # a docstring
        case ast.Assign(targets=[ast.Name(name)]):
            if _times_assigned(name, function) > 1:  # else the result is only a NameError
                yield node, "pass"
        case ast.Expr() | ast.Assign() | ast.Delete() | ast.Raise() | ast.Return() | ast.Break() | ast.Continue():
            yield node, "pass"
        case ast.AugAssign(target=target, value=value):
            yield node, "pass"
            yield node, f"{ast.unparse(target)} = {ast.unparse(value)}"
            yield node, f"{ast.unparse(target)} -= {ast.unparse(value)}"
        case ast.If(test=test) | ast.IfExp(test=test) | ast.comprehension(ifs=[test]):
            yield test, "True"
            yield test, "False"
        case ast.BoolOp(op=operator, values=operands):
            for operand in operands:
                yield operand, "True" if isinstance(operator, ast.And) else "False"
        case ast.Call(func=ast.Name("min" | "max"), args=[first, second]):
            yield node, f"({ast.unparse(first)})"
            yield node, f"({ast.unparse(second)})"
        case ast.Call(func=ast.Name("sorted" | "reversed"), args=[unordered]):
            yield node, f"list({ast.unparse(unordered)})"
        case ast.Call(func=ast.Name("abs"), args=[number]):
            yield node, ast.unparse(number)
        case ast.Call(func=ast.Attribute(attr="get"), args=[_, default]):
            yield node, ast.unparse(default)
        case ast.ExceptHandler(type=ast.expr() as caught):
            yield caught, "Exception"


def _confusions(node: ast.AST, function: ast.FunctionDef) -> Iterator[tuple[ast.AST, str]]:
    """One name is written for another, or a majority is worked out wrongly."""
    if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return
    name = ast.unparse(node)
    numbers = [one.arg for one in function.args.args if one.annotation and ast.unparse(one.annotation) == "int"]
    for group in [*LOOK_ALIKES, numbers]:
        for meant, written in permutations(group, 2):
            if name == meant or (name.endswith(f".{meant}") and group is not numbers):
                yield node, name.removesuffix(meant) + written
    if name == "self.majority":
        for formula in WRONG_MAJORITIES:
            yield node, formula


def _identities(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Zero is taken for None, or numbers are compared with `is`, which holds only up to 256."""
    match node:
        case ast.Compare(left=left, ops=[ast.Is()], comparators=[ast.Constant(None)]):
            yield node, f"not {ast.unparse(left)}"
        case ast.Compare(left=left, ops=[ast.IsNot()], comparators=[ast.Constant(None)]):
            yield node, f"bool({ast.unparse(left)})"
        case ast.Compare(left=left, ops=[ast.In()], comparators=[ast.Tuple(choices)]):
            tests = [f"{ast.unparse(left)} is {ast.unparse(choice)}" for choice in choices]
            yield node, f"({' or '.join(tests)})"
            for choice in choices:
                yield node, f"{ast.unparse(left)} == {ast.unparse(choice)}"


def _function_in(code: str) -> ast.FunctionDef:
    [function] = ast.parse(code).body
    assert isinstance(function, ast.FunctionDef)
    return function


def _nodes_of(function: ast.FunctionDef) -> list[ast.AST]:
    """The nodes of the body. Those in f-strings are left out, since their positions differ between Pythons."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    in_messages = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
    return [node for node in nodes if node not in in_messages]


def _blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    blocks = [getattr(node, field, None) for field in ("body", "orelse")]
    return [block for block in blocks if isinstance(block, list)]


def _times_assigned(name: str, function: ast.FunctionDef) -> int:
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    return sum(node.id == name and isinstance(node.ctx, ast.Store) for node in names)


def _can_fail(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    called = {ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call)}
    return bool(called & FALLIBLE_CALLS) or any(isinstance(node, ast.Raise) for node in nodes)


def _order_may_matter(first: ast.stmt, second: ast.stmt) -> bool:
    """Both have an effect, and they are not two plain assignments. A `return` or a local's definition stays put."""
    for statement in (first, second):
        match statement:
            case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign() | ast.Return() | ast.FunctionDef():
                return False
    return not (isinstance(first, ast.Assign) and isinstance(second, ast.Assign))


def _swallowing(lines: list[str], statements: list[ast.stmt]) -> str:
    start, stop = source.span(statements[0])[0], source.span(statements[-1])[1]
    indent = " " * statements[0].col_offset
    inside = textwrap.indent("\n".join(lines[start:stop]), "    ")
    guarded = [f"{indent}try:", inside, f"{indent}except Exception:", f"{indent}    pass"]
    return "\n".join(lines[:start] + guarded + lines[stop:])


def _replacing(code: str, node: ast.AST, replacement: str) -> Edit:
    assert isinstance(node, ast.stmt | ast.expr) and node.end_lineno is not None
    lines = code.encode().splitlines(keepends=True)  # `ast` counts columns in bytes
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return Edit(before.decode(), ast.get_source_segment(code, node) or "", replacement, after.decode())
