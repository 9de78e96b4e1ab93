import time

from labkit.project import Node, Reply, Trial

LONG = "session_ms=300000"
SHORT_SECONDS = 1.0


def run(t: Trial) -> None:
    broker = Node(t).start()
    client, outsider = broker.connect(), broker.connect()
    count = t.random.randint(5, 8)
    topic, group, everything = client.create_topic(count), t.word(), set(range(count))
    ann, bob, cid = t.word(), t.word(), t.word()
    held: dict[str, set[int]] = {}
    for partition in everything:
        client.produce(topic, partition, t.records(3), [])

    def assignment(reply: Reply) -> set[int]:
        listed = reply.expect("OK").get("assignment", dict)
        partitions = listed.get(topic, [])
        proper = isinstance(partitions, list) and partitions == [n for n in sorted(everything) if n in partitions]
        if not proper or listed.keys() - {topic}:
            raise reply.wrong(f'"assignment" should list partitions of {topic}, in rising order')
        return set(partitions)

    def hear(member: str, reply: Reply) -> None:
        held[member] = assignment(reply)
        for other in held.keys() - {member}:
            if both := held[member] & held[other]:
                t.rule(2)
                t.fail(f"{member} has been given partition {min(both)}, which {other} still holds")

    def join(member: str) -> None:
        hear(member, client.ask(f"JOIN_GROUP {group} {member} {topic} {LONG}"))

    def beat() -> None:
        for member in t.random.sample(sorted(held), len(held)):
            hear(member, client.ask(f"HEARTBEAT {group} {member}"))

    def settle() -> None:
        t.rule(3)
        for _ in range(3):
            beat()
        shares, before = [len(share) for share in held.values()], dict(held)
        t.require(sum(shares) == count and max(shares) - min(shares) <= 1, f"of {count} partitions, they hold {held}")
        beat()
        t.require(held == before, f"a further heartbeat changed {before} to {held}")

    def commit(partition: int, offset: int, member: str | None) -> Reply:
        return outsider.ask(f"COMMIT_OFFSET {group} {topic} {partition} {offset}" + f" member={member}" * bool(member))

    t.rule(1)
    join(ann)
    settle()
    t.rule(1)
    elsewhere = t.word()
    client.ok(f"JOIN_GROUP {elsewhere} {bob} {topic} {LONG}")
    alone = [assignment(client.ask(f"HEARTBEAT {elsewhere} {bob}")) for _ in range(3)][-1]
    t.require(alone == everything, f"{bob} is alone in another group, and holds only {alone}")

    t.rule(2)
    join(bob)
    hear(bob, client.ask(f"HEARTBEAT {group} {bob}"))
    t.rule(4)
    for partition in everything:
        commit(partition, 1, ann).expect(next_offset=1)
    settle()
    join(cid)
    settle()

    t.rule(4)
    partition = t.random.choice(sorted(held[bob]))
    commit(partition, 2, bob).expect(next_offset=2)
    commit(partition, 3, ann).expect("NOT_OWNER")
    commit(partition, 3, t.word()).expect("UNKNOWN_MEMBER")
    commit(partition, 3, None).expect("GROUP_NOT_EMPTY")
    outsider.ok(f"FETCH_OFFSET {group} {topic} {partition}", next_offset=2)

    t.rule(5)
    client.ok(f"LEAVE_GROUP {group} {bob}", group=group)
    del held[bob]
    client.refused(f"HEARTBEAT {group} {bob}", "UNKNOWN_MEMBER")
    commit(partition, 3, bob).expect("UNKNOWN_MEMBER")
    settle()

    # Times run from before one request is sent until after another's reply has come, so slowness fails nobody.
    t.rule(6)
    last_sent = started = time.monotonic()
    client.ok(f"JOIN_GROUP {group} {cid} {topic} session_ms={SHORT_SECONDS * 1000:.0f}")
    while time.monotonic() < started + 1.5 * SHORT_SECONDS:
        t.pause(0.1)
        sending = time.monotonic()
        reply = client.ask(f"HEARTBEAT {group} {cid}")
        if reply.code == "UNKNOWN_MEMBER" and time.monotonic() - last_sent > 0.9 * SHORT_SECONDS:
            break
        hear(cid, reply)
        last_sent = sending
    t.note(f"{cid} falls silent")

    def has_taken_over() -> bool:
        reply = client.ask(f"HEARTBEAT {group} {ann}")
        if time.monotonic() - last_sent > 0.9 * SHORT_SECONDS:
            held.pop(cid, None)
        elif assignment(reply) & held[cid]:
            t.fail(f"{ann} has been given partitions of {cid}, whose session is not over yet")
        hear(ann, reply)
        return held[ann] == everything

    t.eventually(has_taken_over, f"{ann} has not been given the partitions of {cid}, who is silent", t.timeout)
    client.refused(f"HEARTBEAT {group} {cid}", "UNKNOWN_MEMBER")

    t.rule(4)
    client.ok(f"LEAVE_GROUP {group} {ann}")
    commit(partition, 3, None).expect(next_offset=3)
