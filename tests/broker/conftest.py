import logging

import pytest

from tests.support.brokers import Brokers, Talker
from tests.support.schemas import check_reply


class CheckedTalker(Talker):
    """Every reply that it gets must fit its schema."""

    def ask(self, line):
        answer = super().ask(line)
        check_reply(line if isinstance(line, str) else line.decode(errors="replace"), answer)
        return answer


@pytest.fixture
def single(tmp_path, caplog):
    """One broker in this process. No test may make it log a traceback."""
    caplog.set_level(logging.INFO)
    with Brokers(tmp_path) as brokers:
        yield brokers
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def connect():
    opened = []

    def connect(brokers):
        opened.append(CheckedTalker(brokers.port))
        return opened[-1]

    yield connect
    for talker in opened:
        talker.close()


@pytest.fixture
def talk(single, connect):
    """A connection to `single`, which has a topic `orders` with two partitions."""
    talker = connect(single)
    talker.ok("CREATE_TOPIC orders 2")
    return talker
