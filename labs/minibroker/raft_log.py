"""What a Raft node must never forget: its term, its vote and its log (figure 2 of the Raft paper).

Each is a promise to the other nodes, so each method here returns only when the disk has it.

    __minibroker/vote.json    {"term":3,"voted_for":2}
    __minibroker/raft.log     {"term":3,"change":{"command":"PRODUCE",...},"crc":"..."}, an entry a line
"""

import json
from pathlib import Path

import disk
from errors import Fields, KafkaError
from kafka_record import decode_line, encode_line, to_json

SEND_BYTES = 256 << 10  # about this much goes to a follower at once


class RaftLog:
    """Entries count from 1. Entry 0 is a stand-in that all nodes share, so that an empty log needs no special case."""

    def __init__(self, directory: Path) -> None:
        self._vote_path = directory / "vote.json"
        self._path = directory / "raft.log"
        vote = json.loads(self._vote_path.read_bytes()) if self._vote_path.exists() else {}
        self.term: int = vote.get("term", 0)
        self.voted_for: int | None = vote.get("voted_for")
        self.entries: list[Fields] = [{"term": 0, "change": None}]
        self._ends = [0]  # the byte at which each entry's line ends
        self._recover()

    @property
    def last_index(self) -> int:
        return len(self.entries) - 1

    def term_at(self, index: int) -> int:
        return int(self.entries[index]["term"])

    def entries_from(self, index: int) -> list[Fields]:
        """As many as fit in one message; but one at least, if there is one."""
        stop = index + 1
        while stop <= self.last_index and self._ends[stop] - self._ends[index - 1] <= SEND_BYTES:
            stop += 1
        return self.entries[index:stop]

    def save_vote(self, term: int, voted_for: int | None) -> None:
        """A node that forgot its vote in a restart could vote twice in one term, and so make two leaders."""
        try:
            disk.replace(self._vote_path, to_json({"term": term, "voted_for": voted_for}).encode())
        except OSError:
            disk.halt()
        self.term = term
        self.voted_for = voted_for

    def write(self, index: int, entries: list[Fields]) -> None:
        """Put `entries` at `index`, in place of whatever is there and after it."""
        lines = [encode_line(entry) for entry in entries]
        try:
            if index <= self.last_index:
                disk.truncate(self._path, self._ends[index - 1])
            disk.append(self._path, b"".join(lines))
            disk.sync(self._path)
        except OSError:
            disk.halt()
        del self.entries[index:], self._ends[index:]
        for entry, line in zip(entries, lines):
            self._note(entry, line)

    def _note(self, entry: Fields, line: bytes) -> None:
        self.entries.append(entry)
        self._ends.append(self._ends[-1] + len(line))

    def _recover(self) -> None:
        """As with a segment: a last line without an end is a torn tail, and any other bad line is damage."""
        disk.create(self._path)
        with open(self._path, "rb") as file:
            try:
                for line in file:
                    if line.endswith(b"\n"):
                        self._note(decode_line(line), line)
            except ValueError:
                raise KafkaError("CORRUPT_LOG", f"{self._path} is damaged at byte {self._ends[-1]}") from None
        disk.truncate(self._path, self._ends[-1])
