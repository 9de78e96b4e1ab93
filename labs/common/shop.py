"""The judge of the orders lab. It plays the shop that writes the orders, and the bank, which fails when told to."""

import itertools
import json
import threading
from collections.abc import Callable
from typing import NamedTuple

from labkit import Broken, Trial

from common.bank import Bank, BankServer
from common.judge import Judge
from common.topics import Fields, json_in, shown

_NAMES = ["alice", "bob", "carol", "dave", "erin", "farid", "grace", "hana", "ivan", "june", "kofi", "lena"]
_MOST_REQUESTS = 5_000


class Order(NamedTuple):
    """An order, with its fields named as in its JSON."""

    order: int
    customer: str
    amount: int

    def __str__(self) -> str:
        return f"order {self.order} ({self.customer}, {self.amount})"


Fault = Callable[[str], str | None]  # deals with one CHARGE in the bank's place, and returns the reply or None


class FaultyBank(Bank):
    """A bank in which some of the coming charges meet a fault."""

    def __init__(self) -> None:
        super().__init__()
        self.requests = 0
        self.last_refusal = ""
        self.faults: dict[int, Fault] = {}  # by the number of the CHARGE request, from 1
        self.charge_requests = 0

    def answer(self, request: str) -> str | None:
        with self.lock:
            self.requests += 1
            fault = None
            if request.startswith("CHARGE "):
                self.charge_requests += 1
                fault = self.faults.pop(self.charge_requests, None)
        return (fault or self.carry_out)(request)

    def carry_out(self, request: str) -> str | None:
        reply = super().answer(request)
        if reply is not None and reply.startswith("ERR BAD_REQUEST"):
            self.last_refusal = f"the bank cannot understand {request!r:.100}: {reply}"
        return reply


class Stall:
    """A fault that keeps a program waiting for the bank, either before its charge is made or after."""

    def __init__(self, bank: FaultyBank, charged: bool) -> None:
        self.request: str | None = None  # once it has come
        self.is_over = False
        self._bank = bank
        self._charged = charged
        self._ended = threading.Event()
        self._delivers = False

    def __call__(self, request: str) -> str | None:
        reply = self._bank.carry_out(request) if self._charged else None
        self.request = request
        self._ended.wait()
        if self._delivers and not self._charged:
            reply = self._bank.carry_out(request)
        self.is_over = True
        return reply

    def release(self) -> None:
        self._delivers = True
        self._ended.set()

    def drop(self) -> None:
        self._ended.set()


class Shop(Judge):
    """Knows every order that it has written, and so what the bank and the receipts must show."""

    program = "pipeline.py"
    group = "billing"
    source = "orders"

    def __init__(self, t: Trial, partitions: int = 3, first_id: int | None = None) -> None:
        super().__init__(t)
        self.bank = FaultyBank()
        self.customers = t.random.sample(_NAMES, 2 * partitions)
        self.orders: dict[str, list[Order]] = {customer: [] for customer in self.customers}  # without repeats
        self._partitions = partitions
        self._log: list[list[Order | Fields]] = [[] for _ in range(partitions)]  # a bad record is its fields
        self._next_id = first_id or t.random.randrange(10_000, 90_000)
        self._amounts = iter(t.random.sample(range(100, 10_000), 1000))  # all different, so a charge tells its order

    def prepare(self) -> None:
        self.topics.create("orders", self._partitions)
        self.topics.create("receipts", 2, follow=True)
        self.topics.create("rejected", 1, follow=True)
        server = self.cleanup.enter_context(BankServer(self.bank, 0))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.cleanup.callback(server.shutdown)
        self.arguments.append(f"127.0.0.1:{server.server_address[1]}")

    # Input

    def new_order(self, customer: str, amount: int | None = None) -> Order:
        order = Order(self._next_id, customer, amount or next(self._amounts))
        self._next_id += self.t.random.randint(1, 9)
        self.orders[customer].append(order)
        return order

    def new_orders(self, count: int) -> list[Order]:
        """The customers take turns."""
        return [self.new_order(customer) for customer in itertools.islice(itertools.cycle(self.customers), count)]

    def write(self, entries: list[Order] | list[Order | Fields]) -> None:
        """Write orders, and bad records given as their key and value."""
        batches: dict[int, list[Fields]] = {}
        for entry in entries:
            is_order = isinstance(entry, Order)
            record = {"key": entry.customer, "value": json.dumps(entry._asdict())} if is_order else entry
            partition = self.customers.index(record["key"]) % self._partitions
            self._log[partition].append(entry)
            batches.setdefault(partition, []).append(record)
        for partition, records in batches.items():
            names = [str(entry.order) if isinstance(entry, Order) else "bad" for entry in self._log[partition]]
            self.t.say(f"the shop writes to partition {partition}: {' '.join(names[-len(records) :])}")
            self.topics.write("orders", partition, records)

    # Faults. Set one before the orders that should meet it are written.

    def fail_charge(self, nth: int, fault: Fault) -> None:
        with self.bank.lock:
            self.bank.faults[self.bank.charge_requests + nth] = fault

    def stall_charge(self, nth: int, charged: bool) -> Stall:
        stall = Stall(self.bank, charged)
        self.cleanup.callback(stall.drop)
        self.fail_charge(nth, stall)
        return stall

    def wait_for(self, stall: Stall, what_happens: str) -> None:
        self.wait(lambda: stall.request, "the program has not made its next charge")
        self.t.say(f"it sends `{stall.request}`, and {what_happens}")

    def lose_request(self, request: str) -> None:
        self.t.say(f"`{request}` is not carried out, and its connection closes")

    def lose_reply(self, request: str) -> None:
        self.t.say(f"`{request}` is carried out, and its connection closes with no reply")
        self.bank.carry_out(request)

    def deposit_first(self, request: str) -> str | None:
        self.t.say(f"the customer makes a deposit just before `{request}` arrives")
        self.bank.carry_out(f"DEPOSIT {request.split()[1]} 5000")
        return self.bank.carry_out(request)

    # Judging

    def activity(self) -> object:
        return sum(map(len, self._charges().values()))

    def audit(self) -> None:
        self.t.require(not self.bank.last_refusal, self.bank.last_refusal)
        if self.bank.requests > _MOST_REQUESTS:
            raise Broken(
                f"the program floods the bank with over {_MOST_REQUESTS:,} requests. Is there an endless loop?"
            )
        for customer, amounts in self._charges().items():
            orders = self.orders.get(customer, [])
            for place, amount in enumerate(amounts):
                if place >= len(orders) or amount != orders[place].amount:
                    raise Broken(_wrong_charge(customer, amount, orders[:place], orders[place:]))
        self._receipted()
        bad_records = self._bad_records()
        for record in self.topics.read["rejected"]:
            self.t.require(_content(record) in bad_records, f"rejected has a record that is not bad: {shown(record)}")

    def audit_after_a_kill(self) -> None:
        """Nothing is running, so what is committed and not done will never be done."""
        for partition, committed in self.committed.items():
            if what := self._first_undone(self._log[partition][:committed]):
                raise Broken(f"offset {committed} of partition {partition} was committed too early: {what}")
        if early := self._receipted() - self._charged():
            raise Broken(f"{min(early)} has a receipt, but is not charged")

    def missing(self) -> str | None:
        return self._first_undone([entry for entries in self._log for entry in entries])

    def _first_undone(self, entries: list[Order | Fields]) -> str | None:
        charged, receipted = self._charged(), self._receipted()
        rejected = [_content(record) for record in self.topics.read["rejected"]]
        for entry in entries:
            if not isinstance(entry, Order):
                if _content(entry) not in rejected:
                    return f"the bad record with {shown(entry)} is not in rejected"
            elif entry not in charged:
                return f"{entry} is not charged"
            elif entry not in receipted:
                return f"{entry} is charged, and has no receipt"
        return None

    def _charges(self) -> dict[str, list[int]]:
        with self.bank.lock:
            return {customer: list(amounts) for customer, amounts in self.bank.charges.items()}

    def _charged(self) -> set[Order]:
        """`audit` sees to it that a customer's charges are those of their first orders."""
        charges = self._charges()
        return {order for name, orders in self.orders.items() for order in orders[: len(charges.get(name, ()))]}

    def _receipted(self) -> set[Order]:
        """The orders that have a receipt. A receipt that is wrong fails the check."""
        receipted = set()
        for record in self.topics.read["receipts"]:
            receipt = Order(*(json_in(record).get(field) for field in Order._fields))
            is_right = receipt in self.orders.get(record.get("key"), [])
            self.t.require(is_right, f"the receipt with {shown(record)} matches no order of that key's customer")
            receipted.add(receipt)
        return receipted

    def _bad_records(self) -> list[tuple[object, ...]]:
        return [_content(entry) for entries in self._log for entry in entries if not isinstance(entry, Order)]


def _content(record: Fields) -> tuple[object, ...]:
    return record.get("key"), record.get("value"), record.get("value_b64")


def _wrong_charge(customer: str, amount: int, charged: list[Order], waiting: list[Order]) -> str:
    if twice := [order for order in charged if order.amount == amount]:
        return f"{twice[-1]} is charged twice"
    if early := [order for order in waiting if order.amount == amount]:
        return f"{early[0]} is charged, and {waiting[0]}, which comes before it, is not"
    return f"{customer} is charged {amount}, which is the amount of no order of theirs"
