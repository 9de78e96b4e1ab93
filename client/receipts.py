"""What `send` and `send_batch` return. A receipt only points at its batch, so that making one costs next to nothing."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, overload

from client.errors import MiniKafkaError
from client.lane import Batch, Lane
from client.outbox import Outbox


class RecordMetadata(NamedTuple):
    topic: str
    partition: int
    offset: int


class Receipt(tuple[Outbox, Lane, Batch, int]):
    """One record's outcome, once there is one."""

    __slots__ = ()

    def done(self) -> bool:
        return self[2].done

    def result(self, timeout: float | None = None) -> RecordMetadata:
        """Send the record now if it is still waiting, and return where it was stored, or raise why it was not."""
        outbox, lane, batch, row = self
        if not outbox.wait_for(lane, batch, math.inf if timeout is None else time.monotonic() + timeout):
            raise MiniKafkaError(
                "TIMEOUT", f"the record was not confirmed within {timeout:g} s; it is still being sent"
            )
        if batch.error is not None:
            batch.reported = True
            raise MiniKafkaError(batch.error.code, batch.error.message, **batch.error.fields)
        assert batch.offset is not None
        return RecordMetadata(lane.topic, lane.partition, batch.offset + row)

    def __repr__(self) -> str:
        return (
            f"<Receipt for partition {self[1].partition} of {self[1].topic!r}, {'done' if self.done() else 'waiting'}>"
        )


class Span(NamedTuple):
    """The records at `places` in a `send_batch` call went into `batch`, from `first_row` on."""

    places: Sequence[int]
    lane: Lane
    batch: Batch
    first_row: int


class Receipts(Sequence[Receipt]):
    """A receipt for each record of a `send_batch` call, in the order given. They are made only if asked for."""

    def __init__(self, outbox: Outbox, spans: list[Span]) -> None:
        self._outbox = outbox
        self._spans = spans

    @cached_property
    def _receipts(self) -> list[Receipt]:
        by_place = {
            place: Receipt((self._outbox, span.lane, span.batch, row))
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
            Receipt((self._outbox, span.lane, span.batch, 0)).result(remaining)

    def result(self, timeout: float | None = None) -> list[RecordMetadata]:
        self.wait(timeout)
        return [receipt.result() for receipt in self._receipts]
