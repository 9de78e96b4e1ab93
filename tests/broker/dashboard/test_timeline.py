import logging

from broker.dashboard import timeline
from tests.broker.dashboard.admin_port import AdminPort
from tests.support.brokers import Brokers, wait_until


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


def test_a_large_failover_is_counted_whole_and_a_record_is_dated_by_the_controller(single, admin):
    broker = single.servers[1].broker
    before = admin.ok("/api/state")["time"]
    single.ok("CREATE_TOPIC orders 20")
    assert before <= single.ok("RAFT_LOG").records[-1]["time"]

    def entries_after_proposing(record_type, data):
        last = max(event["id"] for event in admin.state_when(lambda state: state["topic_count"])["timeline"])
        broker.raft.propose(record_type, data, 10)
        admin.command("PING")  # so that no earlier answer is reused
        return [event for event in admin.ok("/api/state")["timeline"] if event["id"] > last]

    admin.event("topic", "orders")
    this_run = {"node_id": 1, "incarnation": broker.metadata.brokers[1].incarnation}
    entries = entries_after_proposing("broker_down", {**this_run, "reason": "a test", "time": 1000})
    lost = [event for event in entries if event["summary"] == "no replica can be the leader"]
    assert sum(event["count"] for event in lost) == 20 and len(lost) == timeline.MOST_ALIKE + 1
    assert all(event["time"] == 1000 and event["learned_time"] >= before for event in lost)
    assert admin.ok("/api/state")["timeline"][0]["text"] == "broker 1 is down (a test)"

    # A record that an earlier release stored has no time, and a controller's clock may be ahead.
    for topic, stamp in (("undated", {}), ("early", {"time": 10**15})):
        wait_until(lambda topic=topic: single.ask(f"CREATE_TOPIC {topic}").code == "OK")
        entries = entries_after_proposing("delete_topic", {"topic": topic, **stamp})
        [deleted] = [event for event in entries if "is deleted" in event["text"]]
        assert deleted["time"] == deleted["learned_time"]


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
