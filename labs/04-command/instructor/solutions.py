# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class reference:
    """The member goes in client/commands.py, and the functions in broker/handlers/records.py."""

    class KafkaCommand:
        TAIL = (
            100,
            "Read the last records of a partition",
            "TAIL orders 0 5",
            TOPIC,
            PARTITION,
            optional("count", Number(1, 1000), "how many records, up to 1000", 10),
            named("key", NAME, "only records with this key"),
            LOCAL,
        )

    @handles(KafkaCommand.TAIL)
    def tail(session, topic, partition, count, key, local):
        replica = session.broker.readable_partition(topic, partition, local, session.deadline)
        start, end = _tail_bounds(replica.bounds(), local)
        found = []
        for low, high in _windows(start, end, count):
            for batch in reversed(replica.log.read_batches(low, high, high - low, 2**62)):
                if count and (rows := _rows_with(batch, key)[-count:]):
                    found.append(batch.select(rows))
                    count -= len(rows)
            if not count:
                break
        return Reply({"next_offset": end}, batches=found[::-1])

    def _tail_bounds(bounds, local):
        return bounds.log_start, bounds.log_end if local else bounds.high_watermark

    def _windows(start, end, width):
        """Ranges of offsets from the end backwards. They widen for a rare key, but only as far as memory allows."""
        while end > start:
            yield max(start, end - width), end
            end, width = end - width, min(2 * width, 10_000)

    def _rows_with(batch, key):
        return [row for row, found in enumerate(batch.columns().keys) if key is None or found == key.encode()]


class alternative:
    """Reads forwards through KafkaBroker.fetch, and starts again further back until it has enough."""

    class KafkaCommand:
        TAIL = (
            321,
            "Like tail(1)",
            "TAIL orders 0 key=ann",
            TOPIC,
            PARTITION,
            optional("count", Number(1, 1000), "how many", 10),
            LOCAL,
            named("key", NAME, "whose"),
        )

    @handles(KafkaCommand.TAIL)
    def last_records(session, topic, partition, count, local, key):
        ends = offsets(session, topic, partition, None, local).fields
        stop, reach = ends["log_end" if local else "high_watermark"], 50
        while True:
            position = first = max(ends["log_start"], stop - reach)
            matches = []
            while position < stop:
                [read] = session.broker.fetch([Read(topic, partition, position)], 500, 1 << 20, local=local)
                if isinstance(read, MiniKafkaError):
                    raise read
                position = read.next_offset
                for batch in read.batches:
                    rows = enumerate(batch.records())
                    matches += [
                        (batch, row) for row, r in rows if r.offset < stop and (key and key.encode()) in (None, r.key)
                    ]
            if len(matches) >= count or first == ends["log_start"]:
                return Reply({"next_offset": stop}, batches=[batch.select([row]) for batch, row in matches[-count:]])
            reach *= 10


class another_right_answer:
    """Steps back by a fixed 500 offsets, and reads through `Partition.read`, which turns errors into replies."""

    @handles(KafkaCommand.TAIL)
    def tail(session, topic, partition, count, key, local):
        replica = session.broker.readable_partition(topic, partition, local, session.deadline)
        start, end = _tail_bounds(replica.bounds(), local)
        matches = []
        for high in range(end, start, -500):
            batches = replica.read(max(start, high - 500), 500, 1 << 30, local, whole=False).batches
            rows = [(batch, row) for batch in batches for row in _rows_with(batch, key) if batch.offsets[row] < high]
            matches = rows + matches
            if len(matches) >= count:
                break
        return Reply({"next_offset": end}, batches=[batch.select([row]) for batch, row in matches[-count:]])


class looks_only_at_the_last_offsets:
    loses = ["a_key_picks_its_own_last_records", "offsets_may_start_late_and_have_gaps"]

    def _windows(start, end, width):
        yield max(start, end - width), end


class reads_the_whole_log:
    loses = ["a_short_tail_is_a_short_read"]

    def _windows(start, end, width):
        yield start, end


class shows_uncommitted_records:
    loses = ["only_committed_records_are_shown"]

    def _tail_bounds(bounds, local):
        return bounds.log_start, bounds.log_end


class thinks_that_logs_start_at_zero:
    loses = ["offsets_may_start_late_and_have_gaps"]

    def _tail_bounds(bounds, local):
        return 0, bounds.log_end if local else bounds.high_watermark


class compares_text_with_bytes:
    loses = ["a_key_picks_its_own_last_records", "a_short_tail_is_a_short_read"]

    def _rows_with(batch, key):
        return [row for row, found in enumerate(batch.columns().keys) if key is None or found == key]


class asks_the_leader_for_a_local_read:
    loses = ["only_committed_records_are_shown"]

    @handles(KafkaCommand.TAIL)
    def tail(session, topic, partition, count, key, local):
        replica = session.broker.leader_partition(topic, partition, session.deadline)
        start, end = _tail_bounds(replica.bounds(), local)
        found = []
        for low, high in _windows(start, end, count):
            for batch in reversed(replica.log.read_batches(low, high, high - low, 2**62)):
                if count and (rows := _rows_with(batch, key)[-count:]):
                    found.append(batch.select(rows))
                    count -= len(rows)
            if not count:
                break
        return Reply({"next_offset": end}, batches=found[::-1])


class declares_other_limits:
    loses = ["the_command_is_declared", "the_last_records_come_oldest_first"]

    class KafkaCommand:
        TAIL = (
            100,
            "Read the last records of a partition",
            "TAIL orders 0 5",
            TOPIC,
            PARTITION,
            optional("count", Number(1, 1001), "how many records", 9),
            named("key", NAME, "only records with this key"),
            LOCAL,
        )
