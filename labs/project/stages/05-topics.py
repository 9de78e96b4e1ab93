from functools import partial

from labkit.project import Node, Trial


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()

    t.rule(2)
    client.ok("LIST_TOPICS", topics=[])

    t.rule(1)
    names = [f"z{t.word()}", f"Z{t.word()}", f"{t.word()}.v2_a-b", f"a{t.word()}".ljust(100, "x")]
    counts = {name: t.random.randint(2, 9) for name in names}
    for name, count in counts.items():
        client.ok(f"CREATE_TOPIC {name} {count}", topic=name, partition_count=count)
    plain = t.word()
    client.ok(f"create_topic  {plain}", topic=plain, partition_count=1)
    counts[plain] = 1

    t.rule(2)
    broker.connect().ok("LIST_TOPICS", topics=sorted(counts))

    def expect_partitions(name: str) -> None:
        def attempt() -> bool:  # a new partition may be without a leader for a moment
            reply = client.ok(f"DESCRIBE_TOPIC {name}", topic=name)
            rows = [row if isinstance(row, dict) else {} for row in reply.get("partitions", list)]
            if [row.get("partition") for row in rows] != list(range(counts[name])):
                raise reply.wrong(f'"partitions" should have partitions 0 to {counts[name] - 1}')
            return all(row.get("leader") == 1 for row in rows)

        t.eventually(attempt, f'not every partition of {name} has "leader":1', t.timeout)

    t.rule(3)
    for name in counts:
        expect_partitions(name)
    client.refused(f"DESCRIBE_TOPIC {t.word()}", "UNKNOWN_TOPIC")
    client.refused(f"DESCRIBE_TOPIC {plain.upper()}", "UNKNOWN_TOPIC")

    t.rule(4)
    for name in (plain, plain.upper(), names[1].lower()):
        client.refused(f"CREATE_TOPIC {name} 3", "TOPIC_EXISTS")
    expect_partitions(plain)

    t.rule(5)
    for name in (f"{t.word()}/{t.word()}", f"{t.word()}.", "..", f"{t.word()}é", t.word().ljust(101, "x")):
        client.refused(f"CREATE_TOPIC {name}", "INVALID_TOPIC")

    t.rule(6)
    for word in ("0", "-1", "two", "1.5", "+2", "1_0", "2 3"):
        client.refused(f"CREATE_TOPIC {t.word()} {word}", "BAD_REQUEST")
    for request in ("CREATE_TOPIC", "DESCRIBE_TOPIC", f"LIST_TOPICS {plain}"):
        client.refused(request, "BAD_REQUEST")
    client.ok("LIST_TOPICS", topics=sorted(counts))

    t.rule(7)
    rivals = [broker.connect() for _ in range(6)]
    for name in [t.word() for _ in range(5)]:
        codes = sorted(reply.code for reply in t.together([partial(r.ask, f"CREATE_TOPIC {name}") for r in rivals]))
        t.require(codes == ["OK", *["TOPIC_EXISTS"] * 5], f"six clients created {name}, and got {', '.join(codes)}")
