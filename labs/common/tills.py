"""The judge of the windows lab. It plays the shops' tills and the office that sets the prices."""

import json
from collections import Counter

from labkit import Broken, Trial

from common.judge import Judge
from common.topics import Fields, json_in, shown

SECOND = 1000
WINDOW = 60 * SECOND
GRACE = 30 * SECOND
PARTITIONS = 3

_PLACES = ["airport", "campus", "harbour", "market", "museum", "park", "station", "theatre", "tower", "zoo"]
_PRODUCTS = ["tea", "coffee", "cocoa", "scone", "bagel", "juice", "soup", "salad"]


class Tills(Judge):
    """Works out, as it writes each sale, what the totals must be and whether the sale is late."""

    program = "windows.py"
    group = "accounts"
    source = "sales"

    def __init__(self, t: Trial) -> None:
        super().__init__(t)
        places = t.random.sample(_PLACES, 2 * PARTITIONS)
        self.shops = [places[partition::PARTITIONS] for partition in range(PARTITIONS)]  # two in each partition
        self.products = t.random.sample(_PRODUCTS, 5)  # those that are sold
        self.opening = t.random.randrange(26_000_000, 28_000_000) * WINDOW  # the start of a window, some years ago
        self.partition = t.random.randrange(PARTITIONS)  # for the checks that need only one
        self.prices: dict[str, int] = {}
        self.stream_time = [0] * PARTITIONS
        self._homes: dict[str, int] = {}  # by key of totals: its partition
        self._counts: Counter[str] = Counter()
        self._revenues: Counter[str] = Counter()
        self._sales: list[Fields] = []  # by id
        self._late: dict[int, str] = {}  # by id of a late sale: the key of the window that it missed

    def prepare(self) -> None:
        self.topics.create("prices", 2, "cleanup=compact segment_bytes=20000")
        self.topics.create("sales", PARTITIONS)
        self.topics.create("totals", PARTITIONS, "cleanup=compact segment_bytes=1000", follow=True)
        self.topics.create("late-sales", 1, follow=True)
        self.reprice()

    # Input

    def set_prices(self, changes: dict[str, int | None]) -> None:
        """None deletes a product."""
        sold = {product: price for product, price in changes.items() if product in self.products}
        others = f", and {len(changes) - len(sold)} of products that are not sold" if len(changes) > len(sold) else ""
        self.t.say(f"prices are written: {sold}{others}")
        for partition in (0, 1):
            records = [
                {"key": product, "value": None if price is None else str(price)}
                for product, price in changes.items()
                if sum(product.encode()) % 2 == partition
            ]
            if records:
                self.topics.write("prices", partition, records)
        self.prices = {product: price for product, price in (self.prices | changes).items() if price is not None}

    def reprice(self) -> None:
        """Raise the price of every product that is sold."""
        self.set_prices({name: self.prices.get(name, 0) + self.t.random.randint(50, 499) for name in self.products})

    def wait_for_compaction(self) -> None:
        def has_gaps(partition: int) -> bool:
            records = self.topics.ask(f"FETCH prices {partition} earliest 100000")[1]
            return len(records) < self.topics.written["prices", partition]

        self.wait(lambda: has_gaps(0) and has_gaps(1), "the judge's broker has not compacted prices")
        self.t.say("the broker has compacted prices, whose offsets now have gaps")

    def sell(self, times: list[int], partition: int | None = None, shop: int | None = None) -> None:
        """Write a sale for each time, given in milliseconds since the opening. `shop` is 0 or 1, or else either."""
        partition = self.partition if partition is None else partition
        records, notes = [], []
        for time in times:
            sale = {"sale": len(self._sales), "product": self.products[len(self._sales) % len(self.products)]}
            key = self.t.random.choice(self.shops[partition]) if shop is None else self.shops[partition][shop]
            records.append({"key": key, "value": json.dumps(sale), "timestamp": self.opening + time})
            self._sales.append(records[-1])
            self._reckon(sale, key, self.opening + time, partition)
            notes.append(
                f"{time / SECOND:.3f}".removesuffix(".000") + (" (late)" if sale["sale"] in self._late else "")
            )
        self.t.say(f"sales are written to partition {partition}, at {self.opening} plus seconds: {', '.join(notes)}")
        self.topics.write("sales", partition, records)

    def next_times(self, count: int, partition: int | None = None, stragglers: bool = False) -> list[int]:
        """Times that go on from a partition's stream time. With `stragglers`, some are a little behind and some far."""
        now = max(self.stream_time[self.partition if partition is None else partition] - self.opening, 0)
        times = []
        for place in range(count):
            if stragglers and place % 3 == 2:
                behind = (0, GRACE) if place % 2 else (GRACE + WINDOW, GRACE + 2 * WINDOW)
                times.append(now - self.t.random.randrange(*behind))
            else:
                now += self.t.random.randrange(1, 15 * SECOND)
                times.append(now)
        return times

    def _reckon(self, sale: Fields, shop: str, timestamp: int, partition: int) -> None:
        start = timestamp // WINDOW * WINDOW
        key = f"{shop}@{start}"
        if self.stream_time[partition] >= start + WINDOW + GRACE:
            self._late[sale["sale"]] = key
        else:
            self._homes[key] = partition
            self._counts[key] += 1
            self._revenues[key] += self.prices.get(sale["product"], 0)
        self.stream_time[partition] = max(self.stream_time[partition], timestamp)

    # Judging

    def audit(self) -> None:
        for record in self.topics.read["totals"]:
            key, value = record.get("key"), json_in(record)
            if key not in self._homes:
                reason = (
                    "that window has only late sales" if key in self._late.values() else "no sale is in that window"
                )
                raise Broken(f"totals has a record with {shown(record)}, but {reason}")
            if record["partition"] != self._homes[key]:
                raise Broken(
                    f"{key} is in partition {record['partition']} of totals, and belongs in {self._homes[key]}"
                )
            if type(value.get("count")) is not int or type(value.get("revenue")) is not int:
                raise Broken(f"the record in totals with {shown(record)} lacks a whole number for count or revenue")
        self._set_aside()

    def missing(self) -> str | None:
        if absent := self._late.keys() - self._set_aside():
            return f"{self._described(min(absent))} is late, and is not in late-sales"
        latest = {record["key"]: json_in(record) for record in self.topics.read["totals"]}
        for key, count in self._counts.items():
            if key not in latest:
                return f"totals has nothing for {key}"
            if (latest[key]["count"], latest[key]["revenue"]) != (count, self._revenues[key]):
                found = f"count {latest[key]['count']} and revenue {latest[key]['revenue']}"
                return f"{key} has {found}, and should have {count} and {self._revenues[key]}"
        return None

    def _set_aside(self) -> set[int]:
        """The ids of the sales in late-sales. Any other record there than a late sale fails the check."""
        ids = {(sale["key"], sale["value"]): number for number, sale in enumerate(self._sales)}
        found = set()
        for record in self.topics.read["late-sales"]:
            number = ids.get((record.get("key"), record.get("value")))
            if number is None:
                raise Broken(f"the record in late-sales with {shown(record)} is no exact copy of a sale")
            if number not in self._late:
                raise Broken(f"{self._described(number)} is in late-sales, though its window was still open")
            if record["timestamp"] != self._sales[number]["timestamp"]:
                raise Broken(f"{self._described(number)} has the timestamp {record['timestamp']} in late-sales")
            found.add(number)
        return found

    def _described(self, number: int) -> str:
        sale = self._sales[number]
        return (
            f"sale {number} ({sale['key']}, {(sale['timestamp'] - self.opening) / SECOND:.3f} s after {self.opening})"
        )
