import pytest

from client.partitioner import java_hash_code, java_hash_partition, murmur2, murmur2_partition

FROM_A_JVM = [
    ("", 0, 0),
    ("a", 97, 6),
    ("alice", 92903040, 6),
    ("bob", 97717, 4),
    ("user-123", -267697872, 1),
    ("user_id", -147132913, 4),
    ("order-42", 1234255197, 0),
    ("Aa", 2112, 5),
    ("BB", 2112, 5),
    ("hello world", 1794106052, 4),
    ("customer-1000000", -1328247166, 1),
    ("polygenelubricants", -2147483648, 2),
    ("café", 3045921, 4),
    ("日本語", 25921943, 5),
    ("😀", 1772899, 2),
    ("key with 📦 inside", 1758907578, 1),
    ("550e8400-e29b-41d4-a716-446655440000", 1716781005, 2),
]

# As signed 32-bit numbers, from the tests of Apache Kafka's Utils.murmur2.
FROM_KAFKA = [
    (b"21", -973932308),
    (b"foobar", -790332482),
    (b"a-little-bit-long-string", -985981536),
    (b"a-little-bit-longer-string", -1486304829),
    (b"abc", 479470107),
]


@pytest.mark.parametrize(("key", "code", "partition"), FROM_A_JVM)
def test_keys_hash_as_in_java(key, code, partition):
    assert (java_hash_code(key.encode()), java_hash_partition(key.encode(), 7)) == (code, partition)


def test_a_key_that_is_not_utf8_is_read_as_latin1():
    assert java_hash_code(b"caf\xe9") == java_hash_code("café".encode())


@pytest.mark.parametrize(("key", "code"), FROM_KAFKA)
def test_murmur2_agrees_with_kafka(key, code):
    assert (murmur2(key), murmur2_partition(key, 7)) == (code % 2**32, code % 2**31 % 7)
