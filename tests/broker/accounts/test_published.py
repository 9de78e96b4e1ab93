"""A published topic is the one place where students meet, and the instructor may close it at any moment."""

import pytest

from storage.record import Origin
from tests.broker.kafka.wire import batch, fetch_request, values
from tests.support.brokers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def teacher(room):
    return room.publish("news", "write")


def test_a_fetch_that_is_waiting_gets_nothing_once_the_topic_is_private(room, teacher, monkeypatch):
    broker, waiting = room.servers[1].broker, []
    delay_fetch = broker.delay_fetch
    monkeypatch.setattr(broker, "delay_fetch", lambda *given: waiting.append(given) or delay_fetch(*given))
    one, many, wire = room.login("ann"), room.login("ann"), room.wire("ann")
    one.ok("CREATE_TOPIC mine")
    one.send("FETCH news 0 0 wait_ms=60000")
    many.send("FETCH_MANY news:0:0,mine:0:0 wait_ms=60000")
    wire.send(fetch_request("news", {0: 0}, wait=60_000))
    wait_until(lambda: len(waiting) == 3)

    teacher.ok("PUBLISH_TOPIC news off")
    teacher.ok("PRODUCE news 0 the exam's answers")
    assert one.read().code == "UNKNOWN_TOPIC"
    answer = many.read()
    news, mine = answer["partitions"]
    assert (news["error"]["code"], mine["count"], answer.lines) == ("UNKNOWN_TOPIC", 0, [])
    assert wire.read("Fetch")["topics"] == []


def test_a_warning_does_not_tell_where_a_private_topic_ends(room, teacher):
    ann = room.login("ann")
    ann.ok("COMMIT_OFFSET readers news 0 500")
    assert "past the end of news/0" in ann.ok("DESCRIBE_GROUP readers")["warning"]
    teacher.ok("PUBLISH_TOPIC news off")
    assert "warning" not in ann.ok("DESCRIBE_GROUP readers").fields


def test_one_students_batch_is_not_taken_for_a_retry_of_anothers(room, teacher):
    talkers = {"ann": room.login("ann"), "teacher": teacher}
    for _ in range(2):
        for who, talker in talkers.items():
            talker.ok(f'PRODUCE_BATCH news 0 producer=7 sequence=0 [{{"value":"{who}"}}]')
        assert room.wire("bob").produce("news", batch(b"bob", origin=Origin(7, 0, 0)))["offset"] == 2
    assert values(room.wire("ann").fetch("news", {0: 0})[0]) == [b"ann", b"teacher", b"bob"]
    gap = talkers["ann"].ask('PRODUCE_BATCH news 0 producer=7 sequence=5 [{"value":"late"}]')
    assert "producer 7 in this partition must have sequence=1" in gap["message"]
