"""What `send` and `send_batch` return. A receipt only points at its batch, so that making one costs next to nothing."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, overload

from client.errors import MiniKafkaError
from client.process import deadline_after
from client.producer.partition_queue import ProducerBatch
from client.producer.sender_pool import SenderPool, not_confirmed


class RecordMetadata(NamedTuple):
    """Where a record was stored."""

    topic: str
    partition: int
    offset: int


class Receipt:
    """One record's outcome, once there is one. It never changes after that. Any thread may ask for it."""

    __slots__ = ("_batch", "_row", "_senders")

    def __init__(self, senders: SenderPool, batch: ProducerBatch, row: int) -> None:
        self._senders = senders
        self._batch = batch
        self._row = row

    def done(self) -> bool:
        return self._batch.done

    def result(self, timeout: float | None = None) -> RecordMetadata:
        """Send the record now if it is still waiting, and return where it was stored, or raise why it was not."""
        batch = self._batch
        if not batch.done and not self._senders.wait_for(batch, deadline_after(timeout)):
            raise not_confirmed("the record is still being sent, and was", timeout)
        if batch.error is not None:
            batch.reported = True
            raise MiniKafkaError(batch.error.code, batch.error.message, **batch.error.fields)
        assert batch.offset is not None
        return RecordMetadata(batch.queue.topic, batch.queue.partition, batch.offset + self._row)

    def __repr__(self) -> str:
        state = "done" if self.done() else "waiting"
        return f"<Receipt for partition {self._batch.queue.partition} of {self._batch.queue.topic!r}, {state}>"


# Records of one `send_batch` call that lie side by side in a batch: their indexes in the call, and the first's receipt.
Span = tuple[Sequence[int], Receipt]


class Receipts(Sequence[Receipt]):
    """A receipt for each record of a `send_batch` call, in the order given. Any thread may use it.

    Most callers only `wait`, and that takes one receipt for each batch. The others are made only if asked for.
    """

    def __init__(self, spans: list[Span]) -> None:
        self._spans = spans

    @cached_property
    def _receipts(self) -> list[Receipt]:
        by_index = {
            index: Receipt(first._senders, first._batch, row)
            for indexes, first in self._spans
            for row, index in enumerate(indexes, first._row)
        }
        return [by_index[index] for index in range(len(by_index))]

    def __len__(self) -> int:
        return sum(len(indexes) for indexes, _ in self._spans)

    @overload
    def __getitem__(self, index: int) -> Receipt: ...
    @overload
    def __getitem__(self, index: slice) -> list[Receipt]: ...
    def __getitem__(self, index: int | slice) -> Receipt | list[Receipt]:
        return self._receipts[index]

    def done(self) -> bool:
        return all(first.done() for _, first in self._spans)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for all the records, and raise the first failure."""
        deadline = deadline_after(timeout)
        for _, first in self._spans:
            first._batch.urgent = True  # all of them first, so that none lingers while we wait for another
        for _, first in self._spans:
            first.result(None if timeout is None else max(0.0, deadline - time.monotonic()))

    def result(self, timeout: float | None = None) -> list[RecordMetadata]:
        self.wait(timeout)
        return [receipt.result() for receipt in self._receipts]
