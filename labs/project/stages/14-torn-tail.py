from labkit.project import (
    Node,
    NoReply,
    NotListening,
    Record,
    Trial,
    expect_records,
    read_segments,
    stored_line,
    wait_until_stored,
)  # fmt: skip


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()

    def batch_at(offset: int, size: int) -> list[bytes]:
        first = {"follow": size - 1} if size > 1 else {}
        head = [{"offset": offset + row, "timestamp": 1798156800000, **({} if row else first)} for row in range(size)]
        return [stored_line(fields | {"key": None, "value": f"{t.word()}日{t.word()}"}) for fields in head]

    def half_a_line(offset: int) -> bytes:
        return batch_at(offset, 1)[0][: t.random.randint(1, 70)]

    def half_a_character(offset: int) -> bytes:
        return batch_at(offset, 1)[0].partition("日".encode())[0] + "日".encode()[:2]

    tears = [  # the rule, how many batches come before the tear, and its bytes
        (1, 3, half_a_line),
        (1, 2, half_a_character),
        (1, 2, lambda offset: bytes(t.random.randint(1, 5000))),
        (1, 0, half_a_line),
        (2, 3, lambda offset: b"".join(batch_at(offset, 5)[: t.random.randint(1, 4)])),
        (2, 1, lambda offset: b"".join(batch_at(offset, 3))[: -t.random.randint(5, 40)]),
    ]
    topic = client.create_topic(len(tears))
    logs: list[list[Record]] = [[] for _ in tears]
    for partition, (_, batches, _) in enumerate(tears):
        for _ in range(batches):
            client.produce(topic, partition, t.records(t.random.randint(1, 4)), logs[partition])
        wait_until_stored(t, broker.partition_directory(topic, partition), len(logs[partition]))
    broker.kill()
    for partition, (_, _, tear) in enumerate(tears):
        path = broker.partition_directory(topic, partition) / "0000000000.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as file:
            file.write(torn := tear(len(logs[partition])))
        t.note(f"added to partition {partition}, after {len(logs[partition])} records: {torn[:300]!r}")
    client = broker.start().connect()

    for partition, (rule, _, _) in enumerate(tears):
        t.rule(rule)
        client.ok(f"OFFSETS {topic} {partition}", log_end=len(logs[partition]))
        client.expect_log(topic, partition, logs[partition])

    t.rule(3)
    for partition, log in enumerate(logs):
        for _ in range(2):
            client.produce(topic, partition, [{"key": None, "value": t.word()}], log)
        client.expect_log(topic, partition, log)
    broker.stop()
    for partition, log in enumerate(logs):
        segment = wait_until_stored(t, broker.partition_directory(topic, partition), len(log))[0]
        expect_records(segment.records(), log, segment.name)
        t.require(segment.size == segment.position(len(log)), f"{segment.name} goes on after its last newline")

    t.rule(4)
    segment = read_segments(broker.partition_directory(topic, 0))[0]
    offset = len(logs[0]) - 2
    value = logs[0][offset]["value"].encode()
    damaged = b"".join(segment.lines).replace(value, value.capitalize())
    segment.path.write_bytes(damaged)
    t.note(f"one bit is flipped in the value at offset {offset} of {segment.name}")
    try:
        broker.start(may_refuse=True).connect().refused(f"FETCH {topic} 0 {offset}", "CORRUPT_LOG")
    except (NotListening, NoReply):
        status = broker.exit_status(wait=t.timeout)
        if status is None:
            raise
        t.require(status != 0, "the broker ended with status 0, as if all were well")
    t.require(segment.path.is_file() and segment.path.read_bytes() == damaged, f"{segment.name} has been changed")
