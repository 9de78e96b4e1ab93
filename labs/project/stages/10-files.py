from labkit.project import Node, Record, Trial, compact, expect_records, wait_until_stored


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topic = client.create_topic(2)
    for partition in (1, 0):
        log: list[Record] = []
        follows: list[int | None] = []
        earlier: list[bytes] = []
        odd: list[Record] = [{"key": "", "value": f'{t.word()}\n\r"é🙂'}, {"key": t.word(), "value": None}]
        for batch in (t.records(1), odd, t.records(t.random.randint(100, 150))):
            t.rule(1)
            client.produce(topic, partition, batch, log)
            value = t.text()
            client.ok(f"PRODUCE {topic} {partition} {value}")
            log.append({"offset": len(log), "key": None, "value": value})
            follows += [len(batch) - 1 or None, *[None] * len(batch)]
            segment = wait_until_stored(t, broker.partition_directory(topic, partition), len(log))[0]
            t.require(segment.base_offset == 0, f"the file is {segment.name}")
            t.require(len(segment.lines) == len(log), f"{segment.name} has {len(segment.lines)} lines, not {len(log)}")
            t.require(segment.size == segment.position(len(log)), f"{segment.name} goes on after its last newline")

            t.rule(2)
            records = segment.records()
            expect_records(records, log, segment.name)
            fetched = client.read_log(topic, partition)
            expect_records(records, [{"timestamp": record["timestamp"]} for record in fetched], segment.name)

            t.rule(3)
            for record, follow in zip(records, follows):
                found = compact(record["follow"]) if "follow" in record else "left out"
                wanted = str(follow or "left out")
                t.require(found == wanted, f'at offset {record["offset"]}, "follow" should be {wanted}, and is {found}')

            t.rule(4)
            t.require(segment.lines[: len(earlier)] == earlier, f"earlier lines of {segment.name} have changed")
            earlier = segment.lines
