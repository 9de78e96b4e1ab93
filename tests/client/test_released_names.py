"""Programs and pickles spell a name with the module that defined it when it was released."""

import pickle

import pytest

import client

RELEASED = {
    "admin": ["MiniKafkaAdmin"],
    "cluster": ["TopicPartition"],
    "commands": ["KafkaCommand"],
    "consumer": ["MiniKafkaConsumer"],
    "cursor": ["ConsumerRecord"],
    "errors": ["MiniKafkaError"],
    "partitioner": ["java_hash_partition", "murmur2_partition"],
    "producer": ["MiniKafkaProducer"],
    "receipts": ["Receipt", "Receipts", "RecordMetadata"],
}


@pytest.mark.parametrize("module", RELEASED)
def test_a_pickle_finds_each_name_in_its_released_module(module):
    for name in RELEASED[module]:
        assert pickle.loads(f"cclient.{module}\n{name}\n.".encode()) is getattr(client, name)
