"""The library's clients at work, each on a thread, noting in the history what they are told."""

import contextlib
import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable

from chaos_run.history import History, Place, Seen, Stored
from client import ConsumerRecord, MiniKafkaAdmin, MiniKafkaConsumer, MiniKafkaError, MiniKafkaProducer, Receipt

TOPICS = {"chaos-json": "json", "chaos-binary": "binary"}  # with their formats
PARTITIONS = 3
PLACES: list[Place] = [(topic, number) for topic in TOPICS for number in range(PARTITIONS)]
GROUP = "chaos"
PATIENCE = 120.0  # no fault lasts nearly this long, so a client that gives up has found a bug

_TICK = 0.02


def seen(record: ConsumerRecord) -> Seen:
    return Seen((record.topic, record.partition), record.offset, record.value_text or "")


class Clients:
    def __init__(self, bootstrap: str, history: History) -> None:
        self._bootstrap, self._history = bootstrap, history
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()
        self._producers: list[threading.Thread] = []
        self._readers: list[threading.Thread] = []
        self._to_close: list[MiniKafkaProducer] = []
        self._abandoned = False

    def start(self, rate: int) -> None:
        """A producer and a consumer for each protocol. They connect now, before the first fault."""
        for protocol in ("text", "binary"):
            self._start_producer(f"{protocol}-producer", protocol, rate / 2)
            self._start_consumer(f"{protocol}-consumer", protocol)
        admin = MiniKafkaAdmin(self._bootstrap, retry_timeout=PATIENCE)
        self._readers.append(self._thread("the offset watcher", lambda: self._watch_offsets(admin)))

    def finish_writing(self, patience: float) -> bool:
        """Whether every record that was sent got its outcome in time."""
        return _finish(self._stop_writing, self._producers, patience)

    def finish_reading(self, patience: float) -> bool:
        return _finish(self._stop_reading, self._readers, patience)

    def abandon(self) -> None:
        """If the run ends early. A producer left open would keep the program from exiting while it retries."""
        self._abandoned = True
        self._stop_writing.set()
        self._stop_reading.set()
        logging.disable(logging.WARNING)  # one for each batch that is given up
        for producer in self._to_close:
            with contextlib.suppress(MiniKafkaError):
                producer.close(timeout=0)
        logging.disable(logging.NOTSET)

    def _start_producer(self, name: str, protocol: str, rate: float) -> None:
        producer = MiniKafkaProducer(self._bootstrap, protocol=protocol, delivery_timeout=PATIENCE)
        self._to_close.append(producer)
        self._producers.append(self._thread(name, lambda: self._produce(name, producer, rate)))

    def _start_consumer(self, name: str, protocol: str) -> None:
        consumer = MiniKafkaConsumer(
            self._bootstrap, protocol=protocol, auto_offset_reset="error", retry_timeout=PATIENCE
        )
        consumer.assign(PLACES)
        records = self._history.consumed[name] = []
        self._readers.append(self._thread(name, lambda: self._consume(consumer, records)))

    def _produce(self, name: str, producer: MiniKafkaProducer, rate: float) -> None:
        """It does not wait for receipts, so that a fault finds several batches in flight."""
        waiting: deque[tuple[str, Receipt]] = deque()
        numbers, due = itertools.count(), 0.0
        with producer:
            while not self._stop_writing.wait(_TICK):
                due += rate * _TICK
                for number in itertools.islice(numbers, int(due)):
                    value, place = f"{name}:{number}", PLACES[number % len(PLACES)]
                    self._history.sent[value] = place
                    waiting.append((value, producer.send(place[0], value, partition=place[1])))
                due %= 1
                while waiting and waiting[0][1].done():
                    self._note_receipt(*waiting.popleft())
            while waiting:
                self._note_receipt(*waiting.popleft())

    def _note_receipt(self, value: str, receipt: Receipt) -> None:
        topic, partition, offset = receipt.result()
        self._history.acknowledged.append(Seen((topic, partition), offset, value))

    def _consume(self, consumer: MiniKafkaConsumer, records: list[Seen]) -> None:
        with consumer:
            while not self._stop_reading.is_set():
                records.extend(map(seen, consumer.poll(timeout=0.2)))

    def _watch_offsets(self, admin: MiniKafkaAdmin) -> None:
        """A look at the end alone would miss a lost commit, since the next commit covers it up."""
        greatest, counted, last_look = dict.fromkeys(PLACES, 0), 0, False
        with admin:
            while not last_look:
                last_look = self._stop_reading.wait(0.1)
                for place, next_offset in self._history.commits[counted:]:
                    greatest[place], counted = max(greatest[place], next_offset), counted + 1
                if counted:
                    rows = admin.describe_group(GROUP)["offsets"]
                    stored = {(row["topic"], row["partition"]): row["next_offset"] or 0 for row in rows}
                    self._history.stored += [Stored(place, stored.get(place, 0), greatest[place]) for place in PLACES]

    def _thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except Exception as error:
                if not self._abandoned:
                    self._history.errors.append(f"{name} failed with {error!r}")

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread


def _finish(stop: threading.Event, threads: list[threading.Thread], patience: float) -> bool:
    stop.set()
    for thread in threads:
        thread.join(patience)
    return not any(thread.is_alive() for thread in threads)
