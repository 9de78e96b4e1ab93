from functools import partial

from labkit.project import Client, Node, Trial, compact


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    count = t.random.randint(2, 4)
    topic, other = t.word(), t.word()
    client.ok(f"CREATE_TOPIC {topic} {count}")
    client.ok(f"CREATE_TOPIC {other} 1")
    ends = {(other, 0): 0} | {(topic, partition): 0 for partition in range(count)}

    def expect_ends() -> None:
        for (name, partition), end in ends.items():
            client.ok(f"OFFSETS {name} {partition}", log_start=0, high_watermark=end, log_end=end)

    t.rule(2)
    expect_ends()

    t.rule(1)
    for name, partition in [*ends, *t.random.choices(list(ends), k=15)]:
        client.ok(f"PRODUCE {name} {partition} {t.text()}", partition=partition, offset=ends[name, partition], key=None)
        ends[name, partition] += 1

    t.rule(2)
    expect_ends()

    t.rule(3)
    for batch in (t.records(1), t.records(t.random.randint(2, 30)), [{}, {"value": None}, {"key": t.word()}]):
        client.ok(f"PRODUCE_BATCH {topic} 1 {compact(batch)}", partition=1, offset=ends[topic, 1], count=len(batch))
        ends[topic, 1] += len(batch)
    client.ok(f'PRODUCE_BATCH {topic} 1  [ {{ "value" : "{t.word()}" }} ]', offset=ends[topic, 1], count=1)
    ends[topic, 1] += 1
    expect_ends()

    t.rule(4)
    for request in ("PRODUCE {} {} tea", 'PRODUCE_BATCH {} {} [{{"value":"tea"}}]', "OFFSETS {} {}"):
        client.refused(request.format(t.word(), 0), "UNKNOWN_TOPIC")
        client.refused(request.format(topic, count), "UNKNOWN_PARTITION")
        client.refused(request.format(topic, -1), "BAD_REQUEST")
    for request in (f"PRODUCE {topic} 0", f"PRODUCE {topic} 0  ", f"PRODUCE_BATCH {topic} 0", f"OFFSETS {topic}"):
        client.refused(request, "BAD_REQUEST")

    t.rule(5)
    good = compact(t.records(1)[0])
    spoilt = [f"[{good},{bad}]" for bad in ('{"value":7}', '{"key":["a"]}', '"tea"', f'{{"{t.word()}":"x"}}')]
    for records in (*spoilt, "[]", good, f"[{good}", f"[{good}] {t.word()}"):
        client.refused(f"PRODUCE_BATCH {topic} 0 {records}", "BAD_REQUEST")
    expect_ends()

    def write(writer: Client, batches: list[str]) -> list[int]:
        offsets: list[int] = []
        for batch in batches:
            first = writer.ok(f"PRODUCE_BATCH {other} 0 {batch}", count=2).get("offset", int)
            offsets += [first, first + 1]
        return offsets

    t.rule(6)
    jobs = [partial(write, broker.connect(), [compact(t.records(2)) for _ in range(25)]) for _ in range(6)]
    given = sorted(offset for offsets in t.together(jobs) for offset in offsets)
    for wanted, offset in enumerate(given, ends[other, 0]):
        t.require(offset >= wanted, f"offset {offset} was given twice")
        t.require(offset <= wanted, f"offset {wanted} was skipped")
    ends[other, 0] += len(given)
    expect_ends()
