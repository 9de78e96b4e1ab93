import json
import struct

from labkit.project import Node, Record, Trial


def partition_of(key: str, partitions: int) -> int:
    units = struct.unpack(f">{len(key.encode('utf-16-be')) // 2}H", key.encode("utf-16-be"))
    code: int = sum(unit * 31**power for power, unit in enumerate(reversed(units)))
    return abs((code + 2**31) % 2**32 - 2**31) % partitions


def run(t: Trial) -> None:
    client = Node(t).start().connect()
    count = t.random.choice([5, 7, 11])
    topic = client.create_topic(count)
    logs: list[list[Record]] = [[] for _ in range(count)]

    def expect(arguments: str, partition: int, key: str | None, value: str) -> None:
        client.ok(f"PRODUCE {topic} {arguments}", partition=partition, offset=len(logs[partition]), key=key)
        logs[partition].append({"key": key, "value": value})
        client.expect_log(topic, partition, logs[partition])

    t.rule(1)
    for key in (t.word(), f"{t.word()}=é"):
        value = t.text()
        expect(f"1 key={key}  {value}", 1, key, value)
    for key in (f'{t.word()} "and" {t.word()}', ""):
        value = t.text()
        expect(f"1 key={json.dumps(key)} {json.dumps(value)}", 1, key, value)
    client.refused(f"PRODUCE {topic} 1 key={t.word()}", "BAD_REQUEST")

    t.rule(2)
    key, word = t.word(), t.word()
    expect(f"0 {word}=1", 0, None, f"{word}=1")
    expect(f"0 {word} key={key}", 0, None, f"{word} key={key}")
    expect(f"0 -- key={key}", 0, None, f"key={key}")
    expect(f"0 key={key} -- key={word}", 0, key, f"key={word}")

    t.rule(3)
    keys = ["", "polygenelubricants", *(t.word() for _ in range(12)), *(t.word() + end for end in "é日🙂🙂🙂🙂🙂🙂")]
    for key in [*keys, *t.random.sample(keys, 5)]:
        value = t.text()
        expect(f"auto key={key or json.dumps(key)} {value}", partition_of(key, count), key, value)

    t.rule(4)
    used = set()
    for _ in range(2 * count):
        value = t.text()
        reply = client.ok(f"PRODUCE {topic} auto {value}", key=None)
        used.add(partition := reply.get("partition", int))
        t.require(0 <= partition < count, f"the topic has no partition {partition}")
        logs[partition].append({"offset": reply.get("offset", int), "key": None, "value": value})
    t.require(len(used) == count, f"{2 * count} records went to partitions {sorted(used)} only, of {count}")
    for partition, log in enumerate(logs):
        client.expect_log(topic, partition, log)
