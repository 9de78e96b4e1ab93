"""What `send` and `send_batch` return. A receipt only points at its batch, so that making one costs next to nothing."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, overload

from client.errors import MiniKafkaError
from client.lane import Batch, Lane
from client.outbox import Outbox, deadline_after, not_confirmed


class RecordMetadata(NamedTuple):
    topic: str
    partition: int
    offset: int


class Receipt:
    """One record's outcome, once there is one."""

    __slots__ = ("_batch", "_lane", "_outbox", "_row")

    def __init__(self, outbox: Outbox, lane: Lane, batch: Batch, row: int) -> None:
        self._outbox = outbox
        self._lane = lane
        self._batch = batch
        self._row = row

    def done(self) -> bool:
        return self._batch.done

    def result(self, timeout: float | None = None) -> RecordMetadata:
        """Send the record now if it is still waiting, and return where it was stored, or raise why it was not."""
        lane, batch = self._lane, self._batch
        if not batch.done and not self._outbox.wait_for(lane, batch, deadline_after(timeout)):
            raise not_confirmed("the record is still being sent, and was", timeout)
        if batch.error is not None:
            batch.reported = True
            raise MiniKafkaError(batch.error.code, batch.error.message, **batch.error.fields)
        assert batch.offset is not None
        return RecordMetadata(lane.topic, lane.partition, batch.offset + self._row)

    def __repr__(self) -> str:
        state = "done" if self.done() else "waiting"
        return f"<Receipt for partition {self._lane.partition} of {self._lane.topic!r}, {state}>"


class Span(NamedTuple):
    """The records at `places` in a `send_batch` call went into `batch`, from `first_row` on."""

    places: Sequence[int]
    outbox: Outbox
    lane: Lane
    batch: Batch
    first_row: int


class Receipts(Sequence[Receipt]):
    """A receipt for each record of a `send_batch` call, in the order given. They are made only if asked for."""

    def __init__(self, spans: list[Span]) -> None:
        self._spans = spans

    @cached_property
    def _receipts(self) -> list[Receipt]:
        by_place = {
            place: Receipt(span.outbox, span.lane, span.batch, row)
            for span in self._spans
            for row, place in enumerate(span.places, span.first_row)
        }
        return [by_place[place] for place in range(len(by_place))]

    def __len__(self) -> int:
        return sum(len(span.places) for span in self._spans)

    @overload
    def __getitem__(self, index: int) -> Receipt: ...
    @overload
    def __getitem__(self, index: slice) -> list[Receipt]: ...
    def __getitem__(self, index: int | slice) -> Receipt | list[Receipt]:
        return self._receipts[index]

    def done(self) -> bool:
        return all(span.batch.done for span in self._spans)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for all the records, and raise the first failure."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for span in self._spans:
            span.batch.urgent = True
        for span in self._spans:
            remaining = None if deadline is None else max(0.0, deadline - time.monotonic())
            Receipt(span.outbox, span.lane, span.batch, 0).result(remaining)

    def result(self, timeout: float | None = None) -> list[RecordMetadata]:
        self.wait(timeout)
        return [receipt.result() for receipt in self._receipts]
