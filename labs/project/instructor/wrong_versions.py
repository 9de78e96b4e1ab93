"""Plausible mistakes, each as a few edits to the small broker. Each fails its stage, at its rule, and no earlier stage.

    python3 scripts/lab.py start project ../find-the-bug --solution forgets_its_vote

The small broker does not solve the extensions, so their wrong versions are attempts that fall short.
"""

from typing import NamedTuple

Edit = tuple[str, str, str]  # a file, some text that it has exactly once, and what to put in its place


class Wrong(NamedTuple):
    stage: int
    rule: int
    name: str
    edits: list[Edit]


def wrong(stage: int, rule: int, name: str, *edits: Edit) -> Wrong:
    return Wrong(stage, rule, name, list(edits))


def before(file: str, anchor: str, text: str) -> Edit:
    return file, anchor, text + anchor


DISK, RECORD, SEGMENT = "disk.py", "kafka_record.py", "log_segment.py"
LOG, GROUP, BROKER, COMMAND = "partition_log.py", "consumer_group.py", "kafka_broker.py", "kafka_command.py"
COORDINATOR, SERVER, RAFT_LOG, RAFT = "group_coordinator.py", "kafka_server.py", "raft_log.py", "raft_node.py"
REPLICATION = "replication.py"

READ_LINE = "line := self.rfile.readline(MAX_REQUEST_BYTES):"
APPEND = "        disk.append(self.path, lines)\n"
DEFERRED_WRITES = """
import atexit, threading, time

_pending = []
_pending_lock = threading.Lock()


def append_later(path, data):
    _pending.append((path, data))


def write_pending():
    with _pending_lock:
        while _pending:
            append(*_pending.pop(0))


atexit.register(write_pending)


"""
WRITER_THREAD = """
def _write_now_and_then():
    while True:
        time.sleep(0.2)
        write_pending()


threading.Thread(target=_write_now_and_then, daemon=True).start()


"""


def accepts_options(*names: str) -> list[Edit]:
    """CREATE_TOPIC takes them, and they reach PartitionLog as `options`."""
    return [
        (COMMAND, "[index_interval=]", " ".join(f"[{name}=]" for name in ("index_interval", *names))),
        before(COMMAND, '    "key": key,\n', "".join(f'    "{name}": str,\n' for name in names)),
        (
            LOG,
            "index_interval: int = 100) -> None:\n",
            "index_interval=100, **options):\n        self.options = options\n",
        ),
    ]


def after_each_append(code: str) -> Edit:
    return before(LOG, "        return batch[0].offset\n", code)


def finds_time(code: str) -> list[Edit]:
    """`code` sets `found` from `log` and `time`."""
    method = f"""    def offsets(self, topic, partition, time=None):
        ends = self.plain_offsets(topic, partition)
        if time is None:
            return ends
        log = self.partition(topic, partition)
        {code}
        return ends | {{"offset": found}}

    def plain_offsets("""
    return [
        (COMMAND, "OFFSETS <topic> <partition> [local=]", "OFFSETS <topic> <partition> [local=] [time=]"),
        before(COMMAND, '    "key": key,\n', '    "time": number(),\n'),
        (BROKER, "    def offsets(", method),
    ]


WAIT_FOR_RECORDS = "self.lock.wait_for(lambda: not all(is_at_end(*position) for position in positions), wait_ms / 1000)"
RECOVER_PRODUCERS = "            for batch in segment.recover():\n                self._remember(batch)\n"
WRITE_RAFT_LOG = """            if index <= self.last_index:
                disk.truncate(self._path, self._ends[index - 1])
            disk.append(self._path, b"".join(lines))
"""
APPLY = "            try:  # without the lock, so that heartbeats go on meanwhile\n"

WRONG_VERSIONS = [
    wrong(
        1, 1, "greets_the_client",
        before(SERVER, "        with contextlib.suppress(", '        self.wfile.write(b"OK {}\\n")\n'),
    ),
    wrong(1, 3, "hangs_up_after_one_reply", (SERVER, "if command is KafkaCommand.QUIT:", "if True:")),
    wrong(
        2, 1, "builds_json_by_hand",
        (
            SERVER,
            'f"ERR {error.code} {to_json(error.fields)}\\n"',
            """f'ERR {error.code} {{"message":"{error}"}}\\n'""",
        ),
    ),
    wrong(2, 5, "replaces_bad_bytes", (SERVER, "line.decode()", 'line.decode(errors="replace")')),
    wrong(3, 1, "takes_a_read_for_a_request", (SERVER, READ_LINE, "line := self.rfile.read1(MAX_REQUEST_BYTES):")),
    wrong(
        3, 5, "runs_an_unfinished_line", (SERVER, 'if not line.endswith(b"\\n"):', "if len(line) == MAX_REQUEST_BYTES:")
    ),
    wrong(4, 1, "serves_one_client_at_a_time", (SERVER, "ThreadingTCPServer", "TCPServer")),
    wrong(
        4, 2, "shares_one_buffer",
        (SERVER, READ_LINE, "line := self.read_line():"),
        before(
            SERVER,
            "    def decode(",
            """    buffer = bytearray()

    def read_line(self):
        while b"\\n" not in self.buffer and (data := self.rfile.read1(65536)):
            self.buffer += data
        line = b"".join(self.buffer.partition(b"\\n")[:2])
        del self.buffer[: len(line)]
        return line

""",
        ),
    ),
    wrong(5, 2, "lists_topics_unsorted", (BROKER, "sorted(self.topics)", "list(self.topics)")),
    wrong(
        5, 4, "tells_names_apart_by_case",
        (BROKER, "topic.lower() in map(str.lower, self.topics)", "topic in self.topics"),
    ),
    wrong(6, 3, "answers_with_the_last_offset", (LOG, "return batch[0].offset", "return batch[-1].offset")),
    wrong(
        6, 5, "skips_the_bad_records_of_a_batch",
        before(
            COMMAND,
            "    for record in batch:\n",
            "    batch = [record for record in batch if isinstance(record, dict)]\n",
        ),
    ),
    wrong(7, 4, "trims_values", (SERVER, '.lstrip(" \\t")', '.strip(" \\t")')),
    wrong(7, 6, "takes_any_offset", (BROKER, "if offset > log.end_offset:", "if offset < 0:")),
    wrong(8, 3, "hashes_unsigned", (BROKER, "code - 2**32 if code >= 2**31 else code", "code")),
    wrong(
        8, 3, "hashes_code_points",
        (BROKER, 'for (unit,) in struct.iter_unpack(">H", key.encode("utf-16-be")):', "for unit in map(ord, key):"),
    ),
    wrong(9, 4, "wakes_one_waiter", (BROKER, "notify_all()  # wakes the long polls", "notify()")),
    wrong(
        9, 4, "waits_without_a_loop",
        (
            BROKER,
            WAIT_FOR_RECORDS,
            "all(is_at_end(*position) for position in positions) and self.lock.wait(wait_ms / 1000)",
        ),
    ),
    wrong(10, 2, "checksums_the_closing_brace", (RECORD, "zlib.crc32(body)", 'zlib.crc32(body + b"}")')),
    wrong(10, 3, "does_not_mark_batches", (LOG, "follow=len(batch) - 1", "follow=0")),
    wrong(
        11, 2, "forgets_empty_partitions",
        before(
            BROKER,
            "\n    def topic(",
            """        for topic in self.topics.values():
            topic.partitions = [log for log in topic.partitions if log.end_offset]
""",
        ),
    ),
    wrong(11, 3, "starts_each_log_empty", (DISK, 'append(path, b"")', 'path.write_bytes(b"")')),
    wrong(12, 2, "rolls_a_batch_late", (LOG, "active.size + len(lines) > self", "active.size > self")),
    wrong(
        12, 5, "forgets_the_segment_size",
        (BROKER, '"topic_id": topic_id, "config": config}', '"topic_id": topic_id, "config": {}}'),
    ),
    wrong(13, 1, "indexes_little_endian", (SEGMENT, '">II"', '"<II"')),
    wrong(13, 3, "never_uses_the_index", (SEGMENT, "file.seek(self._position_before(offset))", "file.seek(0)")),
    wrong(
        14, 2, "keeps_half_a_batch",
        (SEGMENT, "== 1 + batch[0].follow:", "== 1 + batch[0].follow or position == self.path.stat().st_size:"),
    ),
    wrong(
        14, 1, "leaves_the_tail_in_the_file", (SEGMENT, "disk.truncate(self.path, self.size)", "disk.sync(self.path)")
    ),
    wrong(
        14, 4, "cuts_damage_off",
        (
            SEGMENT,
            "                record = self._decode(line, position)\n",
            """                try:
                    record = self._decode(line, position)
                except KafkaError:
                    return
""",
        ),
    ),
    wrong(
        15, 1, "answers_before_it_writes",
        before(DISK, "def sync(path", DEFERRED_WRITES + WRITER_THREAD),
        (SEGMENT, APPEND, "        disk.append_later(self.path, lines)\n"),
        before(
            SEGMENT,
            '        with open(self.path, "rb") as file:\n            file.seek',
            "        disk.write_pending()\n",
        ),
    ),
    wrong(
        15, 2, "saves_a_topic_with_its_first_record",
        before(DISK, "def sync(path", DEFERRED_WRITES),
        (BROKER, "disk.replace(self.directory", "disk.append_later(self.directory"),
        before(SEGMENT, APPEND, "        disk.write_pending()\n"),
    ),
    wrong(16, 3, "remembers_one_batch", (LOG, "REMEMBERED_BATCHES = 5", "REMEMBERED_BATCHES = 1")),
    wrong(16, 5, "forgets_producers_in_a_restart", (LOG, RECOVER_PRODUCERS, "            list(segment.recover())\n")),
    wrong(16, 1, "counts_producers_in_memory", (BROKER, "secrets.randbits(53)", "next(self._turns)")),
    wrong(17, 1, "takes_zero_for_no_commit", (COORDINATOR, "topic_id, partition))}", "topic_id, partition)) or None}")),
    wrong(17, 4, "keeps_commits_in_memory", (COORDINATOR, "self.offsets_log.read(0)])", "[]])")),
    wrong(
        18, 2, "grants_before_the_owner_lets_go", (GROUP, "member.target - taken", "member.target - set(member.owned)")
    ),
    wrong(18, 4, "lets_any_member_commit", (GROUP, ".owned.get(partition)", ".owned.get(partition, 0)")),
    wrong(18, 6, "never_drops_the_silent", (GROUP, "if now - member.heard_at > member.session_ms:", "if False:")),
    wrong(19, 5, "forgets_its_vote", (RAFT_LOG, '{"term": term, "voted_for": voted_for}', '{"term": term}')),
    wrong(19, 6, "takes_two_for_a_majority", (RAFT, "len(nodes) // 2 + 1", "2")),
    wrong(
        20, 4, "accepts_writes_in_a_minority",
        (
            RAFT,
            "        self.lock.notify_all()  # the peers' threads send it\n",
            "        self.commit_index = self.log.last_index\n        self.lock.notify_all()\n",
        ),
    ),
    wrong(20, 5, "keeps_the_raft_log_in_memory", (RAFT_LOG, WRITE_RAFT_LOG, "")),
    wrong(21, 5, "elects_a_leader_that_lacks_records", (RAFT, "if not (free and up_to_date):", "if not free:")),
    wrong(21, 2, "stamps_records_at_each_node", (REPLICATION, "return self.time_of_change", "return super().now()")),
    wrong(
        22, 2, "tells_followers_nothing_of_producers",
        before(
            RAFT,
            APPLY,
            """            if change and change["command"] == "PRODUCE_BATCH" and self.state is not RaftState.LEADER:
                arguments = {name: change["arguments"][name] for name in ("topic", "partition", "records")}
                change = change | {"arguments": arguments}
""",
        ),
    ),
    wrong(
        22, 4, "keeps_commits_at_the_leader",
        (REPLICATION, "if command.name in CHANGES:", 'if command.name in CHANGES and "_OFFSET" not in command.name:'),
    ),
    wrong(23, 1, "ignores_retention", *accepts_options("retention_bytes", "retention_ms")),
    wrong(
        23, 1, "deletes_a_segment_too_many",
        *accepts_options("retention_bytes", "retention_ms"),
        after_each_append("""        limit = int(self.options.get("retention_bytes", 2**63))
        while sum(each.size for each in self.segments) > limit:
            oldest = self.segments.pop(0)
            oldest.path.unlink()
            oldest.index_path.unlink()
"""),
    ),
    wrong(24, 1, "ignores_compaction", *accepts_options("cleanup")),
    wrong(
        24, 2, "takes_no_key_for_a_key",
        *accepts_options("cleanup"),
        after_each_append("""        if self.options and self.segments[-1] is not active:
            latest = {record.key: record.offset for record in self.read(0)}
            for closed in self.segments[:-1]:
                kept = [replace(record, follow=0) for record in closed.read(0) if latest[record.key] == record.offset]
                disk.replace(closed.path, b"".join(record.encode() for record in kept))
                closed.index_path.write_bytes(b"")
"""),
        (BROKER, '"next_offset": offset + len(lines)', '"next_offset": record.offset + 1 if lines else offset'),
    ),
    wrong(
        25, 2, "searches_timestamps_by_halves",
        *finds_time('found = __import__("bisect").bisect_left([record.timestamp for record in log.read(0)], time)'),
    ),
    wrong(
        25, 2, "finds_only_later_times",
        *finds_time(
            "found = next((record.offset for record in log.read(0) if record.timestamp > time), log.end_offset)"
        ),
    ),
]  # fmt: skip
