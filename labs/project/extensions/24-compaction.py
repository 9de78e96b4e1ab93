from labkit.project import Node, Record, Trial, expect_records, read_segments


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topic, plain = (
        client.create_topic(1, "segment_bytes=1500 cleanup=compact"),
        client.create_topic(1, "segment_bytes=1500"),
    )
    keys, directory = [t.word() for _ in range(5)], broker.partition_directory(topic)
    log: list[Record] = []
    plain_log: list[Record] = []
    firsts: list[int] = []  # the first offset written after each start

    def write() -> None:
        firsts.append(len(log))
        rare = t.word()
        batches: list[list[Record]] = [[{"key": rare, "value": t.text()}], [{"key": rare, "value": None}]]
        for _ in range(30):
            batches.append(
                [{"key": t.random.choice([None, *keys]), "value": t.text()} for _ in range(t.random.randint(1, 5))]
            )
        for batch in batches:
            client.produce(topic, 0, batch, log)
            client.produce(plain, 0, batch, plain_log)

    def is_compacted() -> bool:
        closed = [record for segment in read_segments(directory)[:-1] for record in segment.records()]
        keyed = [record["key"] for record in closed if record["key"] is not None and record["offset"] not in firsts]
        return len(keyed) == len(set(keyed))

    def check_survivors() -> list[Record]:
        found = client.read_log(topic, 0)
        latest = {record["key"]: record["offset"] for record in log}
        needed = {record["offset"] for record in log if record["key"] is None} | set(latest.values())
        for offset in sorted(needed - {record["offset"] for record in found}):
            t.fail(f"{log[offset]} is gone, and no later record has replaced it")
        client.expect_log(plain, 0, plain_log)
        return found

    def check_offsets(found: list[Record]) -> None:
        client.ok(f"OFFSETS {topic} 0", log_start=0, log_end=len(log))
        expect_records(found, [log[record["offset"]] for record in found if record["offset"] < len(log)], "the log")
        gone = sorted(set(range(len(log))) - {record["offset"] for record in found})
        t.require(gone, "fetches still show every record")
        for offset in t.random.sample(gone, min(10, len(gone))):
            later = client.read_log(topic, 0, offset)
            t.require(later and later[-1]["offset"] == len(log) - 1, f"reading on from offset {offset} stops early")
            expect_records(later[:1], [log[later[0]["offset"]]], f"the fetch from offset {offset}")

    t.rule(1)
    write()
    t.eventually(is_compacted, "the closed segments still have several records of one key")

    t.rule(2)
    found = check_survivors()

    t.rule(3)
    check_offsets(found)

    t.rule(4)
    broker.kill()
    client = broker.start().connect()
    check_offsets(check_survivors())
    write()
    t.eventually(is_compacted, "the closed segments still have several records of one key")
    check_offsets(check_survivors())
    for segment in read_segments(directory):
        records, row = segment.records(), 0
        while row < len(records):
            follow = records[row].get("follow", 0)
            t.require(type(follow) is int and follow >= 0, f'{segment.name} has "follow":{follow}')
            rest = records[row + 1 : row + 1 + follow]
            whole = len(rest) == follow and not any("follow" in record for record in rest)
            t.require(
                whole, f'in {segment.name}, the "follow" at offset {records[row]["offset"]} counts lines that are gone'
            )
            row += 1 + follow
