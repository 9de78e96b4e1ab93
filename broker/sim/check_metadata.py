"""What must hold of the metadata and the groups in it, checked each time that any node applies a record."""

import pickle
from typing import Any

from broker.groups.assignors import TopicPartition
from broker.metadata.view import ClusterMetadata
from raft import RaftRecord
from raft.sim import Violation, World

GROUP = "billing"  # a run has one group


class MetadataChecker:
    def __init__(self, world: World) -> None:
        self._world = world
        self._states = [ClusterMetadata()]  # by index: a copy from the first node to get there
        self._commits: dict[TopicPartition, list[tuple[int, int]]] = {}  # the index and offset of each that counted
        self._highest: dict[tuple[str, TopicPartition], int] = {}  # by member, whose offsets only ever rise
        self._acknowledged: dict[TopicPartition, int] = {}  # the index of the last commit that got its OK
        self._beliefs: dict[str, dict[TopicPartition, int]] = {}
        self._taken: dict[tuple[str, TopicPartition], int] = {}  # the generation in which a member lost one unasked

    @property
    def latest(self) -> ClusterMetadata:
        return self._states[-1]

    def applied(self, node: int, metadata: ClusterMetadata, record: RaftRecord, accepted: bool) -> bool:
        """Returns whether this is the first sight of a change to the brokers or partitions."""
        if record.index < len(self._states):
            self.compare(node, metadata)
            return False
        before = self.latest
        self._states.append(pickle.loads(pickle.dumps(metadata)))  # a deep copy, and a quick one
        for line in metadata.news:
            self._world.say(line)
        if accepted and record.type == "commit_offsets":
            self._check_commit(before, record)
        if GROUP in metadata.groups:
            self._check_group(before, record)
        return metadata.layout_index == record.index

    def compare(self, node: int, metadata: ClusterMetadata) -> None:
        expected: dict[str, Any] = vars(self._states[metadata.applied_index])
        for name, value in vars(metadata).items():
            if name != "news" and value != expected[name]:
                detail = f"at record {metadata.applied_index}, node {node} differs from another in its {name}"
                raise Violation("Same Metadata", detail)

    # As the log has it

    def _check_commit(self, before: ClusterMetadata, record: RaftRecord) -> None:
        name = record.data["member"]
        member = before.groups[GROUP].members.get(name)
        for topic, number, offset in record.data["offsets"]:
            granted = member.owned.get((topic, number)) if member else None
            if granted is None or granted > record.data["generation"]:
                raise Violation("Owners Commit", f"{name} commits {topic}/{number} after it has lost it")
            if offset < self._highest.get((name, (topic, number)), 0):
                raise Violation("Commits In Order", f"an older commit of {topic}/{number} by {name} undoes a newer one")
            self._highest[name, (topic, number)] = offset
            self._commits.setdefault((topic, number), []).append((record.index, offset))

    def _check_group(self, before: ClusterMetadata, record: RaftRecord) -> None:
        group = self.latest.groups[GROUP]
        owners: dict[TopicPartition, str] = {}
        for name, member in group.members.items():
            for topic, number in member.owned:
                if (other := owners.setdefault((topic, number), name)) != name:
                    raise Violation("Single Owner", f"{topic}/{number} belongs to both {other} and {name}")
        if group.offsets != {partition: commits[-1][1] for partition, commits in self._commits.items()}:
            raise Violation("Acknowledged Commits", f"after record {record.index}, an offset is not the last committed")
        # An expiry takes partitions from a member that may not know.
        if record.type == "leave_group" and GROUP in before.groups:
            for partition, name in before.groups[GROUP].owners().items():
                if name == record.data["member"] and owners.get(partition) != name:
                    self._taken[name, partition] = group.generation

    # As the members have it

    def believes(self, name: str, reading: dict[TopicPartition, int]) -> None:
        """A member reads these partitions, each on the word of that generation."""
        self._beliefs[name] = dict(reading)
        for partition in reading:
            readers = [
                reader
                for reader, belief in self._beliefs.items()
                if partition in belief and belief[partition] >= self._taken.get((reader, partition), 0)
            ]
            if len(readers) > 1:
                raise Violation("Single Owner", f"{' and '.join(readers)} both read {partition[0]}/{partition[1]}")

    def commit_acknowledged(self, partitions: list[TopicPartition], index: int) -> None:
        for partition in partitions:
            self._acknowledged[partition] = max(index, self._acknowledged.get(partition, 0))

    def acknowledged_commits(self) -> dict[TopicPartition, int]:
        return dict(self._acknowledged)

    def offsets_read(self, offsets: dict[TopicPartition, int], acknowledged: dict[TopicPartition, int]) -> None:
        """Each offset must be from the commit that was `acknowledged` before the read began, or from a later one."""
        for (topic, number), since in acknowledged.items():
            recent = [offset for index, offset in self._commits.get((topic, number), []) if index >= since]
            if offsets.get((topic, number)) not in recent:
                raise Violation("Acknowledged Commits", f"{topic}/{number} reads as it was before record {since}")
