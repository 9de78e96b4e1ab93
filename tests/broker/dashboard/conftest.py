import pytest

from tests.broker.dashboard.admin_port import AdminPort
from tests.support.brokers import Brokers


@pytest.fixture
def single(tmp_path):
    with Brokers(tmp_path, admin_port=0) as brokers:
        yield brokers


@pytest.fixture
def admin(single):
    return AdminPort(single.servers[1])


@pytest.fixture(autouse=True)
def no_traceback_is_logged(caplog, capfd):
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if record.exc_info]
    assert "Traceback" not in capfd.readouterr().err
