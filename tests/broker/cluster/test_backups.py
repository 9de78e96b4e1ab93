"""Old copies of a topic or of a whole node are put back, and most of a cluster is lost."""

import functools
import itertools
import shutil

import pytest

from broker import BrokerConfig, KafkaServer, StartError
from client.commands import KafkaCommand
from tests.broker.cluster.helpers import NODES, others
from tests.support.brokers import FAST_OPTIONS, ask, process_cluster, wait_until

TOPICS = ("json", "binary")


def put_back(backup, target):
    shutil.rmtree(target)
    shutil.copytree(backup, target)


def logs_of(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob("*/partition-*/*.log")}


@pytest.mark.parametrize(
    "order",
    [(2, 1, 3), *(pytest.param(o, marks=pytest.mark.slow) for o in itertools.permutations(NODES) if o != (2, 1, 3))],
    ids=str,
)
def test_an_old_copy_of_a_topic_catches_up_in_whatever_order_the_nodes_register(cluster, tmp_path, caplog, order):
    def write(value):
        for topic, number in itertools.product(TOPICS, range(3)):
            cluster.insist(f"PRODUCE {topic} {number} {value}", cluster.leader(topic, number))

    for topic in TOPICS:
        cluster.create(topic, f"3 format={topic}")
    write("old")
    for topic in TOPICS:
        shutil.copytree(cluster.data_dir(2) / topic, tmp_path / topic)
    write("new")
    whole = logs_of(cluster.data_dir(1))
    cluster.stop()
    for topic in TOPICS:
        put_back(tmp_path / topic, cluster.data_dir(2) / topic)
    start_in_order(cluster, order)
    for topic, number in itertools.product(TOPICS, range(3)):
        leader = functools.partial(cluster.leader, topic, number)
        assert cluster.insist(f"FETCH {topic} {number} 0", leader).values == ["old", "new"]
    wait_until(lambda: all(logs_of(cluster.data_dir(node)) == whole for node in NODES))
    assert "broker 2's" in caplog.text


def start_in_order(cluster, order):
    """All run Raft from the start, but each opens its logs, and registers, only once the one before it is ready."""
    for node in order:
        cluster.servers[node] = KafkaServer(cluster.config(node))
    for before, node in itertools.pairwise(order):
        replicas, ready = cluster.broker(node).replica_manager, cluster.broker(before).ready
        replicas.open_all = lambda ready=ready, open_all=replicas.open_all: ready.wait(30) and open_all()
    for node in order:
        cluster.servers[node].start()
    assert all(cluster.servers[node].wait_until_ready(30) for node in order)


@pytest.mark.slow
def test_a_majority_restarts_by_itself_even_if_only_one_of_it_was_in_sync(cluster):
    cluster.create("orders")
    cluster.write("orders", "a")
    cluster.stop(1)
    cluster.write("orders", "b")
    cluster.stop()
    cluster.start(1, 2)
    assert cluster.read("orders") == ["a", "b"]


@pytest.mark.parametrize("while_running", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("all_stopped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_restored_node_counts_as_wiped_and_catches_up(cluster, tmp_path, caplog, while_running, all_stopped):
    cluster.create("orders")
    cluster.write("orders", "a")
    victim = others(cluster.controller())[0]
    old_id = cluster.broker(victim).data.directory_id
    if not while_running:
        cluster.stop(victim)
    shutil.copytree(cluster.data_dir(victim), tmp_path / "backup")
    if not while_running:
        cluster.start(victim)
    cluster.create("later")
    cluster.write("orders", "b")
    cluster.wait_until_alike("orders")
    cluster.crash(*NODES if all_stopped else [victim])
    put_back(tmp_path / "backup", cluster.data_dir(victim))
    cluster.start(*others(victim) if all_stopped else [], victim)
    assert "was restored from a backup. It counts as wiped" in caplog.text
    assert cluster.broker(victim).data.directory_id != old_id
    cluster.wait_until_alike("orders")
    assert cluster.local("orders", victim) == ["a", "b"]
    assert cluster.ok("LIST_TOPICS", victim)["topics"] == ["later", "orders"]


@pytest.mark.slow
def test_one_backup_can_be_restored_again_and_again(cluster, tmp_path):
    cluster.stop(2)
    shutil.copytree(cluster.data_dir(2), tmp_path / "backup")
    cluster.start(2)
    for number in range(3):
        cluster.insist(f"CREATE_TOPIC topic-{number}", 2)
        cluster.stop()
        put_back(tmp_path / "backup", cluster.data_dir(2))
        cluster.start(1, 3, 2)
        assert len(cluster.ok("LIST_TOPICS", 2)["topics"]) == number + 1


@pytest.mark.slow
def test_a_running_cluster_that_was_copied_node_by_node_starts_from_the_latest_copy(cluster, tmp_path):
    cluster.create("orders")
    cluster.write("orders", "a")
    controller = cluster.controller()
    for offset, node in enumerate([*others(controller), controller]):
        for asked in NODES:  # each answers once it has the record itself
            cluster.ok(f"COMMIT_OFFSET billing orders 0 {offset}", asked)
        shutil.copytree(cluster.data_dir(node), tmp_path / f"backup-{node}")
    cluster.stop()
    for node in NODES:
        put_back(tmp_path / f"backup-{node}", cluster.data_dir(node))
    cluster.start(controller, *others(controller))
    assert cluster.read("orders") == ["a"]
    assert cluster.ok("FETCH_OFFSET billing orders 0")["next_offset"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("goes_on", [0, 40], ids=["at once", "after snapshots"])
@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_the_node_that_a_fork_leaves_over_says_so_and_keeps_its_records(tmp_path, ending, goes_on):
    said = []

    def end(*nodes):
        for node in nodes if ending == "stop" else ():
            cluster.processes[node].ask_to_stop()
        for node in nodes if ending == "stop" else ():
            cluster.processes[node].finish(timeout=30)
        cluster.kill(*nodes)

    def start(*nodes):
        for node in nodes:
            cluster.start(node)
        assert cluster.wait_until_ready(30)

    def insist(line, *nodes):
        return wait_until(lambda: next((a for n in nodes if (a := ask(cluster.ports[n], line)).code == "OK"), None))

    options = [*FAST_OPTIONS, "--snapshot-every", "10"]
    with process_cluster(tmp_path, options=options, on_event=lambda node, event: said.append(event.text)) as cluster:
        end(3, 2)  # node 3 must remember no later state of node 2, or it would prevent the fork
        shutil.copytree(cluster.directory(2), tmp_path / "backup")
        start(2)
        insist("CREATE_TOPIC orders replicas=2", 1)
        insist("PRODUCE orders 0 kept", 1, 2)
        insist("COMMIT_OFFSET billing orders 0 1", 1)
        end(1, 2)
        put_back(tmp_path / "backup", cluster.directory(2))
        start(2, 3)
        for number in range(goes_on):
            insist(f"CREATE_TOPIC other-{number} replicas=1", 2)
        with pytest.raises(RuntimeError, match="node 1 has committed changes that the rest of its cluster lacks"):
            start(1)
        assert not [line for line in said if "Traceback" in line]
        cluster.kill(1)
        insist("CREATE_TOPIC goes-on replicas=1", 2)
        assert "orders" not in cluster.ask(3, KafkaCommand.LIST_TOPICS)["topics"]
    with KafkaServer(BrokerConfig(port=0, data_dir=cluster.directory(1), sole_survivor=True)) as survivor:
        assert ask(survivor.port, "FETCH orders 0 0").values == ["kept"]
        assert ask(survivor.port, "FETCH_OFFSET billing orders 0")["next_offset"] == 1


@pytest.mark.slow
def test_a_running_node_that_was_cut_off_during_a_fork_halts_when_it_is_healed(cluster, tmp_path):
    cluster.stop(3, 2)
    shutil.copytree(cluster.data_dir(2), tmp_path / "backup")
    cluster.start(2)
    cluster.insist("CREATE_TOPIC orders replicas=2", 1)
    cluster.isolate(1)
    cluster.crash(2)
    put_back(tmp_path / "backup", cluster.data_dir(2))
    cluster.start(2, 3)
    cluster.heal()
    assert "has committed changes that the rest" in wait_until(lambda: cluster.broker(1).failure)
    cluster.insist("CREATE_TOPIC goes-on replicas=1", 2)
    assert cluster.broker(2).failure is cluster.broker(3).failure is None


def test_a_sole_survivor_serves_its_topics_and_offsets_and_goes_on_as_a_single_broker(cluster):
    for topic in TOPICS:
        cluster.create(topic, f"format={topic}")
        cluster.write(topic, "a", "b")
    cluster.ok("COMMIT_OFFSET billing json 0 1", 2)
    cluster.stop()
    alone = {"port": 0, "data_dir": cluster.data_dir(2), "node_id": 2}
    with pytest.raises(StartError, match="add --sole-survivor"):
        KafkaServer(BrokerConfig(**alone))
    for run, sole_survivor in enumerate([True, False, True]):
        with KafkaServer(BrokerConfig(**alone, sole_survivor=sole_survivor)) as server:
            for topic in TOPICS:
                assert ask(server.port, f"FETCH {topic} 0 0").values == ["a", "b", *["c"] * run]
                assert ask(server.port, f"PRODUCE {topic} 0 c")["offset"] == 2 + run
            assert ask(server.port, "FETCH_OFFSET billing json 0")["next_offset"] == 1
            assert ask(server.port, f"CREATE_TOPIC new-{run}").code == "OK"
    with pytest.raises(ValueError, match="leave out --peers"):
        cluster.config(2, sole_survivor=True)


@pytest.mark.parametrize("text", ['{"2": 5}', '{"two": ["id", 1]}', '{"2": ["id"]}', '{"2": ["id", null]}', "[]", "{"])
def test_a_malformed_peers_file_is_named_with_the_way_out(tmp_path, text):
    (tmp_path / "__broker").mkdir()
    (tmp_path / "__broker" / "peers.json").write_text(text)
    with pytest.raises(StartError, match="peers.json is damaged; delete it"):
        KafkaServer(BrokerConfig(port=0, data_dir=tmp_path))
