"""Making the mutants of a lab, and naming them."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import parso
from cosmic_ray.operators.provider import OperatorProvider  # type: ignore[import-untyped]
from labkit import source, starter
from labkit.catalog import Files, Lab

from mutation import mistakes
from mutation.mistakes import Edit

_PROVIDER = OperatorProvider()
_OPERATORS = [_PROVIDER[name]() for name in _PROVIDER if not _PROVIDER[name].arguments()]
_LONGEST_QUOTE = 70


class Mutant(NamedTuple):
    """One function of a right answer, with one change."""

    name: str  # such as "Election.count_vote: if len(self.votes) [< -> <=] self.majority:"
    file: str
    function: str
    code: str  # the whole function, without its decorators


def mutants_of(lab: Lab, answer: Files) -> list[Mutant]:
    """The mutants of every function that is in `answer` and not, or not like that, in the lab's starter."""
    mutants = []
    for file, blanked in starter.blanked(lab, starter.reference_code()).items():
        given = _functions_in(blanked.decode())
        for function, code in _functions_in(answer[file].decode()).items():
            if code != given.get(function):
                mutants += [Mutant(f"{function}: {name}", file, function, new) for name, new in changes_to(code)]
    return mutants


def changes_to(code: str) -> Iterator[tuple[str, str]]:
    """Each different change to one function: its description, and the changed function."""
    seen = {ast.dump(ast.parse(code))}
    descriptions: Counter[str] = Counter()
    edits = [*_cosmic_ray_edits(code), *mistakes.slips(code)]
    small_changes = [(_describe(edit), edit.before + edit.added + edit.after) for edit in edits]
    for description, new in [*small_changes, *mistakes.rearrangements(code)]:
        try:
            meaning = ast.dump(ast.parse(new))
        except SyntaxError:  # such as `not` before an assignment expression
            continue
        if meaning not in seen:
            seen.add(meaning)
            descriptions[description] += 1
            repeats = descriptions[description]
            yield (description if repeats == 1 else f"{description} ({repeats})"), new


def _functions_in(text: str) -> dict[str, str]:
    functions = {}
    for name, node in source.definitions(ast.parse(text).body).items():
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            functions[name] = source.code_of(text, node) + "\n"
    return functions


def _cosmic_ray_edits(code: str) -> Iterator[Edit]:
    """An operator changes the tree that it is given, so each change is made to a fresh one."""
    for number, node in enumerate(_body_nodes(_parse(code))):
        for operator in _OPERATORS:
            for occurrence, _ in enumerate(operator.mutation_positions(node)):
                tree = _parse(code)
                target = _body_nodes(tree)[number]
                siblings = target.parent.children
                position = next(position for position, sibling in enumerate(siblings) if sibling is target)
                siblings[position] = operator.mutate(target, occurrence)
                yield _edit_between(code, tree.get_code())


def _parse(code: str) -> Any:
    return parso.parse(code)  # type: ignore[no-untyped-call]


def _body_nodes(tree: Any) -> list[Any]:
    """Every node of the function's body, in the order of the text. A student is given the signature."""

    def descend(node: Any) -> Iterator[Any]:
        yield node
        for child in getattr(node, "children", ()):
            yield from descend(child)

    return list(descend(tree.children[0].children[-1]))


def _edit_between(old: str, new: str) -> Edit:
    """The words that differ, and those around them."""
    old_words, new_words = (re.findall(r"\w+|\s+|[-+*/<>=!]+|.", text) for text in (old, new))
    start = len(os.path.commonprefix([old_words, new_words]))
    same_at_end = len(os.path.commonprefix([old_words[start:][::-1], new_words[start:][::-1]]))
    old_stop = len(old_words) - same_at_end
    new_stop = len(new_words) - same_at_end
    pieces = old_words[:start], old_words[start:old_stop], new_words[start:new_stop], old_words[old_stop:]
    return Edit(*map("".join, pieces))


def _describe(edit: Edit) -> str:
    """The changed line, with the change in brackets. It has no line number, so it outlasts edits elsewhere."""
    before = edit.before.rpartition("\n")[2]
    after = edit.after.partition("\n")[0].partition("  # ")[0]
    return f"{before}[{_shortened(edit.removed)} -> {_shortened(edit.added)}]{after}".strip()


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
