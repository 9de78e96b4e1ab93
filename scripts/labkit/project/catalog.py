"""The stages. `07-fetch.md` is a handout, and `07-fetch.py` beside it has the function `run` that checks it."""

import re
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.catalog import ROOT, KitError
from labkit.project.trial import Trial

PROJECT = ROOT / "labs" / "project"


@dataclass(frozen=True)
class Stage:
    number: int
    name: str
    handout: Path
    title: str
    rules: dict[int, str]  # a failure quotes the handout, so the two cannot come to differ
    kind: str  # "core", "extension" or "private"

    @property
    def code(self) -> Path:
        return self.handout.with_suffix(".py")

    def load(self) -> Callable[[Trial], None]:
        try:
            run: Callable[[Trial], None] = runpy.run_path(str(self.code))["run"]
        except Exception as error:
            raise KitError(f"{self.code} must define run(t), and cannot be loaded: {error!r}") from None
        return run


def all_stages(private: Path | None = None) -> list[Stage]:
    stages = _stages_in(PROJECT / "stages", "core") + _stages_in(PROJECT / "extensions", "extension")
    if private is not None:
        stages += _stages_in(private, "private")
    stages.sort(key=lambda stage: stage.number)
    for one, other in zip(stages, stages[1:]):
        if one.number == other.number:
            raise KitError(f"{one.code} and {other.code} have the same number")
    return stages


def choose(stages: Sequence[Stage], wanted: str | None) -> list[Stage]:
    """`wanted` is `all`, or has commas between numbers, ranges and names. Without it, all but the extensions."""
    if wanted is None:
        return [stage for stage in stages if stage.kind != "extension"]
    chosen = []
    for word in wanted.lower().split(","):
        if span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word):
            matches = [stage for stage in stages if int(span[1]) <= stage.number <= int(span[2] or span[1])]
        else:
            matches = [stage for stage in stages if word in ("all", stage.name, stage.handout.stem)]
        if not matches:
            raise KitError(f"there is no stage {word!r}; python3 scripts/lab.py project --list shows them")
        chosen += matches
    return [stage for stage in stages if stage in chosen]


def _stages_in(folder: Path, kind: str) -> list[Stage]:
    stages = []
    for code in sorted(folder.glob("[0-9]*.py")):
        handout, named = code.with_suffix(".md"), re.fullmatch(r"([0-9]+)-([a-z0-9-]+)", code.stem)
        if named is None or not handout.exists():
            raise KitError(f"a stage is two files, named like 30-my-stage.py and 30-my-stage.md; check {code}")
        text = handout.read_text(encoding="utf-8-sig")
        title = text.partition("\n")[0].lstrip("# ").split(": ", 1)[-1]
        stages.append(Stage(int(named[1]), named[2], handout, title, _rules(text), kind))
    if not stages:
        raise KitError(f"{folder} holds no stages; the project is run from its starter, or from the full repository")
    return stages


def _rules(handout: str) -> dict[int, str]:
    """The numbered list under `## Rules`. An item goes on over indented lines."""
    section = handout.partition("\n## Rules\n")[2].partition("\n## ")[0]
    items = re.findall(r"^([0-9]+)\. (.*(?:\n +\S.*)*)", section, re.MULTILINE)
    return {int(number): " ".join(text.split()) for number, text in items}
