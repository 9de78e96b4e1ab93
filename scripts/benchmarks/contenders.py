"""Mini-Kafka, Redis Streams and NATS JetStream behind one small interface, each through its usual Python client."""

import asyncio
import contextlib
import importlib.util
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from benchmarks.harness import accepts_connections, seconds, wait_until
from broker.cli.local_cluster import HOST
from broker.cli.ports import free_ports
from client import MiniKafkaAdmin, MiniKafkaConsumer, MiniKafkaProducer

BATCH = 500


class Contender(Protocol):
    """The stopwatch runs inside each method, once its client is connected. Counts are multiples of BATCH."""

    def create(self, stream: str) -> None: ...

    def produce(self, stream: str, value: bytes, count: int) -> float:
        """Seconds until all are acknowledged."""

    def consume(self, stream: str, count: int) -> tuple[float, int]:
        """Seconds until `count` values have been handed to Python, and their total length."""

    def acknowledge(self, stream: str, value: bytes, count: int) -> list[float]:
        """Seconds for each of `count` records, sent one at a time."""

    def delete(self, stream: str) -> None: ...


class MiniKafka:
    """`protocol="text"` goes with JSON segments, and `"binary"` with binary ones."""

    def __init__(self, bootstrap: str, protocol: str, batched: bool = False, **topic_options: Any) -> None:
        self.bootstrap, self._protocol, self._batched = bootstrap, protocol, batched
        self._topic_options = {"format": "json" if protocol == "text" else "binary", **topic_options}

    def create(self, stream: str) -> None:
        with MiniKafkaAdmin(self.bootstrap) as admin:
            admin.create_topic(stream, **self._topic_options)

    def produce(self, stream: str, value: bytes, count: int) -> float:
        with MiniKafkaProducer(self.bootstrap, protocol=self._protocol) as producer:
            started = time.perf_counter()
            self.send(producer, stream, value, count)
            return time.perf_counter() - started

    def send(self, producer: MiniKafkaProducer, stream: str, value: bytes, count: int) -> None:
        if self._batched:
            for _ in range(count // BATCH):
                producer.send_batch(stream, [(None, value)] * BATCH)
        else:
            for _ in range(count):
                producer.send(stream, value)
        producer.flush()

    def consume(self, stream: str, count: int) -> tuple[float, int]:
        with MiniKafkaConsumer(self.bootstrap, protocol=self._protocol) as consumer:
            started, seen, size = time.perf_counter(), 0, 0
            consumer.subscribe([stream])
            while seen < count and (records := consumer.poll(timeout=30, max_records=BATCH)):
                seen += len(records)
                size += sum([len(record.value or b"") for record in records])
            return time.perf_counter() - started, size

    def acknowledge(self, stream: str, value: bytes, count: int) -> list[float]:
        with MiniKafkaProducer(self.bootstrap, protocol=self._protocol) as producer:
            return [seconds(lambda: producer.send(stream, value).result()) for _ in range(count)]

    def delete(self, stream: str) -> None:
        with MiniKafkaAdmin(self.bootstrap) as admin:
            admin.delete_topic(stream)


class Redis:
    NEEDS = ("redis-server", "redis", "hiredis")

    def __init__(self, port: int) -> None:
        import redis

        self.port = port
        self._client: Any = redis.Redis(HOST, port, protocol=2, socket_timeout=120)

    @classmethod
    @contextlib.contextmanager
    def running(cls, directory: Path, fsync: bool) -> Iterator["Redis"]:
        [port] = free_ports(1)
        options = ["--bind", HOST, "--port", str(port), "--dir", str(directory), "--save", "", "--appendonly", "yes"]
        options += ["--appendfsync", "always" if fsync else "no", "--auto-aof-rewrite-percentage", "0"]
        with _server("redis-server", options, port), contextlib.closing((contender := cls(port))._client):
            yield contender

    def create(self, stream: str) -> None:
        self._client.ping()

    def produce(self, stream: str, value: bytes, count: int) -> float:
        started = time.perf_counter()
        for _ in range(count // BATCH):
            pipeline = self._client.pipeline(transaction=False)
            for _ in range(BATCH):
                pipeline.xadd(stream, {b"v": value})
            pipeline.execute()
        return time.perf_counter() - started

    def consume(self, stream: str, count: int) -> tuple[float, int]:
        started, last, seen, size = time.perf_counter(), b"0", 0, 0
        while seen < count and (reply := self._client.xread({stream: last}, count=BATCH)):
            entries = reply[0][1]
            last, seen = entries[-1][0], seen + len(entries)
            size += sum([len(fields[b"v"]) for _, fields in entries])
        return time.perf_counter() - started, size

    def acknowledge(self, stream: str, value: bytes, count: int) -> list[float]:
        return [seconds(lambda: self._client.xadd(stream, {b"v": value})) for _ in range(count)]

    def delete(self, stream: str) -> None:
        self._client.delete(stream)


class JetStream:
    NEEDS = ("nats-server", "nats")

    def __init__(self, loop: asyncio.AbstractEventLoop, stream_context: Any) -> None:
        self._run, self._jetstream = loop.run_until_complete, stream_context

    @classmethod
    @contextlib.contextmanager
    def running(cls, directory: Path) -> Iterator["JetStream"]:
        import nats

        [port] = free_ports(1)
        options = ["--addr", HOST, "--port", str(port), "--jetstream", "--store_dir", str(directory)]
        with _server("nats-server", options, port), contextlib.closing(asyncio.new_event_loop()) as loop:
            connection = loop.run_until_complete(nats.connect(f"nats://{HOST}:{port}"))
            try:
                yield cls(loop, connection.jetstream(timeout=60))
            finally:
                loop.run_until_complete(connection.close())

    def create(self, stream: str) -> None:
        self._run(self._jetstream.add_stream(name=stream, subjects=[stream], storage="file"))

    def produce(self, stream: str, value: bytes, count: int) -> float:
        async def publish() -> None:
            for _ in range(count // BATCH):
                await asyncio.gather(*[await self._jetstream.publish_async(stream, value) for _ in range(BATCH)])

        return seconds(lambda: self._run(publish()))

    def consume(self, stream: str, count: int) -> tuple[float, int]:
        async def fetch() -> tuple[float, int]:
            subscription = await self._jetstream.subscribe(stream, ordered_consumer=True)  # pushed, with no acks
            started, size = time.perf_counter(), 0
            for _ in range(count):
                size += len((await subscription.next_msg(timeout=60)).data)
            took = time.perf_counter() - started
            await subscription.unsubscribe()
            return took, size

        return self._run(fetch())

    def acknowledge(self, stream: str, value: bytes, count: int) -> list[float]:
        async def publish() -> list[float]:
            times = []
            for _ in range(count):
                started = time.perf_counter()
                await self._jetstream.publish(stream, value)
                times.append(time.perf_counter() - started)
            return times

        return self._run(publish())

    def delete(self, stream: str) -> None:
        self._run(self._jetstream.delete_stream(stream))


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))


def available(name: str, program: str | None, *modules: str) -> bool:
    """Whether a peer can be run. If not, say what is missing."""
    missing = [f"the program {program}"] if program and not find_program(program) else []
    missing += [f"the Python module {module}" for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        print(f"\n{name} is left out, for want of {' and '.join(missing)}.")
    return not missing


@contextlib.contextmanager
def _server(program: str, options: list[str], port: int) -> Iterator[None]:
    command = [find_program(program) or program, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: accepts_connections(port), program)
            yield
        finally:
            process.kill()
