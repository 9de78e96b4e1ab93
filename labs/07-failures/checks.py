"""The checks of the failures lab. Run them with: python3 scripts/lab.py check

They read failures.json, which that command first copies from kafka-cluster/: each node's log of bank/0, and the records
that it has cut from that log. A record's epoch shows what had happened by the time it was written. The checks go by the
records' values and never by fixed offsets, so extra records do no harm.
"""

from common.broker_data import BrokerData
from labkit import check

NODES = (1, 2, 3)


class Cluster:
    """Each node's `log` and what it has `cut`, as lists of records."""

    def __init__(self, t):
        self.t = t
        data = BrokerData("failures.json", "kafka-cluster/ has no topic bank yet: see labs/07-failures/README.md")
        self.log = {node: data.records(f"kafka-cluster/node-{node}/bank/partition-0/*.log") for node in NODES}
        self.cut = {node: data.records(f"kafka-cluster/node-{node}/bank/partition-0/*.cut") for node in NODES}
        for node in NODES:
            t.say(f"node {node} holds {shown(self.log[node])}, and has cut {shown(self.cut[node])}")

    def copied(self, text, *nodes):
        """The records with this value that all these nodes hold. There must be one at least."""
        for node in nodes:
            self.t.require(with_value(text, self.log[node]), f'node {node} does not hold "{text}"')
        return [r for r in with_value(text, self.log[nodes[0]]) if all(r in self.log[node] for node in nodes)]

    def stranded(self, text, node):
        """The records with this value that `node` took, and no other node holds. There must be one at least."""
        taken = with_value(text, self.log[node] + self.cut[node])
        self.t.require(taken, f'node {node} has never stored "{text}"')
        alone = [record for record in taken if all(record not in self.log[other] for other in NODES if other != node)]
        self.t.require(alone, f'"{text}" has reached another node, so node {node} was not alone when it took it')
        return alone


def with_value(text, records):
    return [record for record in records if record.text == text]


def shown(records):
    return ", ".join(f'{r.offset} "{r.text:.20}" (epoch {r.epoch})' for r in records[:12]) or "nothing"


def in_a_later_epoch(these, than):
    return any(later.epoch > earlier.epoch for later in these for earlier in than)


@check(10)
def three_nodes_hold_the_first_record(t):
    """Before the experiments: "one" is on all three nodes."""
    t.require(Cluster(t).copied("one", 1, 2, 3), 'the nodes hold "one" at different offsets')


@check(15)
def the_follower_has_caught_up(t):
    """Experiment 1: node 3 holds "two", and "three" was written in the later epoch that its return began."""
    cluster = Cluster(t)
    two, three = cluster.copied("two", 1, 3), cluster.copied("three", 1, 3)
    t.require(in_a_later_epoch(three, than=two), 'no node came back between "two" and "three"')


@check(20)
def two_leaders_have_each_taken_a_record(t):
    """Experiment 2: node 1 has taken "hasty" alone, and nodes 2 and 3 have taken "four" in a later epoch."""
    cluster = Cluster(t)
    hasty, four = cluster.stranded("hasty", 1), cluster.copied("four", 2, 3)
    t.require(in_a_later_epoch(four, than=hasty), '"four" was not written under a newer leader than "hasty"')


@check(15)
def the_old_leader_has_cut_its_log(t):
    """Experiment 3: node 1 has cut "hasty" from its log, and holds "four"."""
    cluster = Cluster(t)
    t.require(with_value("hasty", cluster.cut[1]), 'node 1 has not cut "hasty"')
    t.require(cluster.copied("four", 1, 2), 'nodes 1 and 2 hold "four" at different offsets')


@check(20)
def the_last_node_has_taken_a_record_alone(t):
    """Experiment 4: node 2 has taken "lonely", which has reached no other node."""
    Cluster(t).stranded("lonely", 2)


@check(20)
def the_others_have_gone_on_without_it(t):
    """Experiment 5: nodes 1 and 3 have taken "five" in a later epoch than "lonely", which node 2 has cut for it."""
    cluster = Cluster(t)
    five = cluster.copied("five", 1, 3, 2)
    lonely = with_value("lonely", cluster.cut[2])
    t.require(lonely, 'node 2 has not cut "lonely"')
    t.require(in_a_later_epoch(five, than=lonely), '"five" was not written under a newer leader than "lonely"')
