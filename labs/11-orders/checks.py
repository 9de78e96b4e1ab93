"""The checks of the orders lab. Run them with: python3 scripts/lab.py check

Each starts a new broker and a new bank, and runs pipeline.py against them. The judge is in labs/common/shop.py. All the
while, it fails a check at the first charge that is doubled or out of order, and at the first receipt that is wrong.
"""

import json

from common.shop import Shop
from labkit import check


@check(10, seeds=1)
def every_order_is_charged_and_gets_a_receipt(t):
    """Each order is charged and gets a receipt, whether it was written before the program started or after."""
    with Shop(t) as shop:
        shop.write(shop.new_orders(18))
        shop.start()
        shop.wait_until_done()
        shop.write(shop.new_orders(7))
        shop.wait_until_done()


@check(10, seeds=1)
def a_repeated_order_is_charged_once(t):
    """An order that the shop writes again is not charged again. Another order of the same amount is charged."""
    with Shop(t, partitions=2, first_id=t.random.randint(991, 995)) as shop:
        first, second = shop.new_orders(4), shop.new_orders(12)
        shop.write([*first, *first, *second, *t.random.sample(first, 2)])
        shop.start()
        shop.wait_until_done()
        twin = shop.new_order(second[-1].customer, second[-1].amount)
        t.say(f"{twin} has the same amount as order {second[-1].order}")
        shop.write([twin, *t.random.sample(second, 4), *shop.new_orders(4)])
        shop.wait_until_done()


@check(5, seeds=1)
def a_bad_record_is_set_aside(t):
    """A record that is no order is copied to the topic rejected, and holds up no order behind it."""
    with Shop(t, partitions=1) as shop:
        customer = shop.customers[0]
        order = {"order": t.random.randrange(100_000, 200_000), "customer": customer}
        values = ["two coffees", None, "[1, 2]", json.dumps(order)]
        values += [json.dumps(order | {"amount": amount}) for amount in ("450", 0, -t.random.randint(1, 999))]
        bad_records = [{"key": customer, "value": value} for value in values] + [{"key": customer, "value_b64": "gP8="}]
        t.random.shuffle(bad_records)
        shop.write([entry for bad in bad_records for entry in (bad, shop.new_order(customer))])
        shop.start()
        shop.wait_until_done()


def kill_at_a_charge(shop, copy, stall, what_happens):
    """Kill the copy while it waits for the bank, and return the one that takes its place."""
    shop.wait_for(stall, what_happens)
    shop.kill(copy)
    stall.drop()
    shop.audit_after_a_kill()
    return shop.start()


@check(10, seeds=1)
def a_kill_before_a_charge_loses_nothing(t):
    """If the program is killed before a charge is made, the next copy makes it."""
    with Shop(t) as shop:
        stall = shop.stall_charge(1, charged=False)
        shop.write(shop.new_orders(12))
        kill_at_a_charge(shop, shop.start(), stall, "the request never arrives")
        shop.wait_until_done()


@check(10, seeds=1)
def a_kill_after_a_charge_doubles_nothing(t):
    """If the program is killed after a charge is made, the next copy does not make it again, and sends its receipt."""
    with Shop(t, partitions=1) as shop:
        stall = shop.stall_charge(t.random.randint(5, 9), charged=True)
        shop.write(shop.new_orders(12))
        kill_at_a_charge(shop, shop.start(), stall, "the bank makes the charge, but does not reply")
        shop.wait_until_done()


@check(10, seeds=1)
def a_kill_before_a_receipt_is_stored_loses_nothing(t):
    """An order's offset is committed only after the broker has stored its receipt."""
    with Shop(t, partitions=1) as shop:
        shop.write(shop.new_orders(4))
        copy = shop.start()
        shop.wait_until_done()
        hold = shop.proxy.hold("receipts")
        t.say("the network holds up all that is sent to receipts")
        shop.write(shop.new_orders(1))
        shop.tempt(hold, before_a_kill=True)
        shop.kill(copy, hold)
        shop.audit_after_a_kill()
        shop.start()
        shop.wait_until_done()


@check(10, seeds=1)
def a_charge_with_no_reply_is_made_once(t):
    """When the bank closes the connection without a reply, the charge may have been made or not."""
    with Shop(t) as shop:
        first = t.random.randint(1, 4)
        shop.fail_charge(first, shop.lose_reply)
        shop.fail_charge(first + 3, shop.lose_request)
        shop.fail_charge(first + 4, shop.lose_reply)
        shop.write(shop.new_orders(12))
        shop.start()
        shop.wait_until_done()


@check(5, seeds=1)
def a_deposit_does_not_stop_a_charge(t):
    """A customer may make a deposit at any moment, and the order is charged all the same."""
    with Shop(t) as shop:
        first = t.random.randint(1, 8)
        shop.fail_charge(first, shop.deposit_first)
        shop.fail_charge(first + 1, shop.deposit_first)
        shop.write(shop.new_orders(12))
        shop.start()
        shop.wait_until_done()


@check(10, seeds=1)
def two_copies_share_the_orders(t):
    """A second copy that starts in the middle of the work gets some partitions, and gives them back when it dies."""
    with Shop(t, partitions=4) as shop:
        stall = shop.stall_charge(t.random.randint(2, 10), charged=False)
        shop.write(shop.new_orders(16))
        shop.start()
        shop.wait_for(stall, "the bank takes its time")
        second = shop.start()
        stall.release()
        t.say("the bank replies")
        shop.wait_until_shared()
        shop.write(shop.new_orders(16))
        shop.wait_until_done()
        shop.kill(second)
        shop.write(shop.new_orders(8))
        shop.wait_until_done()


@check(10, seeds=1)
def a_copy_that_was_given_up_does_no_harm(t):
    """A copy that the group has dropped charges nothing twice when it wakes, and then joins again and works on."""
    with Shop(t, partitions=1) as shop:
        stall = shop.stall_charge(t.random.randint(2, 6), charged=False)
        shop.write(shop.new_orders(8))
        first = shop.start()
        shop.wait_for(stall, "the request is held up on its way")
        second = shop.start()
        shop.evict(first.members)
        t.say("copy 1 has been silent for too long, so the group drops it")
        shop.wait_until_done()
        t.say("the request of copy 1 arrives at last")
        stall.release()
        shop.wait(lambda: stall.is_over, "the bank has not dealt with it")
        shop.kill(second)
        shop.write(shop.new_orders(4))
        shop.wait_until_done()


@check(10, seeds=1)
def the_books_balance_after_everything_at_once(t):
    """Under repeats, lost replies, deposits, a kill and lost commits together, each order is charged exactly once."""
    with Shop(t) as shop:
        orders = shop.new_orders(12)
        shop.write(orders)
        copy = shop.start()
        shop.wait_until_done()
        early_commits = shop.committed
        *places, last = sorted(t.random.sample(range(1, 40), 10))
        faults = [shop.lose_request, shop.lose_reply, shop.deposit_first] * 3
        for place, fault in zip(places, t.random.sample(faults, len(faults))):
            shop.fail_charge(place, fault)
        stall = shop.stall_charge(last, charged=True)
        for _ in range(4):
            new = shop.new_orders(12)
            orders += new
            shop.write(new + t.random.sample(orders, 4))
        shop.wait_for(stall, "the bank makes the charge, but does not reply")
        shop.kill(copy)
        stall.drop()
        shop.audit_after_a_kill()
        shop.lose_commits_since(early_commits)
        shop.start()
        shop.wait_until_done()
