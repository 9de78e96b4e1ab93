import time

from labkit.project import Node, Record, Trial, expect_records, read_segments


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    keep = t.random.randint(4000, 7000)
    by_size = client.create_topic(1, f"segment_bytes=1500 retention_bytes={keep}")
    log: list[Record] = []

    def overfill() -> int:
        """Returns where the log starts, once it has been cleaned."""
        for _ in range(30):
            client.produce(by_size, 0, t.records(t.random.randint(3, 6)), log)
        directory = broker.partition_directory(by_size)

        def is_clean() -> bool:
            sizes = [segment.size for segment in read_segments(directory)]
            t.require(sum(sizes) >= keep, f"only {sum(sizes)} bytes are left, and retention_bytes is {keep}")
            return sum(sizes[1:]) < keep and len(list(directory.glob("*.index"))) <= len(sizes)

        t.eventually(is_clean, f"{by_size} still has an old segment or index that it can spare")
        return read_segments(directory)[0].base_offset

    def expect_start(start: int) -> None:
        client.ok(f"OFFSETS {by_size} 0", log_start=start, log_end=len(log))
        expect_records(client.read_log(by_size, 0, start), log[start:], f"the log from offset {start}")
        expect_records(client.ok(f"FETCH {by_size} 0 earliest 1").records, log[start : start + 1], "`earliest`")
        client.refused(
            f"FETCH {by_size} 0 {start - 1}", "OFFSET_OUT_OF_RANGE", log_start=start, high_watermark=len(log)
        )

    t.rule(1)
    start = overfill()

    t.rule(2)
    expect_start(start)

    t.rule(3)
    lasting, brief = (client.create_topic(1, f"segment_bytes=1500 retention_ms={ms}") for ms in (3_600_000, 1500))
    kept: list[Record] = []
    expired: list[Record] = []
    for _ in range(8):
        written_at = time.monotonic()
        client.produce(lasting, 0, t.records(5), kept)
        client.produce(brief, 0, t.records(5), expired)
    end = len(expired)
    t.eventually(lambda: client.ok(f"OFFSETS {brief} 0").get("log_start", int) == end, f"{brief} still has records")
    t.require(time.monotonic() - written_at > 1.4, "the last records were deleted before they were 1500 ms old")
    directory = broker.partition_directory(brief)
    t.eventually(lambda: not any(segment.size for segment in read_segments(directory)), f"{brief} still has files")
    client.expect_log(lasting, 0, kept)

    t.rule(4)
    broker.kill()
    client = broker.start().connect()
    expect_start(start)
    client.ok(f"OFFSETS {brief} 0", log_start=end, log_end=end)
    client.produce(brief, 0, t.records(1), expired)
    expect_start(overfill())
