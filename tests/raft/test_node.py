"""RaftNode with real threads and files, over a transport in memory."""

import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from raft import NotLeaderError, OutcomeUnknownError, RaftNode, RaftState, RaftTiming, wire
from raft.inbox import MAX_WAITING
from raft.messages import AppendEntries, RequestVote
from storage.errors import StorageError
from storage.events import EventKind, EventLog
from tests.raft.disks import FlakyDisk
from tests.raft.scripted import records

TIMEOUT = 20
FAST = RaftTiming(0.01, 0.08, 0.16)
NEVER = RaftTiming(100, 1000, 2000)


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)
    return result


class Values:
    def __init__(self):
        self.values = []
        self.restored_at = None
        self.before_apply = lambda record: None

    def apply(self, record):
        self.before_apply(record)
        if record.type != "no_op":
            self.values.append(record.data["value"])
        return len(self.values)

    def snapshot(self):
        return {"values.json": json.dumps(self.values).encode()}

    def restore(self, index, files):
        self.values, self.restored_at = json.loads(files["values.json"]), index


class Nodes:
    """The nodes of one test, and their transport."""

    def __init__(self, directory):
        self.directory = directory
        self.nodes, self.machines, self.disks = {}, {}, {}
        self.cut = set()
        self.sent = []
        self.sent_before_sync = []

    def send(self, to, message):
        self.sent.append(message)
        if self.disks[message["sender"]].unsynced - {self.directory / str(message["sender"])}:
            self.sent_before_sync.append(message)
        if to in self.nodes and not self.cut & {to, message["sender"]}:
            self.nodes[to].receive(json.loads(json.dumps(message)))

    def make(self, node=1, size=1, timing=FAST, **options):
        self.machines[node], self.disks[node] = Values(), FlakyDisk()
        directory, voters = self.directory / str(node), range(1, size + 1)
        self.nodes[node] = RaftNode(
            node, voters, directory, self, self.machines[node], timing=timing, disk=self.disks[node], **options
        )
        return self.nodes[node]

    def start(self, *arguments, **options):
        node = self.make(*arguments, **options)
        node.start()
        return node

    def start_three(self, **options):
        for node in (1, 2, 3):
            self.start(node, 3, **options)

    def start_three_led_by_node_1(self, **options):
        """The others never time out, and node 1 is patient, so a busy test machine cannot cause an election."""
        self.start(2, 3, NEVER, **options)
        self.start(3, 3, NEVER, **options)
        leader = self.start(1, 3, RaftTiming(0.01, 1000, 2000), **options)
        leader._inbox.put(leader._core.start_pre_vote)
        wait_for(lambda: all(node.status().applied_index == 1 for node in self.nodes.values()))
        return leader

    def leader(self):
        return wait_for(lambda: [n for i, n in self.nodes.items() if i not in self.cut and n.status().ready])[0]

    def write(self, value):
        """At least once."""

        def attempt():
            try:
                return self.leader().propose("add", {"value": value}, TIMEOUT)
            except (NotLeaderError, OutcomeUnknownError):
                return None

        return wait_for(attempt)

    def agree_on(self, *values):
        def agreed():
            first, *others = [list(machine.values) for machine in self.machines.values()]
            return list(dict.fromkeys(first)) == list(values) and all(other == first for other in others)

        wait_for(agreed)


@pytest.fixture
def nodes(tmp_path):
    nodes = Nodes(tmp_path)
    yield nodes
    for node in nodes.nodes.values():
        node.stop()
    assert nodes.sent_before_sync == []
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("raft-")]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def add(node, value, timeout=TIMEOUT):
    return node.propose("add", {"value": value}, timeout)


class Pause:
    """Holds up the thread that calls it."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        self.released.wait(TIMEOUT)


# A quorum of one.


def test_a_lone_node_serves_at_once_and_says_so(nodes, caplog):
    caplog.set_level(logging.INFO, "raft")
    changes = []
    node = nodes.start(timing=NEVER, on_change=changes.append)
    assert (add(node, "a"), node.read_index(TIMEOUT)) == ((2, 1), 2)
    assert node.status() == (1, RaftState.LEADER, 1, 1, 2, 2, 1, 2, 0, True, None)
    assert node.records(0, 5) == [(1, 1, "no_op", {}), (2, 1, "add", {"value": "a"})]
    assert [(change.state, change.ready) for change in changes] == [(RaftState.LEADER, True)]
    assert "node 1 is elected leader of term 1" in caplog.text


def test_an_election_is_told_as_events_with_facts(nodes):
    heard = []
    nodes.start(timing=NEVER, events=EventLog("raft", [heard.append])).read_index(TIMEOUT)
    assert [(event.kind, event.text, event.facts) for event in heard] == [
        (EventKind.ELECTION, "node 1 stands for election in term 1", {"node": 1, "term": 1}),
        (
            EventKind.ELECTION,
            "node 1 is elected leader of term 1, with the votes of [1]",
            {"node": 1, "term": 1, "leader": 1},
        ),
    ]


def test_a_clean_stop_takes_a_snapshot_and_the_history_is_still_there(nodes):
    node = nodes.start()
    add(node, "a")
    node.stop()
    node = nodes.make()
    assert (nodes.machines[1].restored_at, nodes.machines[1].values) == (2, ["a"])
    assert [record.type for record in node.records(1, 9)] == ["no_op", "add"]
    node.start()
    assert add(node, "b") == (4, 2)


def test_the_log_stays_bounded_in_memory_and_on_disk(nodes):
    node = nodes.start(snapshot_every=10, keep_records=5)
    for value in range(99):
        add(node, value)
    wait_for(lambda: node.status().snapshot_index > 90)
    assert node.records(1, 1)[0].index == node.status().first_index == node.status().snapshot_index - 4
    assert len((nodes.directory / "1" / "log.jsonl").read_bytes().splitlines()) <= 16


def test_proposals_that_arrive_during_an_fsync_share_the_next(nodes, pool):
    node, disk, pause = nodes.start(), nodes.disks[1], Pause()
    node.read_index(TIMEOUT)
    before, disk.before = disk.count("sync"), pause
    results = [pool.submit(add, node, 0)]
    pause.reached.wait(TIMEOUT)
    results += [pool.submit(add, node, value) for value in range(1, 11)]
    wait_for(lambda: len(node._inbox._tasks) == 10)
    assert node.status().commit_index == 1  # not before it is on disk
    pause.released.set()
    assert sorted(result.result()[0] for result in results) == list(range(2, 13))
    assert disk.count("sync") - before == 2


def test_an_idle_lone_node_never_wakes(nodes):
    node = nodes.start()
    node.read_index(TIMEOUT)
    woke = threading.Event()
    node._core.tick = lambda now: woke.set()
    assert not woke.wait(2 * FAST.election_max)


@pytest.mark.parametrize("value", [b"", float("nan"), {1, 2}, pytest.param("a" * wire.MAX_RECORD_BYTES, id="huge")])
def test_data_that_cannot_be_stored_is_refused_and_does_no_harm(nodes, value):
    node = nodes.start()
    with pytest.raises(ValueError, match="Raft record"):
        add(node, value)
    assert add(node, "a") == (2, 1)


def test_the_state_machine_gets_its_own_copy_of_the_data_as_json_has_it(nodes):
    node = nodes.start()
    add(node, {1: (2,)})
    nodes.machines[1].values[0]["1"].append(3)
    assert node.records(2, 1)[0].data == {"value": {"1": [2]}}


def test_a_node_that_is_not_running_refuses_at_once(nodes):
    node = nodes.make()
    for _ in range(2):
        with pytest.raises(NotLeaderError, match="not running"):
            add(node, "a")
        with pytest.raises(NotLeaderError, match="not running"):
            node.read_index(TIMEOUT)
        node.stop()
    with pytest.raises(RuntimeError):
        node.start()


def test_a_full_disk_refuses_writes_keeps_serving_reads_and_recovers(nodes, caplog):
    node = nodes.start()
    add(node, "a")
    nodes.disks[1].room = 10
    for _ in range(20):
        with pytest.raises(StorageError, match="No space"):
            add(node, "lost")
        assert "No space" in node.status().problem
        assert node.read_index(TIMEOUT) == 2 and node.status().ready
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 1
    nodes.disks[1].room = None
    assert add(node, "b") == (3, 2) and node.status().problem is None


def test_a_node_that_starts_on_a_full_disk_leads_once_there_is_room(nodes):
    node = nodes.make()
    nodes.disks[1].room = 0
    began, before = time.monotonic(), nodes.disks[1].count("write")
    node.start()
    with pytest.raises(StorageError, match="No space"):
        add(node, "lost")
    wait_for(lambda: nodes.disks[1].count("write") >= before + 3)
    assert time.monotonic() - began >= 2 * FAST.election_min  # it waits between its tries
    nodes.disks[1].room = None
    assert nodes.write("a") == (2, 1)


def test_a_snapshot_that_does_not_fit_loses_nothing(nodes):
    node = nodes.start(snapshot_every=2)
    node.read_index(TIMEOUT)
    nodes.disks[1].fail("rename")
    add(node, "a")
    wait_for(lambda: node.status().problem)
    add(node, "b")
    node.stop()
    nodes.start().read_index(TIMEOUT)
    assert (nodes.machines[1].restored_at, nodes.machines[1].values) == (None, ["a", "b"])


def test_a_failed_fsync_is_not_retried_and_the_node_says_that_it_has_stopped(nodes):
    changes = []
    node, disk = nodes.start(on_change=changes.append), nodes.disks[1]
    add(node, "a")
    disk.fail("sync")
    with pytest.raises(OutcomeUnknownError):
        add(node, "unknown")
    disk.before, steps = lambda *_: None, len(disk.history)
    with pytest.raises(StorageError, match="stopped taking part.*restart"):
        add(node, "lost")
    node.stop()
    assert len(disk.history) == steps
    assert (changes[-1].state, changes[-1].commit_index) == (RaftState.FOLLOWER, 2) and "sync" in changes[-1].problem
    add(nodes.start(), "b")
    assert nodes.machines[1].values == ["a", "unknown", "b"]


def test_a_state_machine_that_fails_stops_the_node_and_no_snapshot_hides_it(nodes):
    node = nodes.start()
    with pytest.raises(OutcomeUnknownError):
        node.propose("add", {}, TIMEOUT)
    assert "KeyError" in wait_for(lambda: node.status().problem)
    node.stop()
    assert not list((nodes.directory / "1").glob("snapshot*"))


def test_a_failing_on_change_does_no_harm(nodes):
    assert add(nodes.start(on_change=lambda status: 1 / 0), "a") == (2, 1)


# Three nodes.


def test_a_bad_message_raises_and_changes_nothing(nodes):
    node = nodes.start(1, 3, NEVER)
    for bad in (None, {"term": 9}, wire.encode(RequestVote(7, 9, 0, 0)), wire.encode(RequestVote(1, 9, 0, 0))):
        with pytest.raises(ValueError):
            node.receive(bad)
    node.receive(wire.encode(RequestVote(2, 1, 0, 0)))
    assert wait_for(lambda: nodes.sent) == [
        {"kind": "vote_reply", "sender": 1, "term": 1, "granted": True, "pre_vote": False}
    ]


def test_while_the_disk_stalls_nothing_is_sent_and_receive_neither_blocks_nor_hoards(nodes):
    node, pause = nodes.start(1, 3, NEVER), Pause()
    nodes.disks[1].before = lambda operation, path: (operation, path.name) == ("sync", "log.jsonl") and pause()
    node.receive(wire.encode(AppendEntries(2, 1, 1, 0, 0, records(1), 0)))
    pause.reached.wait(TIMEOUT)
    for _ in range(MAX_WAITING + 10):
        node.receive(wire.encode(RequestVote(3, 1, 0, 0)))
    assert (nodes.sent, len(node._inbox._tasks)) == ([], MAX_WAITING)
    pause.released.set()
    assert wait_for(lambda: nodes.sent)[0]["match_index"] == 1


def test_concurrent_proposals_are_applied_in_one_order_everywhere(nodes, pool):
    leader = nodes.start_three_led_by_node_1(snapshot_every=20)
    results = list(pool.map(lambda value: add(leader, value), range(100)))
    nodes.agree_on(*sorted(range(100), key=results.__getitem__))
    assert leader.read_index(TIMEOUT) == 101
    with pytest.raises(NotLeaderError) as caught:
        add(nodes.nodes[2], "a")
    assert caught.value.leader == 1


def test_the_others_carry_on_without_a_leader_that_is_cut_off_and_it_rejoins(nodes):
    nodes.start_three()
    nodes.write("a")
    old = nodes.leader()
    nodes.cut = {old.node_id}
    with pytest.raises((OutcomeUnknownError, NotLeaderError)):
        add(old, "lost")
    with pytest.raises(NotLeaderError):
        old.read_index(TIMEOUT)
    nodes.write("b")
    nodes.cut = set()
    nodes.agree_on("a", "b")


def test_a_leader_that_was_frozen_resumes_as_a_follower(nodes):
    nodes.start_three()
    nodes.write("a")
    old, pause = nodes.leader(), Pause()
    old._inbox.put(pause)
    pause.reached.wait(TIMEOUT)
    nodes.cut = {old.node_id}
    nodes.write("b")
    nodes.cut = set()
    pause.released.set()
    nodes.agree_on("a", "b")


def test_a_cluster_restarts_with_everything(nodes):
    nodes.start_three()
    nodes.write("a")
    for node in nodes.nodes.values():
        node.stop()
    nodes.start_three()
    nodes.write("b")
    nodes.agree_on("a", "b")


def test_without_a_majority_callers_time_out_and_stop_releases_those_that_wait(nodes, pool):
    leader = nodes.start_three_led_by_node_1()
    nodes.cut = {1}
    with pytest.raises(NotLeaderError, match="could not confirm"):
        leader.read_index(0.02)
    with pytest.raises(OutcomeUnknownError, match="may yet"):
        add(leader, "a", timeout=0.02)
    write, read = pool.submit(add, leader, "b", 1e9), pool.submit(leader.read_index, float("inf"))
    wait_for(lambda: leader.records(leader.status().last_index, 1)[0].data == {"value": "b"})
    leader.stop()
    assert (type(write.exception(TIMEOUT)), type(read.exception(TIMEOUT))) == (OutcomeUnknownError, NotLeaderError)


def test_a_slow_state_machine_holds_up_reads_but_not_heartbeats(nodes, pool):
    leader, pause = nodes.start_three_led_by_node_1(), Pause()
    nodes.machines[1].before_apply = pause
    write = pool.submit(add, leader, "a")
    pause.reached.wait(TIMEOUT)
    read, sent = pool.submit(leader.read_index, TIMEOUT), len(nodes.sent)
    wait_for(lambda: len(nodes.sent) > sent + 20)
    assert not read.done() and (leader.status().commit_index, leader.status().applied_index) == (2, 1)
    pause.released.set()
    assert (write.result(), read.result()) == ((2, 1), 2)


def test_a_wiped_node_that_is_forgotten_from_inside_apply_gets_a_snapshot(nodes):
    leader = nodes.start_three_led_by_node_1(snapshot_every=5, keep_records=2)
    for value in range(12):
        add(leader, value)
    nodes.agree_on(*range(12))
    wait_for(lambda: leader.status().first_index > 1)
    nodes.nodes[3].stop()
    nodes.disks[3].remove(nodes.directory / "3")
    nodes.start(3, 3, NEVER)
    nodes.machines[1].before_apply = lambda record: leader.forget_peer(3)
    add(leader, 12)
    nodes.agree_on(*range(13))
    assert nodes.machines[3].restored_at is not None


def test_a_follower_with_a_full_disk_confirms_nothing_and_catches_up_later(nodes, caplog):
    leader = nodes.start_three_led_by_node_1()
    nodes.disks[3].room, before = 0, nodes.disks[3].count("write")
    add(leader, "a")
    wait_for(lambda: nodes.disks[3].count("write") > before + 5)
    status = nodes.nodes[3].status()
    assert (status.last_index, status.leader, leader._core.progress[3].match_index) == (1, 1, 1) and status.problem
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 1
    nodes.disks[3].room = None
    nodes.agree_on("a")
    assert nodes.nodes[3].status().problem is None


def test_a_leader_with_a_full_disk_refuses_the_write_and_steps_down(nodes):
    leader = nodes.start_three_led_by_node_1()
    nodes.disks[1].room = 0
    with pytest.raises(StorageError):
        add(leader, "lost")
    wait_for(lambda: leader.status().state is RaftState.FOLLOWER)
    assert "lost" not in json.dumps(nodes.sent) and leader.status().last_index == 1
