"""A replica whose segments are deleted or overwritten gives way, and copies the records back."""

import shutil
import sys

import pytest

from tests.support.brokers import wait_until

VALUES = list("abcdef")
FORMATS = ["json", "binary"]
RETRIED = ("NO_LEADER", "NOT_LEADER")


def remove(*numbers):
    def damage(directory, copy):
        segments = sorted(directory.glob("*.log"))
        for stem in [segments[number].stem for number in numbers] or ["0*"]:
            for path in list(directory.glob(f"{stem}.*")):
                path.unlink()

    return damage


DAMAGE = {
    "oldest": remove(0),
    "middle": remove(1),
    "last": remove(-1),
    "all": remove(),
    "overwritten": lambda directory, copy: shutil.copytree(copy, directory, dirs_exist_ok=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("stored_as", FORMATS)
def test_a_node_that_restarts_without_some_segments_copies_them_back(cluster, tmp_path, caplog, stored_as):
    for topic in DAMAGE:
        cluster.create(topic, f"segment_bytes=260 format={stored_as}")
        cluster.write(topic, VALUES[0])
        cluster.wait_until_alike(topic)
    victim = cluster.leader("oldest")
    shutil.copytree(cluster.log_dir("overwritten", victim), tmp_path / "copy")
    for topic in DAMAGE:
        cluster.write(topic, *VALUES[1:])
        cluster.wait_until_alike(topic)
    cluster.crash(victim)
    for topic, damage in DAMAGE.items():
        damage(cluster.log_dir(topic, victim), tmp_path / "copy")
    cluster.start(victim)
    for topic in DAMAGE:
        assert f"{topic}/0: LOST" in caplog.text
        assert cluster.read(topic) == VALUES
        cluster.wait_until_alike(topic)
        assert cluster.local(topic, victim) == VALUES


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows itself refuses to remove an open file")
@pytest.mark.parametrize("stored_as", FORMATS)
def test_a_leader_whose_segment_is_deleted_gives_way_without_a_write(cluster, stored_as):
    cases = {f"{traffic}{number}": (number, traffic) for number in (0, -1) for traffic in ("read", "idle")}
    for topic in cases:
        cluster.create(topic, f"segment_bytes=260 format={stored_as}")
        cluster.write(topic, *VALUES)
    leaders = {topic: cluster.leader(topic) for topic in cases}
    for topic, (number, traffic) in cases.items():
        segment = cluster.segments(topic, leaders[topic])[number]
        segment.unlink()
        if traffic == "read":
            assert cluster.ask(f"FETCH {topic} 0 {int(segment.stem)}", leaders[topic]).code in RETRIED
    for topic, leader in leaders.items():
        cluster.leader(topic, other_than=leader)
        assert cluster.read(topic) == VALUES
        wait_until(lambda topic=topic, leader=leader: cluster.local(topic, leader) == VALUES)
        cluster.wait_until_alike(topic)
