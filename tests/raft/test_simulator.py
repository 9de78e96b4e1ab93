import functools
import subprocess
import sys
from pathlib import Path

import pytest

from raft import __main__ as command_line
from raft.log import RaftRecord
from raft.sim import Network, SafetyChecker, SimNode, Violation, World, simulate
from raft.sim.run import Digest
from tests.raft.planted import PLANTED, CommitsWithoutMajority
from tests.raft.scripted import Cluster, leader_with

ROOT = Path(__file__).parents[2]


@functools.cache
def result_of(seed, nodes):
    return simulate(seed, nodes)


def assert_clean(nodes, seeds):
    for seed in seeds:
        result = result_of(seed, nodes)
        assert result.failure is None, result.report


@pytest.mark.parametrize("nodes, count", [(1, 60), (2, 50), (3, 75), (4, 5), (5, 10)])
def test_every_rule_holds(nodes, count):
    assert_clean(nodes, range(count))


@pytest.mark.slow
@pytest.mark.parametrize("nodes, count", [(3, 600), (5, 200)])
def test_every_rule_holds_for_many_more_seeds(nodes, count):
    assert_clean(nodes, range(1000, 1000 + count))


def test_the_runs_meet_every_kind_of_fault():
    text = "\n".join(line for seed in range(30) for line in result_of(seed, 3).trace)
    for sign in (
        "crashes\n",
        "middle of saving",
        "paused",
        "one way",
        "cut between",
        "is full",
        "installs",
        "no longer",
    ):
        assert sign in text


def test_a_seed_replays_exactly():
    assert simulate(7) == result_of(7, 3) != result_of(8, 3)


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug):
    failure = next(failure for seed in range(300) if (failure := simulate(seed, rules=bug).failure))
    assert failure.rule in bug.breaks


def test_the_checker_notices_two_leaders_of_one_term():
    checker, first, second = SafetyChecker(), leader_with(), leader_with(node_id=2)
    checker.turn_saved(first, first.take_output())
    with pytest.raises(Violation, match="Election Safety: nodes 1 and 2 both lead term 1"):
        checker.turn_saved(second, second.take_output())


def test_the_checker_notices_a_leader_that_cuts_its_own_log():
    cluster = Cluster(3)
    cluster.elect(1)
    cluster.propose(1, 2)
    cluster.cores[1].log.truncate_from(3)
    with pytest.raises(Violation, match="Leader Append-Only"):
        cluster.heartbeat(1)


def test_the_checker_notices_a_leader_without_a_committed_record():
    cluster = Cluster(3)
    cluster.elect(1)
    cluster.propose(1)
    cluster.deliver_all(1, 2)
    cluster.cores[2].is_up_to_date = lambda request: True
    with pytest.raises(Violation, match="Leader Completeness: node 3 leads term 2 without record 2"):
        cluster.elect(3, 2)


def lone_node(seed):
    world = World(seed)
    node = SimNode(1, [1], world, SafetyChecker(), None, Digest)
    node.start()
    world.run(1)
    return world, node


def test_a_crash_keeps_any_part_of_an_unsynced_write_and_tells_the_callers_nothing_false():
    kept = set()
    for seed in range(20):
        world, node = lone_node(seed)
        outcomes = []
        node.set_trap(0, node.crash)
        for _ in range(2):
            node.propose("x", {}, outcomes.append)
        world.run(1)
        assert [type(outcome).__name__ for outcome in outcomes] == ["OutcomeUnknownError"] * 2
        kept.add(node.disk.log.last_index - 1)
    assert kept == {0, 1, 2}


def test_a_wiped_simulated_node_catches_up_once_it_is_forgotten():
    world, checker, nodes = World(1), SafetyChecker(), {}
    network = Network(world)

    def send(to, message):
        network.send(message.sender, to, lambda: nodes[to].receive(message))

    for node in (1, 2, 3):
        nodes[node] = SimNode(node, [1, 2, 3], world, checker, send, Digest)
        nodes[node].start()
    world.run(5)
    leader = nodes[nodes[1].status().leader]
    victim = nodes[leader.node_id % 3 + 1]
    victim.wipe()
    victim.start()
    leader.forget_peer(victim.node_id)
    world.run(1)
    assert victim.disk.log.records == [RaftRecord(1, leader.core.term, "no_op", {})]


def test_a_failure_prints_the_rule_a_short_trace_and_the_replay_command(monkeypatch, capsys):
    monkeypatch.setattr(command_line, "simulate", functools.partial(simulate, rules=CommitsWithoutMajority))
    assert command_line.main(["--seeds", "4-9", "--nodes", "5"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("BROKEN: Leader Completeness") and 3 < len(lines) < 30
    assert lines[-1] == "Replay with: python3 -m raft --seed 4 --nodes 5"


def test_the_command_prints_the_same_quiet_trace_in_any_process():
    done = subprocess.run([sys.executable, "-m", "raft", "--seed", "1"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[1:-1] == result_of(1, 3).trace
    assert "is elected leader" in done.stdout and "heartbeat" not in done.stdout


def test_the_manual_shows_a_real_run():
    shown = (ROOT / "docs" / "raft.md").read_text(encoding="utf-8").split("--seed 1\n...\n")[1].split("\n...\n")[0]
    assert shown in "\n".join(result_of(1, 3).trace)


def test_a_range_of_seeds_prints_one_line(capsys):
    assert command_line.main(["--seeds", "1-3"]) == 0
    assert capsys.readouterr().out == "every rule held for seeds 1 to 3, with --nodes 3\n"


@pytest.mark.parametrize("arguments", ["--seed x", "--seed -1", "--nodes 0", "--seeds 5-1", "--seed 1 --seeds 1-2"])
def test_bad_arguments_get_the_usage(arguments, capsys):
    with pytest.raises(SystemExit) as caught:
        command_line.main(arguments.split())
    assert caught.value.code == 2 and "usage: python3 -m raft" in capsys.readouterr().err


def test_a_closed_pipe_gives_no_traceback():
    command = [sys.executable, "-m", "raft"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
