"""The checks of the windows lab. Run them with: python3 scripts/lab.py check

Each starts a new broker, and runs windows.py against it. The judge is in labs/common/tills.py. Whenever all the sales
are committed, it compares the latest record of each key in totals, and the records in late-sales, with its own sums.
"""

from common.tills import GRACE, PARTITIONS, SECOND, WINDOW, Tills
from labkit import check


@check(15, seeds=1)
def sales_are_counted_by_shop_and_window(t):
    """A sale counts for its shop, in the window that holds its timestamp. A window holds its start, and not its end."""
    with Tills(t) as tills:
        tills.sell([10 * SECOND, WINDOW - 1, WINDOW, WINDOW + 1], shop=0)
        tills.sell(tills.next_times(25))
        tills.start()
        tills.wait_until_done()
        tills.sell(tills.next_times(10))
        tills.wait_until_done()


@check(15, seeds=1)
def the_prices_are_rebuilt_from_a_compacted_topic(t):
    """A product has the price of its latest record, and none after a tombstone, however long the topic is."""
    with Tills(t) as tills:
        unsold = [f"item-{number}" for number in range(1400)]
        deleted, restored, *others = tills.products
        tills.set_prices({restored: None})
        tills.set_prices({name: t.random.randint(1, 999) for name in unsold})
        tills.set_prices({name: t.random.choice([None, 7]) for name in t.random.sample(unsold, 700)})
        tills.set_prices({deleted: None} | {name: t.random.randint(500, 999) for name in [restored, *others[1:]]})
        tills.wait_for_compaction()
        tills.sell(tills.next_times(15))
        tills.start()
        tills.wait_until_done()


@check(10, seeds=1)
def a_new_price_holds_for_the_next_sale(t):
    """A sale is counted at a price that was stored before it, even if that price is slower to arrive."""
    with Tills(t) as tills:
        tills.sell(tills.next_times(6))
        tills.start()
        tills.wait_until_done()
        hold = tills.proxy.hold("prices")
        t.say("the network holds up all that concerns prices")
        tills.reprice()
        tills.set_prices({t.random.choice(tills.products): None})
        tills.sell(tills.next_times(10))
        tills.tempt(hold)
        hold.release()
        t.say("the network lets it through")
        tills.wait_until_done()


@check(15, seeds=1)
def a_sale_is_late_once_its_window_has_closed(t):
    """A window closes when its partition's stream time reaches its end plus the grace period, and never opens again."""
    with Tills(t) as tills:
        inside = sorted(t.random.sample(range(1, WINDOW - 1), 3))
        tills.sell([inside[2], inside[0], WINDOW + GRACE - 1, 0, inside[1]], shop=0)
        tills.sell([WINDOW + GRACE], shop=1)
        tills.sell([WINDOW - 1, WINDOW, inside[0], inside[1]], shop=0)
        tills.sell([10 * WINDOW, 5 * WINDOW, 5 * WINDOW + 1, 9 * WINDOW], shop=1)
        tills.sell(tills.next_times(24, stragglers=True))
        tills.start()
        tills.wait_until_done()


@check(5, seeds=1)
def each_partition_keeps_its_own_time(t):
    """A partition that is hours ahead makes no sale in another partition late."""
    with Tills(t) as tills:
        tills.sell([t.random.randint(200, 400) * WINDOW])
        tills.start()
        tills.wait_until_done()
        for partition in range(PARTITIONS):
            tills.sell(tills.next_times(9, partition, stragglers=True), partition)
        tills.wait_until_done()


@check(10, seeds=1)
def a_new_copy_goes_on_from_the_totals(t):
    """After a kill, the next copy has the same totals and the same stream time. Old sales keep their old prices."""
    with Tills(t) as tills:
        tills.sell(tills.next_times(20, stragglers=True))
        tills.sell([10 * WINDOW, 10 * WINDOW + 5 * SECOND, 10 * WINDOW - SECOND], shop=0)
        copy = tills.start()
        tills.wait_until_done()
        tills.kill(copy)
        tills.reprice()
        tills.sell([8 * WINDOW + SECOND, 10 * WINDOW - 2 * SECOND, 10 * WINDOW + 9 * SECOND], shop=0)
        tills.sell([10 * WINDOW + GRACE, 11 * WINDOW + GRACE], shop=1)
        tills.sell([10 * WINDOW + 7 * SECOND], shop=0)
        copy = tills.start()
        tills.wait_until_done()
        tills.sell([12 * WINDOW + GRACE, 12 * WINDOW], shop=1)  # the last sale is not the one with the greatest time
        tills.wait_until_done()
        tills.kill(copy)
        tills.sell([12 * WINDOW - 1, 12 * WINDOW + 1], shop=1)
        tills.start()
        tills.wait_until_done()


@check(10, seeds=1)
def sales_that_come_again_count_once(t):
    """If commits are lost, the sales that are delivered again are not counted again, and do not become late."""
    with Tills(t) as tills:
        tills.sell(tills.next_times(5))
        copy = tills.start()
        tills.wait_until_done()
        early_commits = tills.committed
        tills.sell(tills.next_times(12, stragglers=True))
        tills.sell([10 * WINDOW, 10 * WINDOW + SECOND])
        tills.wait_until_done()
        tills.kill(copy)
        tills.lose_commits_since(early_commits)
        tills.sell(tills.next_times(6, stragglers=True))
        tills.start()
        tills.wait_until_done()


def kill_while_holding(t, topic):
    with Tills(t) as tills:
        tills.sell(tills.next_times(9, stragglers=True))
        copy = tills.start()
        tills.wait_until_done()
        hold = tills.proxy.hold(topic)
        t.say(f"the network holds up all that is sent to {topic}")
        tills.sell(tills.next_times(5, stragglers=True))
        tills.tempt(hold, before_a_kill=True)
        tills.kill(copy, hold)
        tills.start()
        tills.wait_until_done()


@check(5, seeds=1)
def a_kill_before_a_total_is_stored_loses_nothing(t):
    """If the program is killed before the broker has stored a total, the next copy counts those sales."""
    kill_while_holding(t, "totals")


@check(5, seeds=1)
def a_kill_before_a_late_sale_is_stored_loses_nothing(t):
    """If the program is killed before the broker has stored a late sale, the next copy sets that sale aside."""
    kill_while_holding(t, "late-sales")


@check(10, seeds=1)
def a_partition_moves_and_comes_back(t):
    """The totals of a partition follow it to a second copy, and back to the first when the second dies."""
    with Tills(t) as tills:

        def sell_everywhere(second):
            """Each round adds to the windows of the round before."""
            for partition in range(PARTITIONS):
                for shop in (0, 1):
                    tills.sell([second * SECOND + t.random.randrange(SECOND) for _ in range(2)], partition, shop)

        sell_everywhere(0)
        tills.start()
        tills.wait_until_done()
        hold = tills.proxy.hold("totals", once=True)
        sell_everywhere(10)
        tills.wait(lambda: hold.has_caught, "the program has written no new total")
        t.say("the network holds up its totals")
        second = tills.start()
        hold.release()
        t.say("the network lets them through")
        tills.wait_until_shared()
        sell_everywhere(20)
        tills.wait_until_done()
        tills.kill(second)
        sell_everywhere(30)
        tills.wait_until_done()
