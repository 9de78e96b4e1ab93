import logging

from broker.dashboard import timeline
from tests.broker.dashboard.admin_port import AdminPort
from tests.support.brokers import Brokers


def test_elections_rebalances_rolls_and_recoveries_are_told_without_the_data_directory(single, admin):
    admin.event("election", "node 1 is elected leader of term 1")
    for line in ("CREATE_TOPIC orders segment_bytes=1", "PRODUCE orders 0 a", "PRODUCE orders 0 b"):
        single.ok(line)
    single.ok("JOIN_GROUP billing ann orders session_ms=60000")
    admin.event("topic", "topic orders is created")
    admin.event("roll", "0000000001.log is the new active segment")
    admin.event("group", "group billing: rebalance")

    single.stop(1)
    with (single.data_dir() / "orders" / "partition-0" / "0000000001.log").open("ab") as segment:
        segment.write(b'{"offset":2,"time')
    single.start(1)
    admin = AdminPort(single.servers[1])
    admin.event("recovery", "cut a torn tail of 17 bytes from orders")
    assert not any(str(single.data_dir()) in event["text"] for event in admin.ok("/api/state")["timeline"])


def test_brokers_in_one_process_keep_their_timelines_apart(single, admin, tmp_path):
    with Brokers(tmp_path / "other", admin_port=0) as other:  # it is node 1 too
        for line in (
            "CREATE_TOPIC theirs segment_bytes=1",
            "PRODUCE theirs 0 a",
            "PRODUCE theirs 0 b",
            "FAULT DELAY 1",
        ):
            other.ok(line)
        theirs = AdminPort(other.servers[1]).ok("/api/state")["timeline"]
    assert {"election", "topic", "roll", "fault"} <= {event["kind"] for event in theirs}
    single.ok("CREATE_TOPIC ours")
    admin.event("topic", "ours")
    ours = [event["text"] for event in admin.ok("/api/state")["timeline"]]
    assert sum("is elected" in text for text in ours) == 1
    assert not any("theirs" in text or "fault" in text for text in ours)


def test_rolls_do_not_push_an_election_out(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "KEPT", 8)
    monkeypatch.setattr(timeline, "KEPT_ROUTINE", 2)
    with Brokers(tmp_path, admin_port=0) as brokers:
        brokers.ok("CREATE_TOPIC orders segment_bytes=1")
        for _ in range(12):
            brokers.ok("PRODUCE orders 0 a")
        kinds = [event["kind"] for event in AdminPort(brokers.servers[1]).ok("/api/state")["timeline"]]
    assert "election" in kinds and kinds[-3:] == ["topic", "roll", "roll"]


def test_a_program_that_embeds_a_broker_gets_the_log_lines_that_it_asked_for(tmp_path, caplog):
    logger = logging.getLogger("broker")
    before = logger.level, list(logger.filters)
    with Brokers(tmp_path, admin_port=0) as brokers:
        admin = AdminPort(brokers.servers[1])
        brokers.ok("CREATE_TOPIC unasked")
        brokers.ok("FAULT DELAY 1")
        admin.event("topic", "unasked")
        assert "unasked" not in caplog.text and "delayed by 1 ms" in caplog.text
        with caplog.at_level(logging.INFO):
            brokers.ok("CREATE_TOPIC wanted")
            admin.event("topic", "wanted")
            brokers.ok("DELETE_TOPIC wanted")
        assert "topic wanted is created" in caplog.text
    assert (logger.level, logger.filters) == before
