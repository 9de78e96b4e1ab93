"""Who is let in. Nothing here listens beyond the loopback address."""

import contextlib
import shutil

import pytest

from broker import BrokerConfig, KafkaServer, StartError
from client import MiniKafkaAdmin, MiniKafkaError, MiniKafkaProducer
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from tests.broker.cluster.helpers import Cluster, others
from tests.support.brokers import wait_until

PEERS = {1: ("127.0.0.1", 1), 2: ("127.0.0.1", 2)}  # only ever checked, never called


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("guarded"), token="for-clients", peer_token="for-peers") as cluster:
        yield cluster


def refusal(cluster, command, body):
    with (
        Connection("127.0.0.1", cluster.port, protocol="binary", token="for-clients") as connection,
        pytest.raises(MiniKafkaError) as raised,
    ):
        connection.call(command, body=body)
    assert raised.value.code == "UNAUTHORIZED"
    return raised.value.message


def test_a_cluster_with_tokens_serves_those_who_have_one(guarded):
    with MiniKafkaAdmin(guarded.bootstrap, token="for-clients") as admin:
        admin.create_topic("orders", 3)
    with MiniKafkaProducer(guarded.bootstrap, token="for-clients") as producer:
        assert producer.send("orders", "a").result().offset == 0
    talk = guarded.talk(2)
    for line in ("PRODUCE orders auto a", "FAULT CUT 1", "RAFT_LOG", "AUTH for-peers"):
        assert talk.ask(line).code == "UNAUTHORIZED"
    talk.ok("AUTH for-clients")
    assert {talk.ok(f"PRODUCE orders auto key={key} b")["partition"] for key in "abc"} == {0, 1, 2}


@pytest.mark.parametrize("command", [KafkaCommand.PEER_RAFT, KafkaCommand.PEER_CALL, KafkaCommand.PEER_FETCH])
def test_a_clients_token_opens_no_peer_command(guarded, command):
    assert "for the brokers" in refusal(guarded, command, {})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"token": "for-clients"}, "--peer-token-file"),
        ({"token": None}, "--peer-token-file"),
        ({"node_id": 9}, "refuses node 9: it is none of this node's peers"),
        ({"node_id": 1}, "none of this node's peers"),
        ({"to": 3}, "meant to reach node 3"),
        ({"cluster_id": "elsewhere"}, "belongs to cluster 'elsewhere'"),
        ({"voters": [1, 2]}, "its voters are [1, 2]"),
    ],
)
def test_a_greeting_that_does_not_fit_is_refused_with_the_reason(guarded, change, reason):
    greeting = guarded.broker(2).identity.greeting(to=1)
    assert reason in refusal(guarded, KafkaCommand.PEER_HELLO, {**greeting, **change})


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"host": "0.0.0.0", "peer_token": "p"}, "--token-file FILE, or --allow-anonymous"),
        ({"host": "0.0.0.0", "allow_anonymous": True}, "--peer-token-file"),
        ({"host": "lab-server", "token": "t"}, "--peer-token-file"),
        ({"token": "t"}, "--peer-token-file"),
        ({"token": "t", "peer_token": "t"}, "must differ"),
        ({"node_id": 3}, "this one too"),
    ],
)
def test_unsafe_settings_are_refused_before_anything_listens(settings, advice):
    with pytest.raises(ValueError, match=advice):
        BrokerConfig(peers=PEERS, **settings)


def test_clients_are_sent_to_the_advertised_address_while_peers_use_their_own(cluster):
    node, asked = others(cluster.controller())
    cluster.restart(node, advertise=("lab-server.invalid", 19092))
    cluster.create("orders", "3")
    [row] = [row for row in cluster.ok("DESCRIBE_CLUSTER", asked)["brokers"] if row["node_id"] == node]
    assert (row["host"], row["port"]) == ("lab-server.invalid", 19092)
    number = next(n for n in range(3) if cluster.leader("orders", n) == node)
    assert cluster.ask(f"PRODUCE orders {number} a", asked)["address"] == "lab-server.invalid:19092"
    assert cluster.ok(f"PRODUCE orders {number} a", node)["offset"] == 0


@pytest.mark.slow
def test_another_nodes_or_another_clusters_directory_is_refused_by_name(tmp_path, caplog):
    with Cluster(tmp_path / "theirs") as theirs:
        their_id = theirs.ok("DESCRIBE_CLUSTER", 3)["cluster_id"]
    with Cluster(tmp_path / "ours") as ours:
        ours.stop(3)
        with pytest.raises(StartError, match="belongs to node 2, not node 3"):
            KafkaServer(ours.config(3, data_dir=theirs.data_dir(2)))
        ours.start(3, wait=False, data_dir=theirs.data_dir(3))
        wait_until(lambda: f"refuses node 3: it belongs to cluster '{their_id}'" in caplog.text)
        ours.insist("CREATE_TOPIC orders", 1)
        assert not ours.servers[3].wait_until_ready(0)
        assert ours.ok("DESCRIBE_CLUSTER", 3)["cluster_id"] == their_id


@pytest.mark.slow
def test_a_log_that_is_not_the_clusters_is_left_alone(cluster, caplog):
    cluster.create("orders")
    cluster.write("orders", "a")
    cluster.stop(3)
    shutil.copytree(cluster.data_dir(3) / "orders", cluster.data_dir(3) / "copy")
    cluster.start(3)
    assert "is no partition of this cluster, and is left alone" in caplog.text
    assert cluster.ok("LIST_TOPICS", 3)["topics"] == ["orders"]
    cluster.ok("DELETE_TOPIC orders", 3)
    assert b'"a"' in cluster.segments("copy", 3)[0].read_bytes()


@pytest.mark.slow
def test_peers_get_in_when_no_client_can(make_cluster):
    cluster = make_cluster(max_connections=4)
    leader, follower, _ = cluster.create("orders", "min_isr=3")
    cluster.stop(follower)
    talks = []
    while len(talks) < 4:
        with contextlib.suppress(ConnectionError):
            talk = cluster.talk(leader)
            talks += [talk] * (talk.ask("PING").code == "OK")
    assert cluster.ask("PING", leader).code == "TOO_MANY_CONNECTIONS"
    cluster.start(follower)
    line = 'PRODUCE_BATCH orders 0 producer=1 sequence=0 [{"value":"a"}]'
    wait_until(lambda: talks[0].ask(line).code == "OK")
    assert cluster.local("orders", follower) == ["a"]
