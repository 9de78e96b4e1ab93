"""One broker serves all the tests that do it no harm; each makes its own topics."""

import itertools

import pytest

from client import MiniKafkaAdmin, MiniKafkaProducer
from tests.client.helpers import numbered
from tests.support.brokers import Brokers

_topic_numbers = itertools.count()


@pytest.fixture(scope="package")
def address(tmp_path_factory):
    with Brokers(tmp_path_factory.mktemp("broker")) as broker:
        yield broker.bootstrap


@pytest.fixture
def admin(address):
    with MiniKafkaAdmin(address) as admin:
        yield admin


@pytest.fixture
def producer(address):
    with MiniKafkaProducer(address) as producer:
        yield producer


@pytest.fixture
def new_topic(admin):
    def new_topic(partitions=1, **options):
        name = f"topic-{next(_topic_numbers)}"
        admin.create_topic(name, partitions, **options)
        return name

    return new_topic


@pytest.fixture
def fill(producer):
    """Sends the values 0, 1, 2... to a topic's partitions in turn, and returns the topic."""

    def fill(topic, count):
        producer.send_batch(topic, [(None, value) for value in numbered(count)]).wait()
        return topic

    return fill
