import struct

from labkit.project import Node, Record, Segment, Trial, expect_records, fetched_records, wait_until_stored


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    interval = t.random.randint(5, 9)
    topic = client.create_topic(1, f"index_interval={interval} segment_bytes={t.random.randint(7000, 9000)}")
    log: list[Record] = []
    batch_starts: list[int] = []

    def write(records: int) -> list[Segment]:
        """Returns the closed segments."""
        target = len(log) + records
        while len(log) < target:
            batch_starts.append(len(log))
            client.produce(topic, 0, t.records(t.random.choice([1, 1, 2, 3, 11])), log)
        segments = wait_until_stored(t, broker.partition_directory(topic), len(log))
        t.require(len(segments) > 2, "the log has not rolled as stage 12 says")
        return segments[:-1]

    def entries_for(segment: Segment) -> list[tuple[int, int]]:
        rows: list[int] = []
        for row in (start - segment.base_offset for start in batch_starts):
            if 0 <= row < len(segment.lines) and (not rows or row - rows[-1] >= interval):
                rows.append(row)
        return [(row, segment.position(row)) for row in rows]

    def check_index(segment: Segment) -> None:
        t.rule(1)
        path = segment.path.with_suffix(".index")
        t.eventually(lambda: path.is_file() and path.stat().st_size > 0, f"{path.name} is missing or empty", t.timeout)
        size = path.stat().st_size
        t.require(size % 8 == 0 and size < segment.size, f"{path.name} has {size} bytes")
        found = list(struct.iter_unpack(">II", path.read_bytes()))
        for row, position in found:
            points_at_line = row < len(segment.lines) and position == segment.position(row)
            t.require(points_at_line, f"{path.name} has the entry {row, position}, and no such line starts there")
        t.rule(2)
        t.require(found == entries_for(segment), f"{path.name} has {found}, and should have {entries_for(segment)}")

    def expect_fetch(offset: int) -> None:
        records = fetched_records(client.ok(f"FETCH {topic} 0 {offset} 1", lines=1), offset)
        expect_records(records, log[offset : offset + 1], f"the fetch from offset {offset}")

    closed = write(300)
    for segment in closed:
        check_index(segment)

    t.rule(3)
    segment = t.random.choice(closed)
    row, position = t.random.choice(entries_for(segment)[2:])
    with open(segment.path, "r+b", buffering=0) as file:
        t.note(
            f"the first {position} bytes of {segment.name} are overwritten, up to offset {segment.base_offset + row}"
        )
        file.write(b"x" * position)
        for later in range(row, len(segment.lines)):
            expect_fetch(segment.base_offset + later)
        file.seek(0)
        file.write(b"".join(segment.lines[:row]))

    t.rule(4)
    broker.stop()
    closed[0].path.with_suffix(".index").unlink()
    closed[1].path.with_suffix(".index").write_bytes(struct.pack(">6I", 0, 0, 3, 17, 9, 4001) + t.random.randbytes(3))
    t.note(f"the index of {closed[0].name} is deleted, and that of {closed[1].name} is filled with nonsense")
    client = broker.start().connect()
    for offset in t.random.sample(range(closed[1].base_offset + len(closed[1].lines)), 40):
        expect_fetch(offset)
    client.expect_log(topic, 0, log)

    for segment in write(150)[len(closed) :]:
        check_index(segment)
