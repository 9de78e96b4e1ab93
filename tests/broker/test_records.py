"""Writing and reading records, over the text protocol."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.brokers import Brokers, wait_until
from tests.support.disks import FaultyDisk


def long_polls(brokers):
    return len(brokers.servers[1].broker.replica_manager.long_polls)


def test_a_record_comes_back_as_it_was_typed(talk):
    assert talk.ok("PRODUCE orders 0 key=alice two  coffees, é 日本").fields == {
        "partition": 0,
        "offset": 0,
        "key": "alice",
    }
    talk.ok('PRODUCE orders 0 key="" ""')
    talk.ok("PRODUCE orders 0 key=alice tombstone=true")
    fetched = talk.ok("FETCH orders 0 0")
    assert fetched.fields == {"lines": 3, "next_offset": 3, "high_watermark": 3}
    assert [(row["key"], row["value"]) for row in fetched.records] == [
        ("alice", "two  coffees, é 日本"), ("", ""), ("alice", None),
    ]  # fmt: skip
    assert "é 日本" in fetched.lines[0]


@pytest.mark.parametrize("stored_as", ["json", "binary"])
def test_replies_carry_no_raw_control_characters(talk, stored_as):
    talk.ok(f"CREATE_TOPIC t format={stored_as}")
    nasty = "\x1b[2J\x07\r\n\x7f\x9b\u2028"
    talk.ok(f"PRODUCE_BATCH t 0 {json.dumps([{'key': nasty, 'value': nasty, 'headers': [[nasty, nasty]]}])}")
    fetched = talk.ok("FETCH t 0 0")
    assert fetched.values == [nasty] and fetched.lines[0].isprintable()


def test_auto_goes_by_the_java_hash_of_the_key_or_else_takes_turns(talk):
    talk.ok("CREATE_TOPIC seven 7")
    assert [talk.ok(f"PRODUCE seven auto key={key} x")["partition"] for key in ("alice", "bob", "user-123")] == [
        6,
        4,
        1,
    ]
    assert [talk.ok("PRODUCE orders auto x")["partition"] for _ in range(4)] == [0, 1, 0, 1]


def test_one_bad_record_refuses_its_whole_batch(talk):
    refusal = talk.ask('PRODUCE_BATCH orders 0 [{"value":"fine"},{"value":42}]')
    assert refusal.code == "BAD_REQUEST" and "record 2" in refusal["message"]
    assert (
        talk.ask(f'PRODUCE_BATCH orders 0 [{{"value":"fine"}},{{"value":"{"x" * (2**20 + 1)}"}}]').code == "TOO_LARGE"
    )
    assert talk.ok("OFFSETS orders 0")["log_end"] == 0
    assert talk.ok(f"PRODUCE orders 0 {'x' * 2**20}")["offset"] == 0


def test_a_repeated_batch_gets_its_first_offset_again_even_after_a_restart(single, talk):
    producer = talk.ok("INIT_PRODUCER")["producer"]

    def batch(sequence):
        return f'PRODUCE_BATCH orders 0 producer={producer} sequence={sequence} [{{"value":"a"}},{{"value":"b"}}]'

    assert talk.ask(batch(2)).code == "OUT_OF_ORDER_SEQUENCE"
    talk.send(batch(0), batch(0), batch(2))  # pipelined, so the repeat meets its original in one write
    assert [talk.read()["offset"] for _ in range(3)] == [0, 0, 2]
    single.restart()
    assert single.ok(batch(2))["offset"] == 2
    assert "sequence=4" in single.ask(batch(6))["message"]
    assert single.ok("OFFSETS orders 0")["log_end"] == 4


@pytest.mark.parametrize("stored_as", ["json", "binary"])
def test_a_fetch_keeps_to_its_limits_but_always_makes_progress(talk, stored_as):
    talk.ok(f"CREATE_TOPIC t format={stored_as} segment_bytes=4000 index_interval=7")
    for start in range(0, 300, 30):
        talk.ok(f"PRODUCE_BATCH t 0 {json.dumps([{'value': f'{n:050}'} for n in range(start, start + 30)])}")
    assert talk.ok("FETCH t 0 earliest")["lines"] == 100
    assert [int(value) for value in talk.ok("FETCH t 0 55 10").values] == list(range(55, 65))
    assert talk.ok("FETCH t 0 55 max_bytes=1").fields == {"lines": 1, "next_offset": 56, "high_watermark": 300}
    seen, offset = [], 0
    while (fetched := talk.ok(f"FETCH t 0 {offset} 1000 max_bytes=700")).lines:
        assert fetched["lines"] <= 14
        seen, offset = seen + fetched.values, fetched["next_offset"]
    assert list(map(int, seen)) == list(range(300))
    assert talk.ok("FETCH t 0 latest").fields == {"lines": 0, "next_offset": 300, "high_watermark": 300}


def test_mistakes_are_named(talk):
    talk.ok("PRODUCE orders 0 x")
    assert talk.ask("FETCH order 0 0").fields == {"message": "no topic 'order'; did you mean 'orders'?"}
    assert talk.ask("PRODUCE orders 2 x").code == talk.ask("FETCH orders 2 0").code == "UNKNOWN_PARTITION"
    beyond = talk.ask("FETCH orders 0 2 wait_ms=60000")
    assert (beyond.code, beyond["log_start"], beyond["high_watermark"]) == ("OFFSET_OUT_OF_RANGE", 0, 1)


def test_offsets_can_be_found_by_time(talk):
    talk.ok('PRODUCE_BATCH orders 0 [{"timestamp":1000},{"timestamp":3000},{"timestamp":2000}]')
    found = [
        talk.ok(f"OFFSETS orders 0 time={time}")["offset"] for time in (0, 1001, 3000, 3001, "1970-01-01T00:00:02Z")
    ]
    assert found == [0, 1, 1, 3, 1]


@pytest.mark.parametrize("request_line", ["FETCH orders 1 latest", "FETCH_MANY orders:0:0,orders:1:0"])
def test_a_long_poll_is_woken_by_a_write(single, talk, connect, request_line):
    waiting = connect(single)
    waiting.send(f"{request_line} wait_ms=120000")
    wait_until(lambda: long_polls(single))
    talk.ok("PRODUCE orders 1 wake up")
    assert waiting.read().values == ["wake up"]
    assert talk.ok("FETCH orders 1 1 wait_ms=20")["lines"] == 0


def test_a_long_poll_ends_when_its_topic_is_deleted(single, talk, connect):
    waiting = connect(single)
    waiting.send("FETCH orders 0 0 wait_ms=120000")
    wait_until(lambda: long_polls(single))
    talk.ok("DELETE_TOPIC orders")
    assert waiting.read().code == "UNKNOWN_TOPIC"


def test_fetch_many_reports_on_each_partition_and_shares_out_its_limit(talk):
    for partition in (0, 0, 1, 1):
        talk.ok(f"PRODUCE orders {partition} in {partition}")
    fetched = talk.ok("FETCH_MANY orders:1:0,nothing:0:0,orders:0:0 3")
    assert fetched.values == ["in 1", "in 1", "in 0"]
    assert [(row["count"], row.get("next_offset")) for row in fetched["partitions"]] == [(2, 2), (0, None), (1, 1)]
    assert fetched["partitions"][1]["error"]["code"] == "UNKNOWN_TOPIC"


def test_pipelined_replies_keep_their_order_and_reads_see_earlier_writes(talk):
    talk.send(
        "PRODUCE orders 0 a",
        "nonsense",
        "",
        "# a comment",
        "PRODUCE orders 1 b",
        "PRODUCE orders 9 c",
        "FETCH orders 0 0",
    )
    answers = [talk.read() for _ in range(5)]
    assert [answer.code for answer in answers] == ["OK", "UNKNOWN_COMMAND", "OK", "UNKNOWN_PARTITION", "OK"]
    assert answers[-1].values == ["a"]


def test_pipelined_writes_share_fsyncs(tmp_path):
    syncs = []
    disk = FaultyDisk()
    with Brokers(tmp_path, disks={1: disk}) as brokers:
        talker = brokers.talk()
        talker.ok("CREATE_TOPIC t")
        disk.fail_sync = syncs.append
        talker.send(*(f"PRODUCE t 0 {number}" for number in range(1000)))
        assert [talker.read()["offset"] for _ in range(1000)] == list(range(1000))
        assert 1 <= len(syncs) <= 20


def test_a_consumer_that_never_reads_its_socket_disturbs_nobody(single, talk, connect):
    for _ in range(8):
        talk.ok(f"PRODUCE orders 0 {'x' * 500_000}")
    stuck = connect(single)
    stuck.send(*["FETCH orders 0 0 max_bytes=8000000"] * 200)  # far more than any socket buffer holds

    def read_all(batch_size):
        reader, offsets = connect(single), []
        while len(offsets) < 60:
            fetched = reader.ok(f"FETCH orders 0 {len(offsets)} {batch_size} wait_ms=10000")
            offsets += [record["offset"] for record in fetched.records]
        return offsets

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_all, size) for size in (1, 7, 100)]
        for number in range(52):
            talk.ok(f"PRODUCE orders 0 {number}")
        assert [reader.result() for reader in readers] == [list(range(60))] * 3
    assert talk.ok("STATS")["records_out"] < 8 * 50  # the broker stopped fetching for it, and so holds no backlog


def test_retention_and_compaction_run_by_themselves(talk):
    talk.ok("CREATE_TOPIC short retention_bytes=300 segment_bytes=200")
    talk.ok("CREATE_TOPIC latest cleanup=compact segment_bytes=200")
    for number in range(20):
        talk.ok(f"PRODUCE short 0 {number}")
        talk.ok(f"PRODUCE latest 0 key=k{number % 2} {number}")
    start = wait_until(lambda: talk.ok("OFFSETS short 0")["log_start"] > 10 and talk.ok("OFFSETS short 0")["log_start"])
    gone = talk.ask("FETCH short 0 0")
    assert gone.code == "OFFSET_OUT_OF_RANGE" and gone["log_start"] >= start
    wait_until(lambda: talk.ok("FETCH latest 0 0")["lines"] < 8)
    over_the_gap = talk.ok("FETCH latest 0 1")
    assert over_the_gap["next_offset"] == 20 and over_the_gap.records[0]["offset"] > 10
    assert all(int(record["value"]) == record["offset"] for record in over_the_gap.records)
