"""From what a caller passes to `send`, to bytes and a partition."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from client.partitioner import Partitioner, java_hash_partition, murmur2_partition
from client.producer.partition_queue import PartitionQueue
from client.producer.sender_pool import SenderPool
from storage.record import Headers

Data = str | bytes | bytearray | memoryview | None
HeadersGiven = Mapping[str, Data] | Iterable[tuple[str, Data]]
Column = Sequence[bytes | None]  # the keys of some records, or their values

_MOST_CACHED_KEYS = 100_000
_LONGEST_CACHED_KEY = 200


def as_bytes(data: object, what: str) -> bytes | None:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)  # a copy of what the caller could still change
    if data is None:
        return None
    raise TypeError(f"{what} must be str, bytes or None, not {type(data).__name__}; try str() or json.dumps()")


def as_headers(headers: HeadersGiven) -> Headers:
    pairs = list(headers.items() if isinstance(headers, Mapping) else headers)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        raise TypeError('headers must be a dict or a list of (name, value) pairs, like [("trace", "abc")]')
    # Encoding a name raises now, and not when the batch is sent, if it is not valid Unicode.
    return tuple((name.encode().decode(), as_bytes(value, "a header's value")) for name, value in pairs)


def as_columns(records: Iterable[tuple[Data, Data]]) -> tuple[Column, Column]:
    """The keys and the values of some (key, value) pairs."""
    pairs = list(records)
    # The types are checked because "ab" would unpack as a pair, too. `map` and `set` take no Python step for each.
    if not all(issubclass(kind, tuple | list) for kind in set(map(type, pairs))) or set(map(len, pairs)) - {2}:
        raise TypeError('send_batch takes (key, value) pairs, like [("bob", "tea"), (None, "water")]')
    return _as_column([key for key, _ in pairs], "a key"), _as_column([value for _, value in pairs], "a value")


def _as_column(items: list[Any], what: str) -> Column:
    """`as_bytes` for each item, unless none of them needs it."""
    if set(map(type, items)) <= {bytes, type(None)}:
        return items
    return [as_bytes(item, what) for item in items]


class TopicRouter:
    """Chooses a partition for each record of one topic, and has the queue of each partition.

    It is good for one number of partitions and one SenderPool; the producer makes a new router when either changes.
    Callers' threads use it without a lock: at worst, two of them work out the same key's partition.
    """

    def __init__(self, senders: SenderPool, queues: list[PartitionQueue], partitioner: Partitioner) -> None:
        self.senders = senders
        self.queues = queues
        self._turns = count()  # records without a key go to each partition in turn
        self._partitioner = partitioner
        # Hashing in Python is slow, so the answers are remembered. Not those of someone else's rule: it may be random.
        repeatable = partitioner in (java_hash_partition, murmur2_partition)
        self._cached_partitioner = lru_cache(_MOST_CACHED_KEYS)(partitioner) if repeatable else partitioner

    def partition_for(self, key: bytes | None) -> int:
        if key is None:
            return next(self._turns) % len(self.queues)
        partitioner = self._cached_partitioner if len(key) <= _LONGEST_CACHED_KEY else self._partitioner
        partition = partitioner(key, len(self.queues))
        if not 0 <= partition < len(self.queues):
            raise ValueError(f"the partitioner chose partition {partition}, but there are only {len(self.queues)}")
        return partition

    def split(self, keys: Column) -> dict[int, list[int]]:
        """For each partition that gets any of these records, their indexes."""
        indexes = defaultdict(list)
        for index, partition in enumerate(map(self.partition_for, keys)):
            indexes[partition].append(index)
        return indexes
