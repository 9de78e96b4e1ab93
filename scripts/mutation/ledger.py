"""A lab's instructor/mutants.json, which says what has become of each mutant that ever survived."""

import json

from labkit.catalog import Lab

NO_CHECK = "no check kills these yet"


class Ledger:
    """In the file, mutants are grouped under a reason or a check. Here each is looked up by its name."""

    def __init__(self, lab: Lab) -> None:
        self.path = lab.folder / "instructor" / "mutants.json"
        stored = json.loads(self.path.read_bytes()) if self.path.exists() else {}
        self.equivalent = _by_mutant(stored.get("equivalent", {}))  # the reason for each
        self.once_survived = _by_mutant(stored.get("once_survived", {}))  # the check that kills each, or NO_CHECK

    def save(self) -> None:
        stored = {"equivalent": _grouped(self.equivalent), "once_survived": _grouped(self.once_survived)}
        self.path.write_text(json.dumps(stored, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _by_mutant(groups: dict[str, list[str]]) -> dict[str, str]:
    return {name: heading for heading, names in groups.items() for name in names}


def _grouped(headings: dict[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, heading in headings.items():
        groups.setdefault(heading, []).append(name)
    return groups
