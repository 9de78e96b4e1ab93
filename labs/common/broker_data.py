"""Reading the copy of a broker's files that `lab.py check` makes for the labs without code."""

import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from labkit import Broken

import broker
from broker.metadata.records import apply_record
from broker.metadata.snapshot import load_snapshot
from broker.metadata.view import ClusterMetadata

_TREE = Path(broker.__file__).parents[1]  # the code under test, beside which lie the student's files


class Record(NamedTuple):
    """One line of a segment. A student's quotes, capitals and spaces are not held against them, so `text` has none."""

    offset: int
    epoch: int
    key: str
    text: str


class BrokerData:
    """The lines of each file that was copied, by the file's path."""

    def __init__(self, name: str, nothing_yet: str) -> None:
        """`nothing_yet` is what a student is told if the file is still as the starter had it."""
        self._advice = f"{name} is not as `lab.py check` writes it; run that again, and hand in the file unchanged"
        try:
            self.files: dict[str, list[str]] = json.loads((_TREE / name).read_bytes())
            is_lines = all(isinstance(line, str) for lines in self.files.values() for line in lines)
        except (ValueError, TypeError, AttributeError):
            is_lines = False
        if not is_lines:
            raise Broken(self._advice)
        if not self.files:
            raise NotImplementedError(nothing_yet)

    def paths(self, pattern: str) -> list[str]:
        return sorted(path for path in self.files if fnmatchcase(path, pattern))

    def records(self, pattern: str) -> list[Record]:
        """The records in the segments whose paths match."""
        records = []
        for path in self.paths(pattern):
            for line in self.files[path]:
                try:
                    row = json.loads(line)
                    records.append(Record(row["offset"], row.get("epoch", 0), _plain(row["key"]), _plain(row["value"])))
                except (ValueError, LookupError, TypeError):
                    continue  # such as a line that the broker was writing, or was killed in the middle of
        return records

    def metadata(self, raft_folder: str) -> ClusterMetadata:
        """The topics and groups, found as a broker finds them: the last snapshot, and then the Raft log after it."""
        try:
            metadata = self._last_snapshot(raft_folder)
            for line in self.files[f"{raft_folder}/log.jsonl"][1:]:
                if not line.endswith('"}'):  # it was copied in the middle of a write
                    break
                entry = json.loads(line)
                if entry["index"] > metadata.applied_index:
                    apply_record(metadata, entry["index"], entry["type"], entry["data"])
        except (ValueError, LookupError, TypeError):
            raise Broken(self._advice) from None
        return metadata

    def _last_snapshot(self, raft_folder: str) -> ClusterMetadata:
        paths = self.paths(f"{raft_folder}/snapshot-*/*")
        if not paths:
            return ClusterMetadata()
        folder = paths[-1].rpartition("/")[0]
        files = {path.rpartition("/")[2]: "\n".join(self.files[path]).encode() for path in self.paths(f"{folder}/*")}
        return load_snapshot(int(folder.rpartition("-")[2]), files)


def _plain(text: str | None) -> str:
    return " ".join(str(text or "").lower().split()).strip("'\"")
