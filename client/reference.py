"""Writes the tables of docs/protocol.md from the declarations:  python3 -m client.reference docs/protocol.md"""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from client.commands import BY_NAME, describe_argument
from client.errors import BROKER_CODES

_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _commands() -> str:
    rows = [[f"`{command.usage}`", command.summary, str(command.number)] for command in BY_NAME.values()]
    return _table(["Request", "Does", "Binary number"], rows)


def _arguments() -> str:
    sections = []
    for command in BY_NAME.values():
        if command.arguments:
            rows = [[f"`{name}`", describe_argument(argument)] for name, argument in command.arguments.items()]
            sections.append(f"### {command.name}\n\n`{command.example}`\n\n{_table(['Argument', 'Meaning'], rows)}")
    return "\n".join(sections)


def _errors() -> str:
    return _table(["Code", "Meaning"], [[f"`{code}`", meaning] for code, meaning in BROKER_CODES.items()])


def with_tables(page: str) -> str:
    """The page, with each part that is marked as generated written anew."""
    tables = {"commands": _commands, "arguments": _arguments, "errors": _errors}
    return _GENERATED.sub(lambda match: f"{match[1]}\n{tables[match[2]]()}\n{match[3]}", page)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or ["docs/protocol.md"]):
        path.write_bytes(with_tables(path.read_text(encoding="utf-8")).encode())
