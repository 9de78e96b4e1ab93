import contextlib
import logging

import pytest

from tests.broker.cluster.helpers import Cluster


@pytest.fixture(autouse=True)
def no_tracebacks(caplog):
    caplog.set_level(logging.INFO)
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def make_cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Cluster(tmp_path, **settings))


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """One cluster for a module's tests that break nothing. Its timeouts are long, so a busy machine moves no leader."""
    with Cluster(tmp_path_factory.mktemp("calm"), timing={"broker_timeout": 10, "replica_lag": 20}) as cluster:
        yield cluster
