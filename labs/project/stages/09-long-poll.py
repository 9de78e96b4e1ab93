import time

from labkit.project import Node, Record, Trial, expect_records, fetched_records

FOREVER = "wait_ms=300000"


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    topic = client.create_topic(2)
    log: list[Record] = []
    client.produce(topic, 0, t.records(t.random.randint(1, 5)), log)

    t.rule(1)
    wait, started = t.random.randint(300, 500), time.monotonic()
    client.ok(f"FETCH {topic} 0 {len(log)} wait_ms={wait}", lines=0, next_offset=len(log))
    took = (time.monotonic() - started) * 1000
    t.require(took > wait - 50, f"the fetch was to wait for {wait} ms, and came back after {took:.0f}")

    t.rule(2)
    client.ok(f"FETCH {topic} 0 {len(log) - 1} 50 {FOREVER}", lines=1)
    client.refused(f"FETCH {topic} 0 {len(log) + 1} {FOREVER}", "OFFSET_OUT_OF_RANGE")
    client.refused(f"FETCH {t.word()} 0 0 {FOREVER}", "UNKNOWN_TOPIC")

    t.rule(3)
    waiters = [broker.connect() for _ in range(t.random.randint(3, 8))]
    for waiter in waiters:
        waiter.send(f"FETCH {topic} 0 {len(log)} {FOREVER}")
    t.pause(0.2)
    client.produce(topic, 1, t.records(1), [])
    client.expect_log(topic, 0, log)

    t.rule(4)
    t.pause(0.1)
    for waiter in waiters:
        if not waiter.is_silent_for(0.001):
            raise waiter.read().wrong("it came before any record was produced to that partition")
    client.produce(topic, 0, t.records(1), log)
    for waiter in waiters:
        expect_records(fetched_records(waiter.read().expect("OK"), len(log) - 1), log[-1:], "the waiting fetch's reply")

    # Nobody outside can tell when a request has arrived. So produce until the fetch returns.
    waiter, end = waiters[0], len(log)
    waiter.send(f"FETCH {topic} 0 latest 1 {FOREVER}")

    def is_woken() -> bool:
        client.produce(topic, 0, t.records(1), log)
        return not waiter.is_silent_for(0.2)

    t.pause(0.1)
    t.eventually(is_woken, "records have not ended the wait of a fetch from `latest`", t.timeout)
    [record] = fetched_records(waiter.read().expect(lines=1), end)
    expect_records([record], log[record["offset"] :][:1], "the waiting fetch's reply")

    t.rule(5)
    waiter.send(f"FETCH {topic} 0 {len(log)} {FOREVER}", t.word())
    t.require(waiter.is_silent_for(0.1), "a reply came while the fetch before it should still be waiting")
    client.produce(topic, 0, t.records(1), log)
    waiter.read().expect(lines=1)
    waiter.read().expect("UNKNOWN_COMMAND")
