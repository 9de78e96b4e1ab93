"""Telling work from an older starter apart from wrong work. It is graded if it still fits, and else it says why not."""

import ast
from collections.abc import Iterator

from labkit import source
from labkit.catalog import PACKAGES, Files

_ADVICE = (
    "If it was written in an older starter, this score means nothing: grade it with the version of Mini-Kafka that "
    "made that starter. Before 1.1.0, that is 1.0.0 (git commit 13af1a0)"
)


def misfit_notes(handed_in: Files, blanked: Files, code: Files) -> list[str]:
    """One note, if a file lacks what this version's starter gives it, or imports what this version does not have."""
    for name, data in handed_in.items():
        tree = ast.parse(data)
        theirs = source.definitions(tree.body)
        reasons = [f"imports {module}, which is gone" for module in _missing_modules(tree, code)]
        reasons += [
            f"lacks {given}" for given in source.definitions(ast.parse(blanked[name]).body) if given not in theirs
        ]
        if reasons:
            return [f"{name} does not fit this version's starter: it {reasons[0]}. {_ADVICE}"]
    return []


def _missing_modules(tree: ast.Module, code: Files) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.partition(".")[0] in PACKAGES:
            path = node.module.replace(".", "/")
            if f"{path}.py" not in code and f"{path}/__init__.py" not in code:
                yield node.module
