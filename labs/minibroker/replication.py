"""Several single brokers, made to act as one.

Brokers that start empty, and carry out the same commands in the same order, end up alike. So a command that alters
anything is not carried out when it arrives. It becomes a *change*:

    {"command":"DELETE_TOPIC","arguments":{"topic":"orders"},"now":1798156800000}

Raft gets the nodes to agree on the order of the changes, and then each node carries them out as a single broker would.
That is a *replicated state machine*. It works only if a change has the same effect everywhere, so the leader reads the
clock and draws any random number beforehand, and puts them into the change.
"""

import secrets
import threading
import time
from pathlib import Path

import disk
from connection import Address, parse_address
from errors import Fields, KafkaError
from kafka_apis import KafkaApis
from kafka_broker import OWN_DIRECTORY, KafkaBroker
from kafka_command import KafkaCommand
from partition_log import PartitionLog
from raft_log import RaftLog
from raft_node import RaftNode

# FETCH_OFFSET and FETCH_OFFSETS alter nothing, and are changes all the same. A leader that has been replaced without
# knowing it would answer with old offsets; but it cannot get a change through Raft.
CHANGES = {
    *("CREATE_TOPIC", "ADD_PARTITIONS", "DELETE_TOPIC", "PRODUCE", "PRODUCE_BATCH"),
    *("JOIN_GROUP", "LEAVE_GROUP", "COMMIT_OFFSET", "COMMIT_OFFSETS", "FETCH_OFFSET", "FETCH_OFFSETS"),
}
READS_OF_RECORDS = {"FETCH", "FETCH_MANY", "OFFSETS"}
READS_OF_TOPICS = {"LIST_TOPICS", "DESCRIBE_TOPIC"}


class ReplicatedBroker(KafkaBroker):
    """One node's copy of the topics. Raft's log is the truth here, and these files are only made from it."""

    def __init__(self, directory: Path, node_id: int) -> None:
        """Raft will apply its whole log again. What the last run made of it must go, or each record would be there
        twice."""
        own = directory / OWN_DIRECTORY
        topics = [path.parent for path in directory.glob("*/topic.json")]
        for old in [*topics, own / "consumer_offsets"]:
            if old.exists():
                disk.remove_directory(old, trash=own / "trash")
        super().__init__(directory, node_id)
        self.time_of_change = 0

    def now(self) -> int:
        return self.time_of_change

    def flush(self, log: PartitionLog) -> None:
        """There is nothing to do, since Raft has synced the change already."""


class ReplicatedApis(KafkaApis):
    """Sends changes through Raft, and lets a node answer a read only if its copy is good enough for that."""

    broker: ReplicatedBroker

    def __init__(self, directory: Path, node_id: int, nodes: dict[int, Address]) -> None:
        super().__init__(ReplicatedBroker(directory, node_id), port=nodes[node_id][1])
        self.raft = RaftNode(node_id, nodes, RaftLog(directory / OWN_DIRECTORY), self.apply)
        # A node that has lost one of Raft's threads would look alive and do nothing, which is worse than being dead.
        threading.excepthook = lambda failure: disk.halt()
        self.raft.start()

    def handle(self, command: KafkaCommand, arguments: Fields) -> Fields:
        if command is KafkaCommand.RAFT:
            return self.raft.receive(arguments["message"])
        if command is KafkaCommand.RAFT_STATUS:
            return self.raft.status()
        if command is KafkaCommand.HEARTBEAT:
            return self._heartbeat_and_wait(**arguments)
        if command.name in CHANGES:
            return self._submit(command, arguments)

        # A follower's copy may be behind, so its records are read only by those who ask for just that.
        if command.name in READS_OF_RECORDS and not arguments.get("local"):
            self.raft.require_leader()
        # A node that has just started has applied nothing yet, and would say that there are no topics.
        if command.name in READS_OF_TOPICS and self.raft.applied_index == 0:
            raise KafkaError("NO_CONTROLLER", "this node has not heard from a leader since it started; try again")
        return super().handle(command, arguments)

    def _submit(self, command: KafkaCommand, arguments: Fields) -> Fields:
        if command is KafkaCommand.CREATE_TOPIC:
            arguments = arguments | {"topic_id": secrets.token_hex(8)}
        return self.raft.submit({"command": command.name, "arguments": arguments, "now": int(time.time() * 1000)})

    def apply(self, change: Fields) -> Fields:
        """Raft calls this at every node, for each committed change in turn."""
        self.broker.time_of_change = change["now"]
        return super().handle(KafkaCommand[change["command"]], change["arguments"])

    def _heartbeat_and_wait(self, group: str, member: str, generation: int | None = None, wait_ms: int = 0) -> Fields:
        """The wait is left out of the change, or all the changes behind it would wait too."""
        view = self._submit(KafkaCommand.HEARTBEAT, {"group": group, "member": member, "generation": generation})
        known = view["generation"] if generation is None else generation
        with self.broker.lock:
            return self.coordinator.wait_for_generation(group, member, known, wait_ms)

    def describe_topic(self, topic: str) -> Fields:
        """Every node has every partition, and Raft's leader leads them all."""
        leader, epoch = self.raft.leader_and_epoch()
        nodes = sorted(self.raft.nodes)
        description = self.broker.describe_topic(topic)
        for partition in description["partitions"]:
            partition.update(leader=leader, epoch=epoch, replicas=nodes, isr=nodes)
        return description

    def describe_cluster(self) -> Fields:
        brokers = [{"node_id": node, "host": host, "port": port} for node, (host, port) in self.raft.nodes.items()]
        return {"controller": self.raft.leader, "brokers": brokers}


def peers(text: str) -> dict[int, Address]:
    """Reads the value of --peers."""
    entries = [entry.split("=") for entry in text.split(",")]
    return {int(node): parse_address(address) for node, address in entries}
