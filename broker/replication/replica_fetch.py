"""ReplicaFetch: a leader's rules for one fetch by a follower, which names every partition that it copies from here."""

from collections.abc import Sequence

from broker.replication.messages import FollowerPosition, LeaderAnswer
from broker.replication.partition import Partition
from storage import CorruptLogError, OffsetOutOfRangeError, StorageError

Answers = dict[int, LeaderAnswer]  # by row of the request. A partition with nothing to tell has none


class ReplicaFetch:
    """Making one takes the follower's positions as its acknowledgements, which is what moves high watermarks.

    Then the caller tries `answer_now`. If that gives nothing, it waits unless `has_news`, and answers with `read`. It
    holds no lock and never waits itself, so a connection's thread and the simulator both drive it.
    """

    def __init__(
        self, follower: int, asked: Sequence[tuple[Partition | None, FollowerPosition]], max_bytes: int, now: float
    ) -> None:
        self._max_bytes = max_bytes
        self._corrections: Answers = {}  # for logs that must be cut back or started over first
        self._readable: list[tuple[int, Partition, FollowerPosition]] = []
        for row, (partition, position) in enumerate(asked):
            if partition is not None and partition.leads_in(position.epoch):
                if (correction := partition.note_fetch(follower, position, now)) is not None:
                    self._corrections[row] = correction
                else:
                    self._readable.append((row, partition, position))
        self.partitions = [partition for _, partition, _ in self._readable]
        self._behind = {partition for _, partition, position in self._readable if partition.has_more_for(position)}

    def answer_now(self) -> Answers | None:
        """The answers, if any carries records or a correction. A new high watermark alone is not worth a round trip."""
        answers = self._corrections | self.read() if self._behind or self._corrections else {}
        return answers if self._corrections or any(answer.batches for answer in answers.values()) else None

    def has_news(self) -> bool:
        """Whether anything was written since. A log that could not be read is no news, or the follower would spin."""
        return any(
            partition not in self._behind and partition.has_more_for(position)
            for _, partition, position in self._readable
        )

    def read(self) -> Answers:
        answers, budget = {}, self._max_bytes
        for row, partition, position in self._readable:
            if not partition.has_more_for(position) and partition.high_watermark == position.high_watermark:
                continue
            try:
                answer = partition.read_for_follower(position, budget)
            except CorruptLogError as problem:
                partition.set_problem(problem)
            except (StorageError, OffsetOutOfRangeError):
                pass  # closed or cleaned as we read; the next fetch will find out which
            else:
                if answer is not None:
                    answers[row] = answer
                    budget -= sum(len(batch.data) for batch in answer.batches)
        return answers
