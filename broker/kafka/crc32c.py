"""CRC32C, the checksum of Kafka's record batches. `zlib.crc32` uses another polynomial, so it is of no help.

A CRC is the remainder when the message, read as a polynomial with one coefficient a bit, is divided by a fixed one.
`crc32c_by_table` is the usual way to find it, a byte at a time. `crc32c` gives the same answer ten times faster, by
letting Python's big integers do the looping.
"""

import functools

_POLYNOMIAL = 0x1_1EDC_6F41  # bit n is the coefficient of x^n
_REFLECTED = 0x82F6_3B78  # the same, less x^32, and backwards: a message's first bit is its highest power
_ONES = 0xFFFF_FFFF
_LAST_FOLD = 5  # 2^5 + 4 bytes are left for the table


def _table_entry(remainder: int) -> int:
    for _ in range(8):
        remainder = (remainder >> 1) ^ (_REFLECTED if remainder & 1 else 0)
    return remainder


_TABLE = [_table_entry(byte) for byte in range(256)]


def crc32c_by_table(data: bytes, remainder: int = _ONES) -> int:
    for byte in data:
        remainder = _TABLE[(remainder ^ byte) & 0xFF] ^ (remainder >> 8)
    return remainder ^ _ONES


def crc32c(data: bytes) -> int:
    """Halve the message again and again, without changing its remainder.

    A message is head * x^n + tail. Replacing x^n by (x^n mod the polynomial) changes no remainder, and makes
    the product short enough to be added into the tail. To multiply is to shift, and to add is to XOR.
    """
    size = len(data)
    if size < 4 << _LAST_FOLD:
        return crc32c_by_table(data)
    message = int.from_bytes(data, "little") ^ _ONES
    for fold in range((size - 5).bit_length() - 1, _LAST_FOLD - 1, -1):
        tail_size = (1 << fold) + 4  # the four make room for the 32 bits by which the head grows
        head_bits = 8 * (size - tail_size)
        head, product = message & ((1 << head_bits) - 1), 0
        for shift in _shifts(8 * tail_size):
            product ^= head << shift
        message = (message >> head_bits) ^ (product << (8 * tail_size - head_bits - 32))
        size = tail_size
    return crc32c_by_table(message.to_bytes(size, "little"), 0)


@functools.cache
def _shifts(power: int) -> list[int]:
    """One shift for each term of x^power mod the polynomial."""
    remainder = 1
    for digit in f"{power:b}":  # square and multiply; squaring spreads the bits apart, since 1 + 1 is 0 here
        remainder = int("0".join(f"{remainder:b}"), 2) << int(digit)
        while remainder.bit_length() > 32:
            remainder ^= _POLYNOMIAL << (remainder.bit_length() - 33)
    return [32 - term for term in range(32) if remainder >> term & 1]
