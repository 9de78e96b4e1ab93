from functools import partial

from labkit.project import Node, Record, Trial, compact


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topic = client.create_topic(2, "segment_bytes=2000")
    logs: list[list[Record]] = [[], []]
    ids: list[int] = []
    sent: dict[tuple[int, int], list[tuple[str, int, int]]] = {}  # by producer and partition: request, offset, count

    def new_producer() -> int:
        producer = client.ok("INIT_PRODUCER").get("producer", int)
        t.require(producer not in ids, f"producer id {producer} has been given out before")
        t.require(0 <= producer < 2**63, f"producer id {producer} is out of range")
        ids.append(producer)
        return producer

    def request(producer: int, partition: int, batch: list[Record], skew: int = 0) -> str:
        sequence = sum(count for _, _, count in sent.get((producer, partition), [])) + skew
        return f"PRODUCE_BATCH {topic} {partition} producer={producer} sequence={sequence} {compact(batch)}"

    def send_next(producer: int, partition: int, copies: int = 1) -> None:
        batch, log = t.records(t.random.randint(2, 4)), logs[partition]
        line = request(producer, partition, batch)
        senders = [client, *(broker.connect() for _ in range(copies - 1))]
        t.together([partial(sender.ok, line, offset=len(log), count=len(batch)) for sender in senders])
        sent.setdefault((producer, partition), []).append((line, len(log), len(batch)))
        log += batch

    def repeat_all() -> None:
        other = broker.connect()
        for (_, partition), batches in sent.items():
            for line, offset, count in t.random.sample(batches[-5:], len(batches[-5:])):
                other.ok(line, partition=partition, offset=offset, count=count)

    def send_out_of_order() -> None:
        for skew in (1, t.random.randint(2, 50), -1):
            client.refused(request(ann, 0, t.records(1), skew), "OUT_OF_ORDER_SEQUENCE")
        client.refused(request(ann, 0, t.records(5), -sent[ann, 0][-1][2]), "OUT_OF_ORDER_SEQUENCE")
        client.refused(request(unused, 0, t.records(1), 1), "OUT_OF_ORDER_SEQUENCE")

    def expect_logs() -> None:
        for partition, log in enumerate(logs):
            client.expect_log(topic, partition, log)

    t.rule(1)
    ann, bob, unused = new_producer(), new_producer(), new_producer()

    t.rule(2)
    for producer, partition in [(ann, 0), (bob, 0), (ann, 1), *[(ann, 0)] * 6, (bob, 0)]:
        send_next(producer, partition)
    for option in (f"producer={ann}", "sequence=0"):
        client.refused(f"PRODUCE_BATCH {topic} 0 {option} {compact(t.records(1))}", "BAD_REQUEST")
    expect_logs()

    t.rule(3)
    repeat_all()
    for _ in range(5):
        send_next(bob, 1, copies=4)
    expect_logs()

    t.rule(4)
    send_out_of_order()
    expect_logs()

    t.rule(5)
    for _ in range(3):
        client.produce(topic, 0, t.records(15), logs[0])
    broker.kill()
    client = broker.start().connect()
    repeat_all()
    send_out_of_order()
    send_next(ann, 0)
    send_next(bob, 1)
    expect_logs()

    t.rule(1)
    for _ in range(4):
        new_producer()
