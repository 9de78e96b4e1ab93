"""A fetch session reads topics that its requests do not name. It must not get round the namespace that way."""

import pytest

from broker.kafka.errors import Code
from tests.support.brokers import wait_until

pytestmark = pytest.mark.slow

ENDED = "INVALID_FETCH_SESSION"


@pytest.fixture
def teacher(room):
    return room.publish("news", "read")


def test_a_student_reads_and_forgets_under_their_own_names(room, teacher):
    ann = room.login("ann")
    ann.ok("CREATE_TOPIC mine")
    ann.ok("FETCH_MANY news:0:0,mine:0:0 session=0")
    ann.ok("PRODUCE mine 0 own")
    teacher.ok("PRODUCE news 0 shared")
    assert [row["topic"] for row in ann.ok("FETCH_MANY session=1")["partitions"]] == ["mine", "news"]
    assert ann.ok("FETCH_MANY session=2 forget=mine:0").values == ["shared"]


@pytest.mark.parametrize(("first", "second"), [("ann", "bob"), ("teacher", "ann"), ("ann", "teacher")])
def test_a_session_ends_when_another_account_logs_in_on_its_connection(room, teacher, first, second):
    talker = room.login(first)
    talker.ok("FETCH_MANY news:0:0 session=0")
    talker.ok(f"AUTH {room.tokens[second]}")
    assert talker.ask("FETCH_MANY session=1").code == ENDED


def test_a_session_ends_when_a_name_comes_to_mean_another_topic(room):
    ann = room.login("ann")
    ann.ok("CREATE_TOPIC notes")
    room.publish("notes", "read")
    ann.ok("FETCH_MANY notes:0:0 session=0")
    ann.ok("DELETE_TOPIC notes")
    assert ann.ask("FETCH_MANY session=1").code == ENDED


def test_no_session_reads_a_topic_that_is_private_again(room, teacher):
    idle, waiting, wire = room.login("ann"), room.login("ann"), room.wire("ann")
    for talker in (idle, waiting):
        talker.ok("FETCH_MANY news:0:0 session=0")
    session = wire.fetch_in_session("news", {0: 0}, 0, 0)["session_id"]
    waiting.send("FETCH_MANY session=1 wait_ms=60000")
    wait_until(lambda: room.servers[1].broker.replica_manager.long_polls)

    teacher.ok("PUBLISH_TOPIC news off")
    teacher.ok("PRODUCE news 0 the exam's answers")
    assert (idle.ask("FETCH_MANY session=1").code, waiting.read().code) == (ENDED, ENDED)
    response = wire.fetch_in_session("news", {}, session, 1)
    assert (response["error"], response["topics"]) == (Code.FETCH_SESSION_ID_NOT_FOUND, [])


def test_a_kafka_session_does_not_cross_to_another_students_connection(room, teacher):
    session = room.wire("ann").fetch_in_session("news", {0: 0}, 0, 0)["session_id"]
    assert room.wire("bob").fetch_in_session("news", {}, session, 1)["error"] == Code.FETCH_SESSION_ID_NOT_FOUND
