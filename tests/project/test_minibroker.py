"""The small broker as a program: its size, its place beside the full broker, and the clients that work on it."""

import ast
import subprocess
import sys

import pytest
from labkit.project import Cluster, Node, NotListening, Session

from tests.project.kit import FULL, MINIBROKER, ROOT, SMALL, trial
from tests.support.sessions import run_sessions

FILES = list(MINIBROKER.glob("*.py"))
PAGE = (ROOT / "docs/minibroker.md").read_text(encoding="utf-8")
GROUPS = {"consumer_group", "group_coordinator"}
CLUSTER = {"raft_log", "raft_node", "replication"}
CLIENTS = {"connection", "producer", "consumer"}


def lines_of_code(path):
    text = path.read_text(encoding="utf-8")
    strings = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant)]
    prose = {number for node in strings for number in range(node.lineno, node.end_lineno + 1)}
    lines = [line.strip() for number, line in enumerate(text.splitlines(), 1) if number not in prose]
    return sum(bool(line) and not line.startswith("#") for line in lines)


def imports_of(paths):
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    return {name.split(".")[0] for name in imported}


def test_it_is_small_stands_alone_and_its_page_names_every_file():
    assert sum(map(lines_of_code, FILES)) <= 1300
    assert imports_of(FILES) <= {path.stem for path in FILES} | sys.stdlib_module_names
    assert [path.name for path in FILES if f"`{path.name}`" not in PAGE] == []


def test_its_page_gives_the_true_size_of_each_part_and_the_single_broker_needs_none_of_the_rest():
    def files(names):
        return [path for path in FILES if path.stem in names]

    single = [path for path in FILES if path.stem not in CLUSTER | CLIENTS]
    parts = {
        "The single broker": single,
        "Of that, groups and their commits": files(GROUPS),
        "The cluster": files(CLUSTER),
        "The producer, the consumer and their connection": files(CLIENTS),
        "In all": FILES,
    }
    total = sum(map(lines_of_code, FILES))
    for name, paths in parts.items():
        lines = sum(map(lines_of_code, paths))
        assert f"| {name} | {lines:,} | {lines / total:.0%} |" in PAGE
    assert sum(map(lines_of_code, single)) <= 820
    assert imports_of(path for path in single if path.stem != "__main__") & (CLUSTER | CLIENTS) == set()


def test_the_session_on_its_page_and_input_past_its_limits(tmp_path):
    with trial(tmp_path) as t:
        broker = Node(t).start()
        assert run_sessions(PAGE, {1: broker.port}) == 3
        client = broker.connect()
        client.refused("PRODUCE orders 0 " + "x" * (9 << 20), "TOO_LARGE")
        for records in ("[" * 100_000, '[{"value":"\\ud800"}]', '[{"headers":[]}]', '[{"timestamp":true}]'):
            client.refused(f"PRODUCE_BATCH orders 0 {records}", "BAD_REQUEST")
        for request in ('PRODUCE orders 0 "\\ud800"', "CREATE_TOPIC t 101", "CREATE_TOPIC t replicas=3", "RAFT {}"):
            client.refused(request, "BAD_REQUEST")
        for name in ("__minibroker", "NUL", ".git"):
            client.refused(f"CREATE_TOPIC {name}", "INVALID_TOPIC")
        browser = broker.connect()
        browser.send_bytes(b"POST / HTTP/1.1\r\n\r\nDELETE_TOPIC orders\n")
        browser.expect_end()
        client.ok("OFFSETS orders 0", log_end=1)


def snapshot(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def refusal(directory, *flags):
    before = snapshot(directory)
    command = [*SMALL.command, "--port", "0", "--data-dir", str(directory), *flags]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1 and "Traceback" not in run.stderr and snapshot(directory) == before
    return run.stderr


def test_the_full_broker_adopts_its_directory_which_it_then_refuses(tmp_path):
    with trial(tmp_path) as t:
        broker, log = Node(t), []
        client = broker.start().connect()
        topic = client.create_topic(2, "segment_bytes=1024")
        for _ in range(5):
            client.produce(topic, 0, [*t.records(9), {"key": "", "value": None}], log)
        retry = f'PRODUCE_BATCH {topic} 0 producer={2**53 - 1} sequence=0 [{{"value":"a"}},{{"value":"b"}}]'
        client.ok(retry, offset=50)
        broker.kill()

        t.command, t.cwd = FULL
        client = broker.start().connect()
        client.ok(retry, offset=50)
        client.expect_log(topic, 0, [*log, {"value": "a"}, {"value": "b"}])
        client.ok(f"OFFSETS {topic} 1", log_end=0)
        broker.stop()
        assert "the full broker's data directory" in refusal(broker.directory)


@pytest.mark.slow
def test_it_refuses_a_directory_that_is_not_its_own(tmp_path):
    with trial(tmp_path) as t:
        broker = Node(t).start()
        broker.connect().create_topic()
        assert "another broker is using" in refusal(broker.directory)
        broker.stop()
        assert "check --node-id and --peers" in refusal(broker.directory, "--node-id", "2")
        assert "holds other files" in refusal(tmp_path)


@pytest.mark.slow
def test_a_deleted_topic_takes_its_records_and_commits_with_it_and_a_lost_segment_is_noticed(tmp_path):
    with trial(tmp_path) as t:
        broker = Node(t).start()
        client = broker.connect()
        for request in ("CREATE_TOPIC t 2", "PRODUCE t 0 old", "COMMIT_OFFSET g t 0 1", "DELETE_TOPIC t"):
            client.ok(request)
        client.ok("CREATE_TOPIC t segment_bytes=1")
        client.ok("ADD_PARTITIONS t 3")
        broker.kill()
        client = broker.start().connect()
        client.ok("FETCH_OFFSET g t 0", next_offset=None)
        client.ok("OFFSETS t 2", log_end=0)
        for offset in range(3):
            client.ok("PRODUCE t 0 new", offset=offset)
        broker.kill()
        (broker.partition_directory("t") / "0000000001.log").unlink()
        with pytest.raises(NotListening):
            broker.start()
        assert "no segment that starts at offset 1" in (tmp_path / "node-1.log").read_text(encoding="utf-8")


def run(*arguments, text=""):
    command = [sys.executable, "-X", "utf8", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, input=text, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_the_console_works_on_it(tmp_path, size):
    with trial(tmp_path) as t:
        nodes = list(Cluster(t, 3).nodes.values()) if size == 3 else [Node(t)]
        for node in nodes if size == 3 else ():  # without the relays, whose addresses are no use to clients
            node.flags[-1] = ",".join(f"{peer.id}=127.0.0.1:{peer.port}" for peer in nodes)
        t.together([node.start for node in nodes])

        def console(*arguments, text=""):
            return run("-m", "client", "--bootstrap", f"127.0.0.1:{nodes[0].port}", *arguments, text=text)

        lines = [f"k{number % 7}:é {number}" for number in range(3000)]
        assert console("topics", "create", "orders", "--partitions", "2") == "created orders with 2 partitions\n"
        console("topics", "add-partitions", "orders", "3")
        console("produce", "orders", "--key-separator", ":", text="\n".join(lines))
        assert "high_watermark" in console("topics", "describe", "orders")
        reading = ["consume", "orders", "--exit-at-end", "--key-separator", ":"]
        assert sorted(console(*reading, "--from-beginning").splitlines()) == sorted(lines)
        assert sorted(console(*reading, "--group", "g").splitlines()) == sorted(lines)
        assert console(*reading, "--group", "g") == ""
        if size == 1:
            typed = 'HELP FETCH\nPRODUCE orders auto key=new "a b"\nFETCH orders 0 earliest 1\n'
            typed += "PRODUCE orders 0 key=k tombstone=true\n"
            starts = [line[:2] for line in console("shell", text=typed).splitlines()]
            assert starts == ["OK", "FE", "OK", "OK", '{"', "OK"]
        assert console("topics") == "orders\n"
        assert console("topics", "delete", "orders") == "deleted orders\n"


@pytest.mark.slow
@pytest.mark.parametrize("program", [SMALL, FULL], ids=["small", "full"])
def test_its_producer_and_consumer_ride_out_the_death_of_a_leader(tmp_path, program):
    with trial(tmp_path, program) as t:
        cluster = Cluster(t).start()
        session = Session(cluster)
        session.insist("CREATE_TOPIC orders")
        session.insist("PRODUCE orders 0 first")
        bootstrap = ",".join(f"127.0.0.1:{node.port}" for node in cluster.nodes.values())

        def start(name):
            command = [sys.executable, MINIBROKER / name, "orders", "--bootstrap", bootstrap]
            process = t.cleanup.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            t.cleanup.callback(process.kill)
            return process

        consumer, producer = start("consumer.py"), start("producer.py")
        producer.stdin.write("".join(f"{number}\n" for number in range(1, 200)))
        producer.stdin.close()
        assert producer.stdout.readline() == "stored at offset 1\n"
        cluster.kill(session.node)
        assert producer.stdout.readlines() == [f"stored at offset {number}\n" for number in range(2, 200)]
        assert [consumer.stdout.readline() for _ in range(200)][1:] == [f'{n} "{n}"\n' for n in range(1, 200)]
