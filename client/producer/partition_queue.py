"""One partition's batches on their way out, and the rules that keep them in order and write each just once.

A batch gets its sequence number when it is first sent, and keeps it through every retry. The broker's log takes only
the next sequence number, so no batch overtakes another. The log also recognises its last five batches, so none is
written twice as long as at most five are unconfirmed.
"""

import secrets
from collections import deque
from collections.abc import Callable
from itertools import islice

from client.cluster.metadata import NOT_HEARD_YET
from client.cluster.network_client import may_have_happened
from client.errors import MiniKafkaError
from storage.record import NO_TIMESTAMP, Headers, Records

MAX_IN_FLIGHT = 5

# These errors describe a batch's fate whatever became of earlier tries. Any other says only that one try wrote nothing.
_TRUE_OF_EVERY_TRY = ("TOO_LARGE", "BAD_REQUEST", "OUTCOME_UNKNOWN", "TIMEOUT", "CLOSED", *NOT_HEARD_YET)


class ProducerBatch:
    """Records for one partition, which travel in one request and share one outcome.

    A batch is first open, and takes records. Then it is sealed, and is sent as often as it takes. At last it is `done`,
    with either an `offset` or an `error`. The accumulator's lock guards it, but anyone may set `urgent`, and read the
    outcome once it is done.
    """

    def __init__(self, queue: "PartitionQueue", opened_at: float, room: int) -> None:
        self.queue = queue
        # key, value, key, value... A flat list costs far less than an object for each record.
        self.items: list[bytes | None] = []
        self.headers: dict[int, Headers] = {}  # by row, since few records have any
        self.timestamps: dict[int, int] = {}  # likewise
        self.opened_at = opened_at
        self.count = 0  # of records
        self.room = room  # bytes left
        self.size = 0  # what it takes of the producer's buffer, once it is sealed
        self.urgent = False  # someone is waiting for it, so it does not linger
        self.sequence: int | None = None
        self.maybe_written = False  # some try went unanswered, so it may be in the log
        self.offset: int | None = None  # of its first record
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


class PartitionQueue:
    """The batches of one partition that are not yet done. They are sent, and become done, strictly oldest first.

    After an error nothing more is sent until every answer is in. Then `resume` starts again from the oldest batch.
    There is no socket, thread or lock here: the caller holds the accumulator's lock.
    """

    def __init__(self, topic: str, partition: int, topic_id: object, on_done: Callable[[ProducerBatch], None]) -> None:
        self.topic = topic
        self.partition = partition
        self.topic_id = topic_id
        self.leader = -1  # the node whose Sender has this queue
        self.batches: deque[ProducerBatch] = deque()  # oldest first, up to and including the open one
        self.open: ProducerBatch | None = None
        self.error: MiniKafkaError | None = None  # why nothing is sent until `resume`
        self.in_flight = 0  # how many batches await an answer
        self._sent = 0  # how many of `batches` have been sent since the last `resume`
        self._new_log = False  # the topic was deleted and created again since the last acknowledgement
        self._on_done = on_done
        self._renumber()

    def _renumber(self) -> None:
        """Go on as a new producer, from sequence 0. An id is only a random number, so no broker need be asked."""
        self.producer_id = secrets.randbits(53)
        self._next_sequence = 0
        for batch in self.batches:
            batch.sequence = None

    def next_to_send(self) -> ProducerBatch | None:
        if self.error is not None or self._sent >= min(MAX_IN_FLIGHT, len(self.batches)):
            return None
        return self.batches[self._sent]

    def mark_sent(self, batch: ProducerBatch) -> None:
        if batch.sequence is None:
            batch.sequence = self._next_sequence
            self._next_sequence += batch.count
        self._sent += 1
        self.in_flight += 1

    def acknowledged(self, batch: ProducerBatch, offset: int) -> None:
        """The broker has stored `batch`. It is done as soon as all the batches before it are."""
        self.in_flight -= 1
        self._new_log = False
        batch.offset = offset
        # A batch that has an offset from an earlier try may be in flight again. It stays until that answer is read.
        while self.batches and self.batches[0].offset is not None and self._sent > self.in_flight:
            self._finish_oldest(None)

    def rejected(self, batch: ProducerBatch, error: MiniKafkaError) -> None:
        """The broker answered with an error. Only the first counts: later batches fail just for being out of order."""
        batch.maybe_written = batch.maybe_written or may_have_happened(error)
        self.error = self.error or error
        self.in_flight -= 1

    def disconnected(self, error: MiniKafkaError) -> None:
        """No answer will come for the batches in flight, so each may or may not have been written."""
        for batch in islice(self.batches, self._sent - self.in_flight, self._sent):
            batch.maybe_written = True
        self.in_flight = 0
        self.error = self.error or error

    def resume(self, topic_id: object, acks: str) -> None:
        """Deal with `error`, now that nothing is in flight, and start again from the oldest batch."""
        error, self.error = self.error, None
        self._sent = 0
        if topic_id != self.topic_id:
            self.topic_id = topic_id
            self._new_log = True
        if error is None or not self.batches or error.retriable or error.code in NOT_HEARD_YET:
            return
        if error.code != "OUT_OF_ORDER_SEQUENCE":
            self.fail_oldest(error)
        elif self.batches[0].maybe_written and acks == "all" and not self._new_log:
            message = "the broker has forgotten this producer, so it cannot tell whether it has these records already"
            self.fail_oldest(MiniKafkaError("OUTCOME_UNKNOWN", message))
        else:
            # The batch is not in the log, so new numbers cannot double it. Either the broker forgot this producer while
            # it was idle, or the topic is new, or with acks=1 a new leader lacks the batches before this one.
            self._renumber()

    def fail_oldest(self, error: MiniKafkaError) -> None:
        """Give up on a batch. That leaves a gap in the sequence, so the batches behind it need new numbers.

        Under a new number, the log would not recognise a batch that it has already. So every batch that is in the log,
        or may be, ends here too, along with those before it.
        """
        if self.batches[0].maybe_written and error.code not in _TRUE_OF_EVERY_TRY:
            error = MiniKafkaError("OUTCOME_UNKNOWN", f"one try went unanswered, and the next met {error}")
        self._finish_oldest(error)
        unknown = MiniKafkaError("OUTCOME_UNKNOWN", f"not confirmed, after earlier records failed with {error}")
        while any(batch.maybe_written for batch in islice(self.batches, MAX_IN_FLIGHT)):
            self._finish_oldest(unknown)
        while any(batch.offset is not None for batch in islice(self.batches, MAX_IN_FLIGHT)):
            self._finish_oldest(error)
        self._sent = 0
        self._renumber()

    def _finish_oldest(self, error: MiniKafkaError | None) -> None:
        """Make the oldest batch done. If it has an offset it has succeeded, whatever `error` is."""
        batch = self.batches[0]
        if batch is self.open:
            self.open = None
        batch.error = error if batch.offset is None else None
        self._on_done(batch)
        self._sent = max(0, self._sent - 1)
        batch.done = True  # in one step with leaving the queue, or Ctrl-C could strand those who wait for it
        del self.batches[0]
        batch.items = []  # a Receipt keeps its batch alive, but should not keep the records
        batch.headers = {}
        batch.timestamps = {}
