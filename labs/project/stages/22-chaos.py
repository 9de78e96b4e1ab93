import itertools
import threading
from collections.abc import Callable
from functools import partial

from labkit.project import Cluster, History, Session, Trial, compact, fetched_records

PARTITIONS = (0, 1)
FIRST_WAIT = 1.0


class Run:
    def __init__(self, t: Trial) -> None:
        self.t = t
        self.cluster = Cluster(t).start()
        self.topic = t.word()
        self.history = History()
        self.over = threading.Event()
        self.faults = 0
        self.acknowledged: dict[str, int] = {}  # how many batches, by producer
        self.leaders: dict[int, int] = {}  # who acknowledged last, by partition
        self.commits: list[str] = []  # each in a group of its own, so that one which lands late undoes no other

    def produce(self, name: str, producer: int, partition: int, size: int) -> None:
        session, faults = Session(self.cluster, first_wait=FIRST_WAIT), 0
        for number in itertools.count():
            write = self.history.write(name, partition, [f"{name}-{number}-{row}." for row in range(size)])
            batch = compact([{"value": value} for value in write.values])
            request = f"PRODUCE_BATCH {self.topic} {partition} producer={producer} sequence={number * size} {batch}"
            session.insist(request, write=write)
            self.acknowledged[name] = number + 1
            self.leaders[partition] = session.node
            if self.over.wait(0.03):
                return
            if faults != self.faults or number % 10 == 9:
                faults = self.faults
                session.insist(request, write=write)

    def consume(self, partition: int) -> None:
        session, offset = Session(self.cluster, first_wait=FIRST_WAIT), 0
        while not self.over.wait(0.02):
            reply = session.insist(f"FETCH {self.topic} {partition} {offset} wait_ms=200")
            self.history.read(partition, fetched_records(reply, offset))
            offset = reply.get("next_offset", int)

    def commit(self, name: str) -> None:
        session = Session(self.cluster, first_wait=FIRST_WAIT)
        while not self.over.wait(0.2):
            group = f"{name}-{len(self.commits)}"
            session.insist(f"COMMIT_OFFSET {group} {self.topic} 0 0")
            self.commits.append(group)

    def wait_for_writes(self, batches: int) -> None:
        """One batch may have been acknowledged just before a fault, so it takes two to show that writing goes on."""
        wanted = {name: count + batches for name, count in self.acknowledged.items()}
        problem = "a majority is running and connected, and not every producer's writes are acknowledged"
        self.t.eventually(lambda: all(self.acknowledged[name] >= wanted[name] for name in wanted), problem)

    def cause_faults(self) -> None:
        t, cluster = self.t, self.cluster
        kinds = ["kill leader", "cut leader", "cut controller", "cut link", "kill two", "kill all"]
        t.eventually(lambda: len(self.commits) > 0, "no commit has been acknowledged")
        for kind in t.random.sample(kinds, len(kinds)):
            self.wait_for_writes(t.random.randint(5, 15))
            leader = cluster.controller() if kind == "cut controller" else self.leaders[t.random.choice(PARTITIONS)]
            other = t.random.choice(cluster.others(leader))
            victims = {"kill leader": [leader], "kill two": [leader, other], "kill all": cluster.ids}.get(kind, [])
            if victims:
                cluster.kill(*victims)
            else:
                cluster.cut([leader], [other] if kind == "cut link" else None)
            self.faults += 1
            if kind == "cut link":
                t.pause(t.random.uniform(1.5, 2.5))
            elif len(victims) < 2:
                self.wait_for_writes(3)
            cluster.mend()
        self.wait_for_writes(5)
        self.over.set()


def run(t: Trial) -> None:
    t.rule(1)
    chaos = Run(t)
    cluster, topic, history = chaos.cluster, chaos.topic, chaos.history
    session = Session(cluster)
    session.insist(f"CREATE_TOPIC {topic} {len(PARTITIONS)}")
    ids = [Session(cluster, node=node).insist("INIT_PRODUCER").get("producer", int) for node in (1, 2, 3, 1)]
    t.require(len(set(ids)) == len(ids), f"four producers were given the ids {ids}")
    session.insist(f"FETCH_OFFSET {t.word()} {topic} 0").expect(next_offset=None)

    t.rule(2)
    jobs: list[Callable[[], None]] = [
        partial(chaos.commit, t.word()),
        *(partial(chaos.consume, partition) for partition in PARTITIONS),
    ]
    for producer, partition in zip(ids, itertools.cycle(PARTITIONS)):
        chaos.acknowledged[name := t.word()] = 0
        jobs.append(partial(chaos.produce, name, producer, partition, t.random.randint(1, 3)))
    try:
        t.together([*jobs, chaos.cause_faults])
    finally:
        chaos.over.set()

    t.rule(3)
    logs = {partition: session.read_whole_log(topic, partition, history) for partition in PARTITIONS}
    history.check(logs)

    t.rule(4)
    for group in chaos.commits:
        if session.insist(f"FETCH_OFFSET {group} {topic} 0").get_or_null("next_offset", int) != 0:
            t.fail(f"the commit of group {group} got OK, and is lost", f"{group} ")

    t.rule(5)
    for node, partition in itertools.product(cluster.ids, PARTITIONS):
        session.expect_copy(node, topic, partition, logs[partition])
