from labkit.project import Node, Record, Trial


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topic = client.create_topic(2, "segment_bytes=2000")
    log: list[Record] = []
    start = t.random.randint(10**12, 15 * 10**11)

    t.rule(1)
    for _ in range(30):
        times = [start + 100 * len(log) + t.random.randint(-3000, 3000) for _ in range(t.random.randint(1, 8))]
        client.produce(topic, 0, [{"value": t.text(), "timestamp": time} for time in times], log)
    client.expect_log(topic, 0, log)
    for timestamp in ("-5", '"noon"', "1.5"):
        client.refused(f'PRODUCE_BATCH {topic} 0 [{{"timestamp":{timestamp}}}]', "BAD_REQUEST")
    latest = max(record["timestamp"] for record in log)

    def expect_found() -> None:
        times = [record["timestamp"] + t.random.choice([-1, 0, 0, 1]) for record in t.random.sample(log, 40)]
        for time in (0, latest, *(min(time, latest) for time in times)):
            offset = next(record["offset"] for record in log if record["timestamp"] >= time)
            client.ok(f"OFFSETS {topic} 0 time={time}", offset=offset, log_end=len(log))

    t.rule(2)
    expect_found()

    t.rule(3)
    client.ok(f"OFFSETS {topic} 0 time={latest + 1}", offset=len(log))
    client.ok(f"OFFSETS {topic} 1 time={start}", offset=0)

    t.rule(4)
    broker.kill()
    client = broker.start().connect()
    expect_found()
