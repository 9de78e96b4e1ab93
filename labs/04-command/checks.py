"""The checks of the command lab. Run them with: python3 scripts/lab.py check"""

import contextlib
import json
import socket
import time
from pathlib import Path

from common.batches import new
from common.disks import FailingDisk
from labkit import Broken, check

from broker import BrokerConfig, KafkaServer
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from client.errors import MiniKafkaError


class Netcat:
    def __init__(self, t, server, stream, disk):
        self.t, self.server, self.stream, self.disk = t, server, stream, disk
        self.directory = Path(server.broker.config.data_dir)
        self.send("PING")
        self.pong = self.next_line()

    def send(self, *requests):
        self.stream.write("".join(f"{request}\n" for request in requests).encode())
        self.stream.flush()

    def next_line(self):
        return self.stream.readline().decode().strip()

    def ask(self, request):
        """The reply's code, its fields, and the lines after it."""
        self.t.say(request[:100])
        self.send(request, "PING")  # replies keep their order, so a missing one shows at once
        reply = self.next_line()
        self.t.require(reply != self.pong, f"{request[:100]} got no reply; does the handler return its Reply?")
        self.t.require(reply, "the broker closed the connection; replay this check to see its traceback")
        self.t.say(reply)
        code, _, fields = reply.removeprefix("ERR ").partition(" ")
        fields = json.loads(fields)
        lines = []
        while (line := self.next_line()) not in (self.pong, ""):
            lines.append(line)
        return code, fields, lines

    def ok(self, request):
        code, fields, lines = self.ask(request)
        if code != "OK":
            raise Broken(f"{request[:100]} should get OK, but got {code}: {fields['message']}")
        return fields, lines

    def fill(self, topic, keys):
        """One batch. The value of each record is `for` and its key."""
        self.ok(f"PRODUCE_BATCH {topic} 0 {json.dumps([{'key': key, 'value': f'for {key}'} for key in keys])}")

    def expect(self, request, offsets, next_offset):
        fields, lines = self.ok(request)
        self.t.equal(f"the list of offsets from {request}", [json.loads(line)["offset"] for line in lines], offsets)
        self.t.equal(f"the reply to {request}", fields, {"lines": len(offsets), "next_offset": next_offset})


@contextlib.contextmanager
def broker(t, directory=None):
    if "TAIL" not in KafkaCommand.__members__:
        raise NotImplementedError("TAIL is not written yet: see labs/04-command/README.md")
    disk = FailingDisk()
    with (
        KafkaServer(BrokerConfig(port=0, data_dir=directory or t.directory()), disk=disk) as server,
        socket.create_connection((server.host, server.port)) as connection,
        connection.makefile("rwb") as stream,
    ):
        yield Netcat(t, server, stream, disk)


@check(10)
def the_command_is_declared(t):
    """HELP explains TAIL, and wrong arguments get BAD_REQUEST with its usage."""
    with broker(t) as nc:
        usage = nc.ok("HELP TAIL")[1][0]
        t.require(usage.startswith("TAIL <topic> <partition> [count] ["), f"the usage is {usage!r}")
        t.require("key=" in usage and "local=" in usage, f"the usage lacks key= or local=: {usage!r}")
        t.require(KafkaCommand.TAIL.example.startswith("TAIL "), "the example is not a TAIL request")
        for request in ("TAIL orders", "TAIL orders 0 0", "TAIL orders 0 1001", "TAIL orders 0 some"):
            t.equal(f"the code for {request}", nc.ask(request)[0], "BAD_REQUEST")


@check(20)
def the_last_records_come_oldest_first(t):
    """TAIL gives the last `count` records, 10 by default, in offset order, with their keys and values."""
    with broker(t) as nc:
        nc.ok("CREATE_TOPIC orders 2")
        nc.fill("orders", "abcdefgh")
        nc.fill("orders", "ijklm")
        nc.expect("TAIL orders 0 2", [11, 12], 13)
        nc.expect("TAIL orders 0", list(range(3, 13)), 13)
        records = [json.loads(line) for line in nc.ok("TAIL orders 0 6")[1]]
        t.equal("the content", [(r["key"], r["value"]) for r in records], [(key, f"for {key}") for key in "hijklm"])
        nc.expect("TAIL orders 0 1000", list(range(13)), 13)
        nc.expect("TAIL orders 0 1", [12], 13)
        nc.expect("TAIL orders 1", [], 0)
        nc.fill("orders", "n" * 1100)
        nc.expect("TAIL orders 0 1000", list(range(113, 1113)), 1113)


@check(5)
def errors_are_those_of_fetch(t):
    """A topic or partition that does not exist gets the usual error, a read that fails gets an error too, and the
    connection stays usable."""
    with broker(t) as nc:
        nc.ok("CREATE_TOPIC orders")
        t.equal("the code", nc.ask("TAIL order 0")[0], "UNKNOWN_TOPIC")
        t.equal("the code", nc.ask("TAIL orders 1")[0], "UNKNOWN_PARTITION")
        nc.expect("TAIL orders 0", [], 0)
        nc.fill("orders", "abc")
        t.say("the disk fails the next read")
        nc.disk.fail("read", ".log")
        t.require(nc.ask("TAIL orders 0")[0] != "OK", "the read failed, so the reply must be an error")


@check(10)
def both_protocols_and_formats_work(t):
    """One handler serves text and binary clients, from JSON and binary segments."""
    with broker(t) as nc, Connection(nc.server.host, nc.server.port, protocol="binary") as binary:
        for format in ("json", "binary"):
            nc.ok(f"CREATE_TOPIC {format} format={format}")
            nc.fill(format, "abc")
            nc.expect(f"TAIL {format} 0 2", [1, 2], 3)
            t.say("the same request, in the binary framing")
            records = binary.call(KafkaCommand.TAIL, topic=format, partition=0, count=2).records()
            t.equal("the list of values", [record.value for record in records], [b"for b", b"for c"])


@check(15)
def a_key_picks_its_own_last_records(t):
    """With key=, TAIL gives the last `count` records that have that key, however far back they lie. It steps
    back by more than a few records at a time."""
    with broker(t) as nc:
        nc.ok("CREATE_TOPIC small")
        nc.fill("small", ["ann"] * 300)
        nc.disk.bytes_read.clear()
        nc.expect("TAIL small 0 1 key=nobody", [], 300)
        times = nc.disk.bytes_read.total() // next(nc.directory.glob("small/*/*.log")).stat().st_size
        t.require(times <= 40, f"that read a batch of 300 records {times} times over")
        nc.ok("CREATE_TOPIC orders")
        nc.fill("orders", ["ann", "bob", "ann", "anna", None, "ann"])
        nc.fill("orders", ["cy"] * 1500)
        nc.fill("orders", ["ann", "cy"])
        nc.expect("TAIL orders 0 3 key=ann", [2, 5, 1506], 1508)
        nc.expect("TAIL orders 0 key=bob", [1], 1508)
        nc.expect("TAIL orders 0 key=nobody", [], 1508)
        nc.ok("CREATE_TOPIC mixed")
        keys = t.random.choices(["ann", "bob", "cy", None], [1, 6, 2, 1], k=600)
        for first in range(0, 600, 20):
            nc.fill("mixed", keys[first : first + 20])
        t.case("the topic mixed has 600 records, in batches of 20")
        for key, count in [("ann", 1), ("ann", 7), ("ann", 100), ("cy", 2), ("cy", 25), ("bob", 3), ("bob", 300)]:
            offsets = [offset for offset in range(600) if keys[offset] == key]
            nc.expect(f"TAIL mixed 0 {count} key={key}", offsets[-count:], 600)


@check(15)
def offsets_may_start_late_and_have_gaps(t):
    """`count` counts records, not offsets: retention moves a log's start, and compaction leaves gaps."""
    directory, offsets = t.directory(), [500, 501, 640, 900, 2000, 2001]
    (directory / "old" / "partition-0").mkdir(parents=True)
    lines = "".join(f'{{"offset":{offset},"value":"x"}}\n' for offset in offsets)
    (directory / "old" / "partition-0" / "0000000500.log").write_text(lines)
    t.say(f"the topic old holds the offsets {offsets}")
    with broker(t, directory) as nc:
        nc.expect("TAIL old 0 4", offsets[2:], 2002)
        nc.expect("TAIL old 0 1000", offsets, 2002)
        nc.expect("TAIL old 0 3", offsets[3:], 2002)


@check(15)
def only_committed_records_are_shown(t):
    """TAIL ends at the high watermark, and only the leader answers it. With local=true any replica answers, up to its
    log's end."""
    with broker(t) as nc:
        nc.ok("CREATE_TOPIC orders")
        nc.fill("orders", "abc")
        t.say("offsets 3 and 4 reach the leader's log, but are not committed")
        log = nc.server.broker.leader_partition("orders", 0, time.monotonic() + 5).log
        log.append_batches([new(3, 2)], log.last_epoch)
        log.sync()
        nc.expect("TAIL orders 0 2", [1, 2], 3)
        nc.expect("TAIL orders 0 2 local=true", [3, 4], 5)
        for request, next_offset in [("TAIL orders 0 key=b", 3), ("TAIL orders 0 key=b local=true", 5)]:
            t.equal(f"next_offset in the reply to {request}", nc.ok(request)[0].get("next_offset"), next_offset)

        def not_the_leader(*arguments):
            raise MiniKafkaError("NOT_LEADER", "another broker leads this partition")

        t.say("another broker takes over as the partition's leader")
        nc.server.broker.leader_partition = not_the_leader
        t.equal("the code", nc.ask("TAIL orders 0")[0], "NOT_LEADER")
        nc.expect("TAIL orders 0 2 local=true", [3, 4], 5)


@check(10)
def a_short_tail_is_a_short_read(t):
    """The last few records of a long log are found without reading a quarter of it."""
    with broker(t) as nc:
        nc.ok("CREATE_TOPIC orders")
        for _ in range(60):
            nc.fill("orders", ["k"] * 200)
        nc.fill("orders", "ab")
        nc.expect("TAIL orders 0 3", [11_999, 12_000, 12_001], 12_002)
        for request in ("TAIL orders 0 3", "TAIL orders 0 1 key=k"):
            nc.disk.bytes_read.clear()
            nc.ok(request)
            t.require(nc.disk.bytes_read.total() < 250_000, f"that read {nc.disk.bytes_read.total()} bytes of the log")
