"""The labs, read from labs/*/lab.json. Nothing here imports a check, since a check imports the student's code."""

import ast
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
MANIFEST = "starter.json"  # only a starter has one
PACKAGES = ("broker", "client", "raft", "storage")

Files = dict[str, bytes]  # by path, with forward slashes


class KitError(Exception):
    """The command cannot be carried out. The message says what to do."""


class Check(NamedTuple):
    name: str
    rule: str
    points: int
    seeds: int  # it runs once for each seed from 1 to this; 0 for a scripted check


@dataclass(frozen=True)
class Lab:
    folder: Path
    title: str
    minutes: int
    files: dict[str, list[str]]  # what a student hands in, each with the functions that its starter lacks
    given: list[str]  # private functions that the starter keeps, though only blanked ones call them
    broker_data: list[str]  # for a lab without code: patterns of the broker's files that its checks go by

    @property
    def from_outside(self) -> bool:
        """Whether the file to hand in is no part of the broker. See outside.py."""
        return bool(self.broker_data) or (self.folder / "skeleton.py").exists()

    @property
    def number(self) -> int:
        return int(self.folder.name.partition("-")[0])

    @property
    def name(self) -> str:
        return self.folder.name.partition("-")[2]

    @property
    def handout(self) -> str:
        return f"labs/{self.folder.name}/README.md"

    @property
    def checks_file(self) -> Path:
        return self.folder / "checks.py"

    def checks(self) -> list[Check]:
        """The functions marked `@check(points)`, in order. The first paragraph of a docstring is the rule."""
        found = []
        for node in ast.parse(self.checks_file.read_bytes(), self.checks_file).body:
            match node:
                case ast.FunctionDef(decorator_list=[ast.Call(func=ast.Name("check"), args=[points]) as call]):
                    rule = " ".join((ast.get_docstring(node) or node.name).split("\n\n")[0].split())
                    seeds = ast.literal_eval(call.keywords[0].value) if call.keywords else 0
                    found.append(Check(node.name, rule, ast.literal_eval(points), seeds))
        return found


def all_labs() -> list[Lab]:
    labs = []
    for path in sorted(ROOT.glob("labs/*/lab.json")):
        try:
            lab = json.loads(path.read_bytes())
            optional = lab.get("files", {}), lab.get("given", []), lab.get("broker_data", [])
            labs.append(Lab(path.parent, lab["title"], lab["minutes"], *optional))
        except (ValueError, LookupError, TypeError) as error:
            raise KitError(f"{path} must be a JSON object with title and minutes: {error!r}") from None
    return labs


def labs_named(names: str) -> list[Lab]:
    """`names` is `all`, or has commas between names, numbers or folder names."""
    labs, wanted = all_labs(), []
    if names.lower() == "all":
        return labs
    for word in names.lower().split(","):
        word = Path(word.strip()).name  # the shell completes a folder as labs/03-recovery/
        matches = [lab for lab in labs if word.lstrip("0") == str(lab.number) or word in (lab.name, lab.folder.name)]
        if not matches:
            raise KitError(f"there is no lab {word!r} here; choose from {', '.join(lab.name for lab in labs)}")
        wanted += matches
    return [lab for lab in labs if lab in wanted]


def in_starter() -> bool:
    return (ROOT / MANIFEST).exists()
