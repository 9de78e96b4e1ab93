import json
import time

from labkit.project import Node, Record, Trial, expect_records, fetched_records


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topic = client.create_topic(2)
    log: list[Record] = []

    def expect_fetch(arguments: str, offset: int, most: int) -> None:
        reply = client.ok(f"FETCH {topic} 0 {arguments}", high_watermark=len(log))
        records = fetched_records(reply, offset)
        if not 1 <= len(records) <= most:
            raise reply.wrong(f"there should be from 1 to {most} records, and there are {len(records)}")
        expect_records(records, log[offset : offset + len(records)], f"the reply to `{reply.request}`")
        reply.expect(next_offset=offset + len(records))

    t.rule(1)
    before = time.time()
    client.produce(topic, 0, t.records(t.random.randint(3, 6)), log)
    expect_fetch("0", 0, 100)
    expect_fetch("2", 2, 100)
    for record in client.read_log(topic, 0):
        timely = before - 60 < record["timestamp"] / 1000 < time.time() + 60
        t.require(timely, f"a record's timestamp is {record['timestamp']}, and the time was {before * 1000:.0f}")
    client.expect_log(topic, 1, [])

    t.rule(2)
    for _ in range(3):
        client.produce(topic, 0, t.records(t.random.randint(50, 70)), log)
    expect_fetch("1", 1, 100)
    for most in (1, t.random.randint(2, 40), 100_000):
        offset = t.random.randrange(1, 100)
        expect_fetch(f"{offset} {most}", offset, most)
    client.refused(f"FETCH {topic} 0 0 0", "BAD_REQUEST")

    t.rule(3)
    client.expect_log(topic, 0, log)
    again = broker.connect().read_log(topic, 0)
    fields = [{name: record[name] for name in ("offset", "timestamp", "key", "value")} for record in again]
    client.expect_log(topic, 0, fields)

    t.rule(4)
    word = t.word()
    as_typed = [
        t.text(),
        f"{word}  two  spaces  ",
        f'"{word}" and "b"',
        f'"{word}',
        "null",
        "12",
        f"{word}\u00a0\u2028日本🙂",
    ]
    decoded = ["", f" {word}\n\tnext\r\\", f"{word}\u0000é🙂", f'"{word}"']
    for typed, value in [*((text, text) for text in as_typed), *((json.dumps(text), text) for text in decoded)]:
        client.ok(f"PRODUCE {topic} 0 \t{typed}", offset=len(log))
        log.append({"offset": len(log), "key": None, "value": value})
        expect_fetch(str(len(log) - 1), len(log) - 1, 1)
    client.produce(
        topic, 0, [{"key": "", "value": None}, {"key": None, "value": ""}, {"key": "\n", "value": word * 20_000}], log
    )
    client.expect_log(topic, 0, log)

    t.rule(5)
    expect_fetch("earliest 3", 0, 3)
    for end in ("latest", len(log)):
        client.ok(f"FETCH {topic} 0 {end}", lines=0, next_offset=len(log), high_watermark=len(log))

    t.rule(6)
    for offset in (len(log) + 1, 2**40):
        client.refused(f"FETCH {topic} 0 {offset}", "OFFSET_OUT_OF_RANGE", log_start=0, high_watermark=len(log))
    client.refused(f"FETCH {t.word()} 0 0", "UNKNOWN_TOPIC")
    client.refused(f"FETCH {topic} 2 0", "UNKNOWN_PARTITION")
    for arguments in ("-1", t.word(), ""):
        client.refused(f"FETCH {topic} 0 {arguments}", "BAD_REQUEST")
