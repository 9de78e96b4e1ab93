"""Steps that the cluster's tests share."""

import dataclasses
import json

from tests.support.brokers import FAST, Brokers, wait_until
from tests.support.disks import FaultyDisk

NODES = (1, 2, 3)


class Cluster(Brokers):
    """Three brokers in this process."""

    def __init__(self, directory, faulty=False, timing=None, **settings):
        disks = {node: FaultyDisk() for node in NODES} if faulty else None
        super().__init__(directory, 3, disks, timing=dataclasses.replace(FAST, **(timing or {})), **settings)

    def create(self, topic, options=""):
        """Returns partition 0's replicas, leader first, once every running broker has opened the topic's logs."""
        node = min(self.servers)
        self.ok(f"CREATE_TOPIC {topic} {options}", node)
        index = self.broker(node).metadata_cache.metadata.partitions_index
        wait_until(lambda: all(self.broker(node).replica_manager.applied_index >= index for node in self.servers))
        return self.partition(topic)["replicas"]

    def broker(self, node):
        return self.servers[node].broker

    def write(self, topic, *values):
        """With acks=all, at whoever leads. A producer id makes the retries safe."""
        producer = self.ok("INIT_PRODUCER", min(self.servers))["producer"]
        for sequence, value in enumerate(values):
            line = f"PRODUCE_BATCH {topic} 0 producer={producer} sequence={sequence} {json.dumps([{'value': value}])}"
            self.insist(line, lambda: self.leader(topic))

    def insist(self, line, node):
        """Repeat a request until it is OK. `node` is an id, or a function that gives one."""
        answers = []

        def succeeded():
            answers.append(self.ask(line, node() if callable(node) else node))
            return answers[-1].code == "OK"

        try:
            wait_until(succeeded)
        except AssertionError:
            raise AssertionError(f"{line} -> {answers[-1:]}") from None
        return answers[-1]

    def read(self, topic):
        return self.insist(f"FETCH {topic} 0 earliest 10000", lambda: self.leader(topic)).values

    def local(self, topic, node):
        return self.ask(f"FETCH {topic} 0 earliest 10000 local=true", node).values

    def wait_for_isr(self, topic, nodes):
        """As those nodes themselves see it."""
        running = [node for node in nodes if node in self.servers]
        wait_until(lambda: all(set(self.partition(topic, 0, node)["isr"]) == set(nodes) for node in running))

    def log_dir(self, topic, node):
        return self.data_dir(node) / topic / "partition-0"

    def segments(self, topic, node):
        return sorted(self.log_dir(topic, node).glob("*.log"))

    def wait_until_alike(self, topic):
        """Every node is in sync, with the same bytes in its segments."""
        self.wait_for_isr(topic, NODES)
        wait_until(lambda: len({b"".join(path.read_bytes() for path in self.segments(topic, n)) for n in NODES}) == 1)


def others(*nodes):
    return [node for node in NODES if node not in nodes]
