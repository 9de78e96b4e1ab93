from labkit.project import Node, Record, Trial, expect_records, read_segments, stored_line, wait_until_stored


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    counts = [t.random.randint(3, 5), t.random.randint(2, 4)]
    topic, empty = (client.create_topic(count) for count in counts)
    logs: list[list[Record]] = [[] for _ in range(counts[0])]
    for partition in (0, 1, 0):
        client.produce(
            topic, partition, [*t.records(t.random.randint(1, 20)), {"key": "", "value": "\n"}], logs[partition]
        )
    for record, fetched in zip(logs[0], client.read_log(topic, 0)):
        record["timestamp"] = fetched["timestamp"]

    for is_first_restart in (True, False):
        t.rule(1)
        broker.stop()
        if is_first_restart:
            t.rule(5)
            segments = read_segments(broker.partition_directory(topic, 1))
            t.require(segments and segments[0].lines, f"{topic}/partition-1 has no records on disk")
            last = segments[0].records()[-1]
            added = last | {"offset": len(logs[1]), "value": t.text()}
            with open(segments[0].path, "ab") as file:
                file.write(stored_line(added))
            t.note(f"a line with offset {added['offset']} is added to {segments[0].name}")
            logs[1].append({"offset": added["offset"], "value": added["value"]})
        t.rule(1)
        client = broker.start().connect()

        t.rule(2)
        client.ok("LIST_TOPICS", topics=sorted([topic, empty]))
        for name, count in zip((topic, empty), counts):
            reply = client.ok(f"DESCRIBE_TOPIC {name}")
            if len(reply.get("partitions", list)) != count:
                raise reply.wrong(f"there should be {count} partitions")
            client.ok(f"OFFSETS {name} {count - 1}", log_end=0)
        client.refused(f"CREATE_TOPIC {empty}", "TOPIC_EXISTS")

        t.rule(3)
        client.expect_log(topic, 0, logs[0])

        t.rule(4)
        client.produce(topic, 0, t.records(3), logs[0])
        client.expect_log(topic, 0, logs[0])
        segment = wait_until_stored(t, broker.partition_directory(topic, 0), len(logs[0]))[0]
        expect_records(segment.records(), logs[0], segment.name)

        t.rule(5)
        client.produce(topic, 1, t.records(1), logs[1])
        client.expect_log(topic, 1, logs[1])
