from labkit.project import Node, Record, Trial, expect_records, fetched_records, wait_until_stored


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    limit = t.random.randint(1500, 2500)
    log: list[Record] = []
    batch_sizes: dict[int, int] = {}  # by first offset

    t.rule(1)
    topic = client.create_topic(1, f"segment_bytes={limit}")
    client.refused(f"CREATE_TOPIC {t.word()} segment_bytes=big", "BAD_REQUEST")

    def write(sizes: list[int]) -> None:
        for size in sizes:
            batch_sizes[len(log)] = size
            client.produce(topic, 0, [{"key": None, "value": t.text() + "日" * 20} for _ in range(size)], log)

    def check_files(rolling_rule: int, naming_rule: int) -> None:
        t.rule(rolling_rule)
        segments = wait_until_stored(t, broker.partition_directory(topic), len(log))
        expect_records([record for segment in segments for record in segment.records()], log, "the chain of segments")
        first = 0
        for segment, previous in zip(segments, [None, *segments]):
            t.rule(naming_rule)
            t.require(segment.base_offset == first, f"{segment.name} starts with offset {first}")
            t.rule(rolling_rule)
            t.require(segment.lines, f"{segment.name} is empty")
            t.require(first in batch_sizes, f"{segment.name} starts in the middle of a batch")
            fits = segment.size <= limit or len(segment.lines) == batch_sizes[first]
            t.require(fits, f"{segment.name} has several batches and {segment.size} bytes; the limit is {limit}")
            if previous is not None and previous.size + (size := segment.position(batch_sizes[first])) <= limit:
                t.fail(f"{previous.name} has {previous.size} bytes, so the next batch's {size} would have fitted")
            first += len(segment.lines)

    def check_fetches() -> None:
        for offset in t.random.sample(range(len(log)), 40):
            records = fetched_records(client.ok(f"FETCH {topic} 0 {offset} 1", lines=1), offset)
            expect_records(records, log[offset : offset + 1], f"the fetch from offset {offset}")
        client.expect_log(topic, 0, log)

    t.rule(2)
    write([30, *t.random.choices([1, 1, 2, 5], k=50), 25, 1])
    check_files(rolling_rule=2, naming_rule=3)

    t.rule(4)
    check_fetches()

    t.rule(5)
    broker.stop()
    client = broker.start().connect()
    check_fetches()
    write([1, *t.random.choices([1, 2, 5], k=20)])
    check_files(rolling_rule=5, naming_rule=5)
    client.expect_log(topic, 0, log)
