import itertools
import threading
from functools import partial

from labkit.project import Client, History, Node, NoReply, Trial, compact, fetched_records, read_segments


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()

    t.rule(1)
    topic = client.create_topic()
    for count in range(1, 101):
        client.ok(f"PRODUCE {topic} 0 {t.text()}")
        lines = sum(len(segment.lines) for segment in read_segments(broker.partition_directory(topic)))
        t.require(lines >= count, f"{count} records have been acknowledged, and the file has {lines}")

    t.rule(2)
    topic, partitions = t.word(), t.random.randint(2, 3)
    client.ok(f"CREATE_TOPIC {topic} {partitions} segment_bytes={t.random.randint(3000, 6000)}")
    broker.kill()
    client = broker.start().connect()
    for partition in range(partitions):
        client.ok(f"OFFSETS {topic} {partition}", log_end=0)

    history, killing = History(), threading.Event()

    def produce(writer: Client, name: str, partition: int, size: int) -> None:
        for number in itertools.count():
            write = history.write(name, partition, [f"{name}-{number}-{row}" for row in range(size)])
            try:
                batch = compact([{"value": value} for value in write.values])
                write.hear(writer.ok(f"PRODUCE_BATCH {topic} {partition} {batch}"))
            except NoReply:
                if not killing.is_set():
                    raise
                return write.hear(None)

    def consume(reader: Client, offset: int) -> None:
        try:
            while True:
                reply = reader.ok(f"FETCH {topic} 0 {offset} wait_ms=100")
                history.read(0, fetched_records(reply, offset))
                offset = reply.get("next_offset", int)
        except NoReply:
            if not killing.is_set():
                raise

    def kill_after(acknowledged: int) -> None:
        t.eventually(lambda: history.acknowledged() >= acknowledged, "too few batches have been acknowledged")
        killing.set()
        broker.kill()

    t.rule(3)
    end = 0
    for _ in range(3):
        killing.clear()
        sizes = [1, 1, t.random.randint(2, 5), t.random.randint(10, 30)]
        jobs = [partial(produce, broker.connect(), t.word(), n % partitions, size) for n, size in enumerate(sizes)]
        killer = partial(kill_after, history.acknowledged() + t.random.randint(40, 120))
        t.together([*jobs, partial(consume, broker.connect(), end), killer])
        client = broker.start().connect()
        logs = {partition: client.read_log(topic, partition) for partition in range(partitions)}
        history.check(logs)
        end = len(logs[0])
