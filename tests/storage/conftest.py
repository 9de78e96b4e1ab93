import pytest

from storage import LogConfig, PartitionLog
from tests.support.disks import FaultyDisk


@pytest.fixture(params=["json", "binary"])
def log_format(request):
    return request.param


@pytest.fixture
def disk():
    """It follows Windows' rule about open files, and every test ends with none open."""
    disk = FaultyDisk()
    disk.windows = True
    yield disk
    assert not disk.open_files


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "orders" / "partition-0"


@pytest.fixture
def open_log(directory, disk, log_format):
    """Opens the test's log, or another in `path`, with `LogConfig` fields as options. All are closed in the end."""
    logs = []

    def open_log(path=directory, **options):
        logs.append(PartitionLog(path, LogConfig(format=log_format, **options), disk=disk))
        return logs[-1]

    yield open_log
    disk.restart()
    disk.fail_sync = lambda path: False
    for log in logs:
        log.close()
