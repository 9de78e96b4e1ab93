import itertools

from labkit.project import Node, Trial


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topics, groups = [client.create_topic(2), client.create_topic(2)], [t.word(), t.word()]
    for topic, partition in itertools.product(topics, (0, 1)):
        client.produce(topic, partition, t.records(50), [])
    places = [f"{group} {topic} {partition}" for group, topic, partition in itertools.product(groups, topics, (0, 1))]
    t.random.shuffle(places)
    committed: dict[str, int] = {}

    def commit(place: str, offset: int) -> None:
        client.ok(f"COMMIT_OFFSET {place} {offset}", next_offset=offset)
        committed[place] = offset

    def expect_all() -> None:
        reader = broker.connect()
        for place in places:
            reader.ok(f"FETCH_OFFSET {place}", next_offset=committed.get(place))

    t.rule(1)
    expect_all()
    for place, offset in zip(places[1:], [0, *t.random.sample(range(20, 50), 6)]):
        commit(place, offset)
    expect_all()

    t.rule(2)
    commit(places[2], 50)
    commit(places[3], t.random.randint(1, 19))
    expect_all()

    t.rule(3)
    for request in (f"COMMIT_OFFSET {groups[0]} {{}} {{}} 1", f"FETCH_OFFSET {groups[0]} {{}} {{}}"):
        client.refused(request.format(t.word(), 0), "UNKNOWN_TOPIC")
        client.refused(request.format(topics[0], 2), "UNKNOWN_PARTITION")
    for word in ("-1", t.word(), ""):
        client.refused(f"COMMIT_OFFSET {places[2]} {word}", "BAD_REQUEST")
    expect_all()

    t.rule(4)
    for _ in range(2):
        for place in t.random.choices(places[2:], k=20):
            commit(place, t.random.randint(1, 50))
        broker.kill()
        client = broker.start().connect()
        expect_all()
    client.ok("LIST_TOPICS", topics=sorted(topics))
