# ruff: noqa: F821
"""Wrong solutions, as changes to reference.py or alternative.py. This file is never imported.

Each `loses` the checks that it names on every run. One whose mistake is a race may lose others too.
"""


class commits_first:
    """At most once."""

    loses = ["a_kill_before_a_charge_loses_nothing", "a_kill_before_a_receipt_is_stored_loses_nothing"]

    def work(consumer, bank, producer):
        records = consumer.poll()
        commit(consumer)
        for record in records:
            handle(record, bank, producer)
        producer.flush()


class commits_without_a_flush:
    """Takes the return of `send` to mean that the receipt is stored."""

    loses = ["a_kill_before_a_receipt_is_stored_loses_nothing"]

    def work(consumer, bank, producer):
        for record in consumer.poll():
            handle(record, bank, producer)
        commit(consumer)


class leaves_auto_commit_on:
    """A stock client's default commits a record that has been polled, whether or not its work is done."""

    of_the_alternative = True
    loses = ["a_kill_before_a_receipt_is_stored_loses_nothing"]

    SETTINGS = {"group.id": "billing", "auto.offset.reset": "earliest", "heartbeat.interval.ms": 500}


class never_commits:
    loses = ["every_order_is_charged_and_gets_a_receipt"]

    def commit(consumer):
        pass


class remembers_in_memory:
    """Keeps the charged orders in a set, which dies with the program."""

    loses = [
        "a_kill_after_a_charge_doubles_nothing",
        "a_kill_before_a_receipt_is_stored_loses_nothing",
        "a_copy_that_was_given_up_does_no_harm",
        "the_books_balance_after_everything_at_once",
    ]

    def is_charged(order, account, seen=set()):  # noqa: B006
        was_seen = order["order"] in seen
        seen.add(order["order"])
        return was_seen and order["order"] <= int(account["memo"] or 0)


class knows_only_the_last_order:
    """Compares the memo with ==, though a repeat may be of an older order."""

    loses = ["a_repeated_order_is_charged_once", "a_kill_after_a_charge_doubles_nothing"]

    def is_charged(order, account):
        return str(order["order"]) == account["memo"]


class compares_ids_as_text:
    """The memo is text, in which 1002 comes before 998."""

    loses = ["a_repeated_order_is_charged_once"]

    def is_charged(order, account):
        return str(order["order"]) <= (account["memo"] or "")


class sends_no_receipt_for_a_repeat:
    """Skips all of an order that is charged already, and so its receipt too."""

    loses = ["a_kill_after_a_charge_doubles_nothing", "a_kill_before_a_receipt_is_stored_loses_nothing"]

    def handle(record, bank, producer):
        order = parse_order(record.value)
        if order is None:
            producer.send("rejected", record.value, key=record.key)
        elif not is_charged(order, ask_bank(bank, f"READ {order['customer']}")[1]):
            charge_once(bank, order)
            producer.send("receipts", json.dumps(order), key=order["customer"])


class sends_the_receipt_first:
    loses = ["a_kill_before_a_charge_loses_nothing"]

    def handle(record, bank, producer):
        order = parse_order(record.value)
        producer.send("rejected" if order is None else "receipts", record.value, key=record.key).result()
        if order is not None:
            charge_once(bank, order)


class checks_and_then_charges:
    """Without the version, another copy can charge the order between the two steps."""

    loses = ["a_copy_that_was_given_up_does_no_harm"]

    def charge_request(order, account):
        return f"CHARGE {order['customer']} {order['amount']} memo={order['order']}"


class takes_a_conflict_for_a_repeat:
    loses = ["a_deposit_does_not_stop_a_charge", "the_books_balance_after_everything_at_once"]

    def charge_once(bank, order):
        while True:
            with contextlib.suppress(OSError):
                _, account = ask_bank(bank, f"READ {order['customer']}")
                if not is_charged(order, account):
                    ask_bank(bank, charge_request(order, account))
                return


class retries_without_looking:
    """Takes no reply to mean no charge."""

    loses = ["a_charge_with_no_reply_is_made_once", "the_books_balance_after_everything_at_once"]

    def charge_once(bank, order):
        while not is_charged(order, account := ask_bank(bank, f"READ {order['customer']}")[1]):
            try:
                ask_bank(bank, charge_request(order, account))
            except OSError:
                with contextlib.suppress(OSError):
                    ask_bank(bank, f"CHARGE {order['customer']} {order['amount']} memo={order['order']}")


class trusts_any_json:
    loses = ["a_bad_record_is_set_aside"]

    def parse_order(value):
        try:
            return json.loads(value or b"")
        except ValueError:
            return None


class dies_of_a_refused_commit:
    loses = ["a_copy_that_was_given_up_does_no_harm"]

    def commit(consumer):
        consumer.commit()


class gives_every_copy_one_name:
    """The second copy takes the first one's place in the group."""

    loses = ["two_copies_share_the_orders", "a_copy_that_was_given_up_does_no_harm"]

    def run(broker, bank):
        with MiniKafkaProducer(broker) as producer:
            consumer = MiniKafkaConsumer(broker, group="billing", member="pipeline")
            consumer.subscribe(["orders"])
            while True:
                work(consumer, bank, producer)
