# ruff: noqa: F821
"""Wrong solutions, as changes to reference.py. This file is never imported.

Each `loses` the checks that it names on every run. One whose mistake is a race may lose others too.
"""


class puts_a_boundary_in_the_earlier_window:
    """Its windows hold their end, and not their start."""

    loses = ["sales_are_counted_by_shop_and_window"]

    class Windows:
        def handle(self, sale):
            state = self.states[sale.partition]
            window_start = (sale.timestamp - 1) // WINDOW_MS * WINDOW_MS
            if sale.offset > state.last_counted and is_late(window_start, state.stream_time):
                self.set_aside(sale)
            elif sale.offset > state.last_counted:
                self.advance(state, sale)
                self.count(sale, f"{sale.key_text}@{window_start}", state)


class ignores_tombstones:
    loses = ["the_prices_are_rebuilt_from_a_compacted_topic", "a_new_price_holds_for_the_next_sale"]

    class Windows:
        def update_prices(self):
            for record in read_to_end(self.price_reader):
                if record.value is not None:
                    self.prices[record.key_text] = int(record.value)


class reads_the_prices_once:
    loses = ["a_new_price_holds_for_the_next_sale"]

    class Windows:
        def update_prices(self):
            if not self.prices:
                latest = {record.key_text: record.value for record in read_to_end(self.price_reader)}
                self.prices = {product: int(price or 0) for product, price in latest.items()}


class stops_at_an_empty_poll:
    """Takes a moment's silence for the end of the topic."""

    loses = ["a_new_price_holds_for_the_next_sale"]

    def read_to_end(consumer):
        while records := consumer.poll(timeout=0.5):
            yield from records


class polls_the_prices_once_a_round:
    """One poll returns at most 500 records."""

    loses = ["the_prices_are_rebuilt_from_a_compacted_topic"]

    class Windows:
        def update_prices(self):
            for record in [] if self.price_reader.at_end() else self.price_reader.poll(timeout=None):
                self.prices[record.key_text] = int(record.value or 0)


class closes_a_millisecond_late:
    loses = ["a_sale_is_late_once_its_window_has_closed"]

    def is_late(window_start, stream_time):
        return stream_time > window_start + WINDOW_MS + GRACE_MS


class has_no_grace:
    loses = ["a_sale_is_late_once_its_window_has_closed"]

    GRACE_MS = 0


class lets_time_run_back:
    """Takes the last timestamp for the stream time, and not the greatest."""

    loses = ["a_sale_is_late_once_its_window_has_closed"]

    class Windows:
        def advance(self, state, sale):
            state.stream_time = sale.timestamp
            state.last_counted = sale.offset


class has_one_clock:
    loses = ["each_partition_keeps_its_own_time"]

    class Windows:
        def advance(self, state, sale):
            for each in self.states.values():
                each.stream_time = max(each.stream_time, sale.timestamp)
            state.last_counted = sale.offset


class starts_from_nothing:
    loses = ["a_new_copy_goes_on_from_the_totals", "a_partition_moves_and_comes_back"]

    class Windows:
        def restore(self, partition):
            return State()


class counts_everything_again:
    """Rebuilds its state from the sales, and so at today's prices."""

    loses = ["a_new_copy_goes_on_from_the_totals"]

    class Windows:
        def restore(self, partition):
            self.sales.seek("sales", partition, 0)
            return State()


class forgets_the_stream_time:
    loses = ["a_new_copy_goes_on_from_the_totals"]

    class Windows:
        def on_assign(self, partitions):
            for _, partition in partitions:
                self.states[partition] = self.restore(partition)
                self.states[partition].stream_time = 0


class trusts_the_committed_offset:
    """Restores the totals, and then adds to them whatever is delivered."""

    loses = ["sales_that_come_again_count_once"]

    class Windows:
        def on_assign(self, partitions):
            for _, partition in partitions:
                self.states[partition] = self.restore(partition)
                self.states[partition].last_counted = -1


class keeps_a_stale_state:
    """Restores a partition only the first time that it gets it."""

    loses = ["a_partition_moves_and_comes_back"]

    class Windows:
        def on_assign(self, partitions):
            for _, partition in partitions:
                if partition not in self.states:
                    self.states[partition] = self.restore(partition)


class commits_without_a_flush:
    loses = ["a_kill_before_a_total_is_stored_loses_nothing"]

    class Windows:
        def set_aside(self, sale):
            with MiniKafkaProducer(self.broker) as producer:
                producer.send("late-sales", sale.value, key=sale.key, timestamp=sale.timestamp)

        def work(self):
            if sales := self.sales.poll():
                self.update_prices()
                for sale in sales:
                    self.handle(sale)
                self.commit()


class lets_totals_overtake_late_sales:
    """Sends the late sales at the end of a round. They are stored before the commit, but not before the totals."""

    loses = ["a_kill_before_a_late_sale_is_stored_loses_nothing"]

    class Windows:
        def set_aside(self, sale):
            self.late.append(sale)

        def work(self):
            self.late = []
            if sales := self.sales.poll():
                self.update_prices()
                for sale in sales:
                    self.handle(sale)
                self.producer.flush()
                for sale in self.late:
                    self.producer.send("late-sales", sale.value, key=sale.key, timestamp=sale.timestamp)
                self.producer.flush()
                self.commit()
