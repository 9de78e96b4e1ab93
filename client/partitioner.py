"""Which partition a key belongs to. A partitioner is any function from a key and a partition count to a partition."""

import struct
from collections.abc import Callable, Sequence

Partitioner = Callable[[bytes, int], int]

_MASK = 0xFFFFFFFF


def java_hash_code(key: bytes) -> int:
    """Java's `String.hashCode()`, which goes by UTF-16 code units. A key that is not UTF-8 is read as Latin-1."""
    units: Sequence[int] = key  # in ASCII and in Latin-1, each byte is one unit
    if not key.isascii():
        try:
            encoded = key.decode().encode("utf-16-be")
            units = struct.unpack(f">{len(encoded) // 2}H", encoded)
        except UnicodeDecodeError:
            pass
    code = 0
    for unit in units:
        code = (31 * code + unit) & _MASK
    return code - (1 << 32) if code >> 31 else code


def java_hash_partition(key: bytes, partitions: int) -> int:
    """The default rule: the absolute value of the key's `java_hash_code`, modulo `partitions`.

    Unlike Java's, Python's abs() is positive for -2**31 too.
    """
    return abs(java_hash_code(key)) % partitions


def murmur2(key: bytes) -> int:
    """32-bit MurmurHash2 with Kafka's seed, unsigned."""
    multiplier = 0x5BD1E995
    code = 0x9747B28C ^ len(key)
    whole = len(key) - len(key) % 4
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        word = word * multiplier & _MASK
        word = (word ^ word >> 24) * multiplier & _MASK
        code = (code * multiplier & _MASK) ^ word
    if whole < len(key):
        code = (code ^ int.from_bytes(key[whole:], "little")) * multiplier & _MASK
    code = (code ^ code >> 13) * multiplier & _MASK
    return code ^ code >> 15


def murmur2_partition(key: bytes, partitions: int) -> int:
    """The rule of Kafka's Java producer."""
    return (murmur2(key) & 0x7FFFFFFF) % partitions
