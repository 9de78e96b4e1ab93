"""From what a caller passes to `send`, to bytes and a lane."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from client.lane import Lane
from client.outbox import Outbox
from client.partitioner import Partitioner, java_hash_partition, murmur2_partition
from storage.record import Headers

Data = str | bytes | bytearray | memoryview | None
HeadersGiven = Mapping[str, Data] | Iterable[tuple[str, Data]]
Column = Sequence[bytes | None]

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
    return tuple((name.encode().decode(), as_bytes(value, "a header's value")) for name, value in pairs)


def as_columns(records: Iterable[tuple[Data, Data]]) -> tuple[Column, Column]:
    """The keys and the values of some (key, value) pairs."""
    pairs = records if isinstance(records, list) else list(records)
    if not pairs:
        return (), ()
    try:
        if not all(issubclass(kind, tuple | list) for kind in set(map(type, pairs))):
            raise ValueError  # "ab" would unpack as a pair, too
        keys, values = zip(*pairs, strict=True)
    except ValueError:
        raise TypeError('send_batch takes (key, value) pairs, like [("bob", "tea"), (None, "water")]') from None
    return _as_column(keys, "a key"), _as_column(values, "a value")


def _as_column(items: tuple[Data, ...], what: str) -> Column:
    """`as_bytes` for each item, with no Python step for each when they are all of a kind."""
    kinds = set(map(type, items))
    if kinds <= {bytes, type(None)}:
        return items  # type: ignore[return-value]
    if kinds == {str}:
        return list(map(str.encode, items))  # type: ignore[arg-type]
    return [as_bytes(item, what) for item in items]


class Route(dict[bytes, int]):
    """A topic's lanes. `route[key]` is the key's partition: a hash in Python is slow, so the answers are kept."""

    __slots__ = ("_partitioner", "_repeatable", "lanes", "outbox", "turns")

    def __init__(self, outbox: Outbox, lanes: list[Lane], partitioner: Partitioner) -> None:
        self.outbox = outbox
        self.lanes = lanes
        self.turns = count()  # for records without a key
        self._partitioner = partitioner
        self._repeatable = partitioner in (java_hash_partition, murmur2_partition)  # someone else's may throw dice

    def __missing__(self, key: bytes) -> int:
        partition = self._partitioner(key, len(self.lanes))
        if not 0 <= partition < len(self.lanes):
            raise ValueError(f"the partitioner chose partition {partition}, but there are only {len(self.lanes)}")
        if self._repeatable and len(key) <= _LONGEST_CACHED_KEY:
            if len(self) >= _MOST_CACHED_KEYS:
                self.clear()
            self[key] = partition
        return partition

    def share_out(self, keys: Column, values: Column) -> list[tuple[Lane, Sequence[int], Column, Column]]:
        """For each lane that gets any records: their places among those given, their keys and their values."""
        lanes, places = self.lanes, range(len(keys))
        if len(lanes) == 1:
            return [(lanes[0], places, keys, values)]
        if keys.count(None) == len(keys):  # taking turns gives each lane every n-th record
            strides = [slice(start, None, len(lanes)) for start in places[: len(lanes)]]
            first = next(self.turns)
            self.turns = count(first + len(keys))
            return [(lanes[(first + s.start) % len(lanes)], places[s], keys[s], values[s]) for s in strides]
        shares = defaultdict(list)
        for place, key in enumerate(keys):
            shares[next(self.turns) % len(lanes) if key is None else self[key]].append(place)
        return [
            (lanes[partition], share, [keys[place] for place in share], [values[place] for place in share])
            for partition, share in shares.items()
        ]
