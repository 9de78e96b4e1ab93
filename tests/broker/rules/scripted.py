"""The real rules, with nothing happening unless the test says so. One copy of the metadata stands in for Raft."""

import json
from collections import defaultdict

from broker.metadata import placement
from broker.metadata.records import apply_record
from broker.metadata.view import ClusterMetadata
from broker.replication import follower as following
from broker.replication.messages import Write
from broker.replication.partition import Partition as Replica
from broker.replication.proposals import proposals
from broker.sim.check_metadata import GROUP, MetadataChecker
from broker.sim.check_records import Disk, RecordChecker
from broker.sim.log import MemoryLog
from raft import RaftRecord
from raft.sim import World
from storage.batch import NewBatch
from storage.events import EventLog
from storage.record import ANONYMOUS, Records

LAG = 3.0
PLACE = ("orders", 0)


class Stage:
    """Brokers 1 to `size`, registered and alive."""

    def __init__(self, size=3):
        self.metadata = ClusterMetadata()
        self.checker = MetadataChecker(World(0))
        self.nodes = list(range(1, int(size) + 1))
        self.lines = []
        for node in self.nodes:
            self.register(node)

    def apply(self, record_type, **data):
        """Returns the error, if there is one."""
        record = RaftRecord(self.metadata.applied_index + 1, 1, record_type, json.loads(json.dumps(data)))
        error = apply_record(self.metadata, record.index, record.type, record.data)
        self.checker.applied(1, self.metadata, record, error is None)
        self.lines += [f"  {event.text}" for event in self.metadata.events]
        return error

    def register(self, node, lost=None):
        incarnation = f"run-{self.metadata.applied_index}"
        where = {"host": "localhost", "port": 9091 + node, "admin_port": None}
        self.apply("register_broker", node_id=node, incarnation=incarnation, lost=lost or {}, unverified=True, **where)

    def down(self, node):
        incarnation = self.metadata.brokers[int(node)].incarnation
        self.apply("broker_down", node_id=int(node), incarnation=incarnation, reason="it has gone silent")

    def up(self, node):
        self.apply("broker_up", node_id=int(node), incarnation=self.metadata.brokers[int(node)].incarnation)

    def stall(self, node):
        """It is silent for long enough to be declared down, and is then heard from again."""
        self.down(node)
        self.up(node)

    def create(self, name, partitions=1, **options):
        request = {"topic": name, "partitions": int(partitions), "options": options}
        topic_id = f"id-{self.metadata.applied_index}"
        self.apply("create_topic", **placement.plan_topic(self.metadata, request, topic_id, self.nodes, 2000))
        return self.metadata.topics[name]

    def grow(self, name, total):
        request = {"topic": name, "total": int(total)}
        self.apply("add_partitions", **placement.plan_partitions(self.metadata, request, self.nodes, 2000))


class Partition(Stage):
    """orders/0, on every broker. The simulator's checker watches it. Its methods are the commands in traces/."""

    def __init__(self, size=3, min_isr=2):
        self.replicas = {}
        super().__init__(size)
        self.now = 0.0
        self.deaf = set()  # brokers that hear no new metadata
        self.records = RecordChecker(self.checker)
        self.records.disks = {node: Disk(defaultdict(MemoryLog)) for node in self.nodes}
        self.topic = self.create("orders", replicas=len(self.nodes), min_isr=int(min_isr))
        for node in self.nodes:
            self.open(node)
        self.tell()

    @property
    def state(self):
        return self.topic.partitions[0]

    def log(self, node):
        return self.records.disks[node].logs[PLACE]

    def values(self, node):
        return " ".join(map(str, self.log(node).batches))

    def apply(self, record_type, **data):
        error = super().apply(record_type, **data)
        if self.replicas:
            self.tell()
        return error

    def open(self, node):
        disk = self.records.disks[node]
        committed = disk.checkpoints.get(PLACE, (0, 0))[1]

        def save(*checkpoint):
            disk.checkpoints[PLACE] = checkpoint

        replica = Replica(node, self.topic, 0, self.log(node), LAG, EventLog("broker"), save, committed)
        self.replicas[node] = self.records.disks[node].replicas[PLACE] = replica

    def tell(self):
        for node, replica in self.replicas.items():
            if node not in self.deaf:
                replica.update(self.state, self.now)
        self.records.check(PLACE)

    def write(self, node, *values, origin=ANONYMOUS):
        """Append and sync, a batch for each value. Returns the last one's offset, and what `is_committed` takes."""
        replica = self.replicas[int(node)]
        writes = [Write(*PLACE, NewBatch(Records([None], [value.encode()]), origin), "1") for value in values]
        appended = replica.sync(replica.append(writes, self.now, 0))
        if not isinstance(offset := appended.results[-1], int):
            raise offset
        self.records.check(PLACE)
        return offset, appended._replace(commit_end=offset + 1)

    def fetch(self, node, fate="answered"):
        """One round trip to the broker that this one takes for its leader."""
        follower = self.replicas[int(node)]
        leader = self.replicas[follower.state.leader]
        asked, end = following.position(follower, leader.node_id), follower.log.log_end
        answer = leader.note_fetch(follower.node_id, asked, self.now) or leader.read_for_follower(asked, 100)
        self.records.check(PLACE)
        so_far = f"my log ends at {asked.offset}, in epoch {asked.last_epoch}" if asked.offset else "my log is empty"
        self.lines.append(f"{node}->{leader.node_id} {so_far}")
        if answer is not None:
            self.lines.append(f"{leader.node_id}->{node} {_describe(answer)}" + (" (lost)" if fate == "lost" else ""))
            if fate != "lost":
                following.follow(follower, asked, answer)
        if follower.log.log_end < end:
            self.lines.append(f"  broker {node} cuts back from offset {end} to {follower.log.log_end}")
        self.records.check(PLACE)
        return answer

    def catch_up(self, *nodes):
        for node in nodes * 4:
            self.fetch(node)

    def propose(self, *nodes):
        """Send these replicas' proposals to the controller."""
        for node in nodes:
            self.apply("change_partitions", changes=self.proposals(int(node)))

    def proposals(self, node):
        return proposals(self.replicas[node], self.metadata.alive, self.now)

    def restart(self, node, suspect=False, keeps=None):
        """`keeps` is how much of its log is left, if that is not all."""
        node = int(node)
        if keeps is not None:
            self.log(node).truncate(keeps)
        self.open(node)
        self.deaf.discard(node)
        self.register(node, {self.topic.topic_id: [0]} if suspect or keeps is not None else {})

    def back_up(self, node):
        return self.log(node).copy(), self.records.disks[node].checkpoints[PLACE]

    def put_back(self, node, backup):
        """The broker is not running, and knows nothing of this."""
        disk = self.records.disks[node]
        disk.logs[PLACE], disk.checkpoints[PLACE] = backup
        disk.loss_untold = True
        del self.replicas[node], disk.replicas[PLACE]

    def stop_waiting(self):
        where = {"topic": "orders", "topic_id": self.topic.topic_id, "partition": 0}
        self.apply("change_partitions", changes=[{**where, "change": "stop_waiting", "epoch": self.state.epoch}])

    def show(self):
        for node, replica in self.replicas.items():
            role = "down" if node not in self.metadata.alive else "leader" if replica.leadership else "follower"
            self.lines.append(f"broker {node}: {role:8}  watermark {replica.high_watermark}  [{self.values(node)}]")


class Billing(Stage):
    """A group that reads `orders`. Its methods are the commands in traces/, and each returns its error's code."""

    def __init__(self, partitions=4):
        super().__init__()
        self.create("orders", partitions)

    @property
    def group(self):
        return self.metadata.groups[GROUP]

    def join(self, member, **terms):
        terms = {"topics": ["orders"], "session_ms": 1000, "assignor": None, "connection": None, **terms}
        return self._answer(member, self.apply("join_group", group=GROUP, member=member, **terms))

    def heartbeat(self, member, generation=None):
        generation = generation and int(generation)
        return self._answer(member, self.apply("let_go", group=GROUP, member=member, generation=generation))

    def commit(self, member, partition, offset, generation):
        offsets = [("orders", int(partition), int(offset))]
        error = self.apply("commit_offsets", group=GROUP, member=member, generation=int(generation), offsets=offsets)
        self.lines.append(f"ERR {error}" if error else "OK")
        return error and error.code

    def expire(self, member):
        self.apply("leave_group", group=GROUP, member=member, reason="timed out")

    def show(self):
        for number in range(len(self.metadata.topics["orders"].partitions)):
            owner, offset = self.group.owners().get(("orders", number)), self.group.offsets.get(("orders", number))
            self.lines.append(f"orders/{number}: owner {owner}" + (f", next offset {offset}" if offset else ""))

    def _answer(self, member, error):
        if error:
            self.lines.append(f"ERR {error}")
            return error.code
        view = self.group.view(member)
        parts = [
            f"{key} {view[key]['orders']}" for key in ("assignment", "revoking", "pending") if "orders" in view[key]
        ]
        self.lines.append(f"OK generation {view['generation']}: {', '.join(parts)}")
        return None


def _describe(answer):
    if answer.diverging:
        return "we differ: my epoch {} ends at {}".format(*answer.diverging)
    if answer.restart_at is not None:
        return f"start over at {answer.restart_at}"
    return f"[{' '.join(map(str, answer.batches))}], watermark {answer.high_watermark}"


def play(script):
    """Run a script's `> commands`, and return it with what each one printed beneath it."""
    stage, out = None, []
    for line in script.splitlines():
        if not line or line.startswith(("#", ">")):
            out.append(line)
        if line.startswith(">"):
            command, *words = line[1:].split()
            if stage is None:
                stage = {"partition": Partition, "group": Billing}[command](**dict(word.split("=") for word in words))
            else:
                getattr(stage, command)(*words)
                out += stage.lines
            stage.lines.clear()
    return "\n".join(out) + "\n"
