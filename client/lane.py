"""One partition's batches on their way out, and the rules that keep them in order and write each just once.

A batch gets its sequence number when it is first sent, and keeps it through every retry. The log takes only the next
sequence, so nothing overtakes; it recognises its last five batches, so nothing is doubled as long as at most five are
unconfirmed. There is no socket, thread or lock here: the caller holds the outbox's lock.
"""

import secrets
from collections import deque
from collections.abc import Callable
from itertools import islice

from client.cluster import NOT_HEARD_YET, may_have_happened
from client.errors import MiniKafkaError
from storage.record import NO_TIMESTAMP, Headers, Records

WINDOW = 5

# Any other refusal says only that the last try wrote nothing.
_TRUE_OF_EVERY_TRY = ("TOO_LARGE", "BAD_REQUEST", "OUTCOME_UNKNOWN", "TIMEOUT", "CLOSED", *NOT_HEARD_YET)


class Batch:
    """Records for one partition, and the one outcome that they share."""

    def __init__(self, opened_at: float, room: int) -> None:
        # key, value, key, value... One `+=` adds a record, so Ctrl-C cannot leave a key without its value.
        self.items: list[bytes | None] = []
        self.headers: dict[int, Headers] = {}  # by row, since few records have any
        self.timestamps: dict[int, int] = {}
        self.opened_at = opened_at
        self.room = room  # bytes left; -1 once sealed
        self.count = 0  # set when sealed, like `size`
        self.size = 0
        self.urgent = False  # someone is waiting for it, so it does not linger
        self.sequence: int | None = None
        self.unsure = False  # some try went unanswered, so it may be in the log
        self.offset: int | None = None
        self.error: MiniKafkaError | None = None
        self.done = False
        self.reported = False  # its error has been raised to the user

    def records(self) -> Records:
        rows = range(self.count)
        return Records(
            self.items[0::2],
            self.items[1::2],
            [self.headers.get(row, ()) for row in rows] if self.headers else None,
            [self.timestamps.get(row, NO_TIMESTAMP) for row in rows] if self.timestamps else None,
        )


NO_BATCH = Batch(0.0, -1)  # stands in for the open batch when there is none: it never has room


class Lane:
    def __init__(self, topic: str, partition: int, topic_id: object, on_done: Callable[[Batch], None]) -> None:
        self.topic = topic
        self.partition = partition
        self.topic_id = topic_id
        self.leader = -1  # the node whose link carries this lane
        self.batches: deque[Batch] = deque()  # oldest first, up to and including the open one
        self.open = NO_BATCH
        self.trouble: MiniKafkaError | None = None  # why nothing is sent until `resume`
        self.in_flight = 0
        self._sent = 0  # how many of `batches` have been sent since the last `resume`
        self._new_log = False  # the topic was deleted and created again since the last acknowledgement
        self._on_done = on_done
        self._renumber()

    def _renumber(self) -> None:
        """Go on as a new producer, from sequence 0. An id is only a random number, so no broker need be asked."""
        self.producer = secrets.randbits(53)
        self._next_sequence = 0
        for batch in self.batches:
            batch.sequence = None

    def next_to_send(self) -> Batch | None:
        if self.trouble is not None or self._sent >= min(WINDOW, len(self.batches)):
            return None
        return self.batches[self._sent]

    def mark_sent(self, batch: Batch) -> None:
        if batch.sequence is None:
            batch.sequence = self._next_sequence
            self._next_sequence += batch.count
        self._sent += 1
        self.in_flight += 1

    def acknowledged(self, batch: Batch, offset: int) -> None:
        self.in_flight -= 1
        self._new_log = False
        batch.offset = offset
        while self.batches and self.batches[0].offset is not None and self._sent > self.in_flight:
            self._finish(None)  # not one that is in flight again, since its answer is still to be read

    def refused(self, batch: Batch, error: MiniKafkaError) -> None:
        batch.unsure = batch.unsure or may_have_happened(error)
        self.trouble = self.trouble or error  # those behind the first are refused merely for being out of order
        self.in_flight -= 1

    def link_broke(self, error: MiniKafkaError) -> None:
        for batch in islice(self.batches, self._sent - self.in_flight, self._sent):
            batch.unsure = True
        self.in_flight = 0
        self.trouble = self.trouble or error

    def resume(self, topic_id: object, acks: str) -> None:
        """Deal with `trouble`, now that nothing is in flight, and start again from the oldest batch."""
        trouble, self.trouble, self._sent = self.trouble, None, 0
        if topic_id != self.topic_id:
            self.topic_id, self._new_log = topic_id, True
        if trouble is None or not self.batches or trouble.retriable or trouble.code in NOT_HEARD_YET:
            return
        if trouble.code != "OUT_OF_ORDER_SEQUENCE":
            self.fail_oldest(trouble)
        elif self.batches[0].unsure and acks == "all" and not self._new_log:
            message = "the broker has forgotten this producer, so it cannot tell whether it has these records already"
            self.fail_oldest(MiniKafkaError("OUTCOME_UNKNOWN", message))
        else:  # forgotten while idle, or the topic is new, or with acks=1 a new leader lacks the tail: not written
            self._renumber()

    def fail_oldest(self, error: MiniKafkaError) -> None:
        """Give up on a batch. That leaves a gap in the sequence, so the batches behind it need new numbers."""
        if self.batches[0].unsure and error.code not in _TRUE_OF_EVERY_TRY:
            error = MiniKafkaError("OUTCOME_UNKNOWN", f"one try went unanswered, and the next met {error}")
        self._finish(error)
        doubtful = [place for place, batch in enumerate(islice(self.batches, WINDOW), 1) if batch.unsure]
        for _ in range(max(doubtful, default=0)):  # under new numbers these could be written twice
            self._finish(MiniKafkaError("OUTCOME_UNKNOWN", f"not confirmed, after earlier records failed with {error}"))
        while any(batch.offset is not None for batch in islice(self.batches, WINDOW)):
            self._finish(error)
        self._sent = 0
        self._renumber()

    def _finish(self, error: MiniKafkaError | None) -> None:
        batch = self.batches[0]
        if batch is self.open:
            self.open = NO_BATCH
            batch.count = len(batch.items) // 2
        batch.error = error if batch.offset is None else None
        self._on_done(batch)
        self._sent = max(0, self._sent - 1)
        batch.done = True  # in one step with leaving the queue, or Ctrl-C could strand those who wait for it
        del self.batches[0]
        batch.items, batch.headers, batch.timestamps = [], {}, {}  # a handle keeps its batch, but not the records
