"""Adds up each shop's sales by the minute, with this project's library.

The topic totals is both the output and the program's memory. Each record there also has the offset of the sale that
caused it, and the stream time. So whatever prefix of those records has been stored, it describes one moment exactly.
"""

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from client import ConsumerRecord, MiniKafkaConsumer, MiniKafkaError, MiniKafkaProducer, TopicPartition

WINDOW_MS = 60_000
GRACE_MS = 30_000


@dataclass
class State:
    """All that is known of one partition of sales."""

    totals: dict[str, tuple[int, int]] = field(default_factory=dict)  # count and revenue, by key
    stream_time: int = 0
    last_counted: int = -1  # the offset of the last sale that is in the totals


def read_to_end(consumer: MiniKafkaConsumer) -> Iterator[ConsumerRecord]:
    """An empty poll may only mean a slow network, so the broker is asked where the end is."""
    while not consumer.at_end():
        yield from consumer.poll(timeout=0.1)


def is_late(window_start: int, stream_time: int) -> bool:
    return stream_time >= window_start + WINDOW_MS + GRACE_MS


class Windows:
    """The program: a table of prices, and a State for each partition that this copy owns."""

    def __init__(self, broker: str) -> None:
        self.broker = broker
        self.producer = MiniKafkaProducer(broker)
        self.prices: dict[str, int] = {}
        self.price_reader = MiniKafkaConsumer(broker)  # with no group, since every copy needs every price
        self.price_reader.subscribe(["prices"])
        self.states: dict[int, State] = {}
        self.sales = MiniKafkaConsumer(broker, group="accounts")
        self.sales.subscribe(["sales"], on_assign=self.on_assign)

    def on_assign(self, partitions: list[TopicPartition]) -> None:
        """Another copy may have had these partitions meanwhile, so what is in memory for them is of no use."""
        for _, partition in partitions:
            self.states[partition] = self.restore(partition)

    def restore(self, partition: int) -> State:
        state = State()
        with MiniKafkaConsumer(self.broker) as reader:
            reader.assign([("totals", partition)])
            for record in read_to_end(reader):
                row = json.loads(record.value)
                state.totals[record.key_text] = row["count"], row["revenue"]
                state.stream_time = row["stream_time"]
                state.last_counted = row["offset"]
        return state

    def update_prices(self) -> None:
        for record in read_to_end(self.price_reader):
            if record.value is None:
                self.prices.pop(record.key_text, None)
            else:
                self.prices[record.key_text] = int(record.value)

    def handle(self, sale: ConsumerRecord) -> None:
        state = self.states[sale.partition]
        if sale.offset <= state.last_counted:  # before asking if it is late, which by now it may seem to be
            return
        window_start = sale.timestamp - sale.timestamp % WINDOW_MS
        if is_late(window_start, state.stream_time):
            self.set_aside(sale)
        else:
            self.advance(state, sale)
            self.count(sale, f"{sale.key_text}@{window_start}", state)

    def advance(self, state: State, sale: ConsumerRecord) -> None:
        state.stream_time = max(state.stream_time, sale.timestamp)
        state.last_counted = sale.offset

    def count(self, sale: ConsumerRecord, key: str, state: State) -> None:
        count, revenue = state.totals.get(key, (0, 0))
        count += 1
        revenue += self.prices.get(json.loads(sale.value)["product"], 0)
        state.totals[key] = count, revenue
        row = {"count": count, "revenue": revenue, "offset": sale.offset, "stream_time": state.stream_time}
        self.producer.send("totals", json.dumps(row), key=key, partition=sale.partition)

    def set_aside(self, sale: ConsumerRecord) -> None:
        """This waits, since once a later sale's total is stored, no copy will look at this sale again."""
        self.producer.send("late-sales", sale.value, key=sale.key, timestamp=sale.timestamp).result()

    def commit(self) -> None:
        try:
            self.sales.commit()
        except MiniKafkaError as error:
            if error.code not in ("UNKNOWN_MEMBER", "STALE_GENERATION", "NOT_OWNER"):  # the next poll joins anew
                raise

    def work(self) -> None:
        """Partitions move only inside `poll`, and by then every total is stored."""
        if sales := self.sales.poll():
            self.update_prices()  # after the poll, so that it has every price that was stored before these sales
            for sale in sales:
                self.handle(sale)
            self.producer.flush()
            self.commit()


def run(broker: str) -> None:
    windows = Windows(broker)
    while True:
        windows.work()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python3 windows.py BROKER, such as 127.0.0.1:9092")
    with contextlib.suppress(KeyboardInterrupt):
        run(sys.argv[1])
