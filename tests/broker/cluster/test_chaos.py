"""The chaos run's checker catches each kind of violation, and a short run finds none."""

import importlib
import os
import re
import subprocess
import sys

import pytest

from tests.support.brokers import ROOT

PLACE = ("orders", 0)


@pytest.fixture
def rules(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("chaos_run.history")


def history_of(rules, values, acknowledged=("p:0", "p:1", "p:2")):
    """Four records were sent, and the log ended up as `values`. Everyone read just that."""
    log = [rules.Seen(PLACE, offset, value) for offset, value in enumerate(values)]
    return rules.History(
        sent={f"p:{number}": PLACE for number in range(4)},
        acknowledged=[rules.Seen(PLACE, offset, value) for offset, value in enumerate(acknowledged)],
        consumed={"reader": list(log)},
        processed=[*log, *log[1:]],  # the group may repeat itself
        stored=[rules.Stored(PLACE, 2, 2), rules.Stored(PLACE, 3, 2)],
        log=log,
        replicas={PLACE: {1: "same", 2: "same"}},
    )


def failed(rules, history):
    return {name for name, found in rules.check(history).items() if found}


@pytest.mark.parametrize(
    ("values", "acknowledged", "expected"),
    [
        ("p:0 p:1 p:2", "p:0 p:1 p:2", set()),
        ("p:0 p:1 p:2 p:3", "p:0 p:1 p:2", set()),  # an unacknowledged record may be there
        ("p:0 p:1", "p:0 p:1 p:2", {"lost"}),
        ("p:0 p:2", "p:0 p:1", {"lost"}),
        ("p:0 p:1 p:1", "p:0 p:1", {"doubled"}),
        ("p:0 p:2 p:1", "p:0 p:2 p:1", {"reordered"}),
        ("p:0 nonsense", "p:0", {"phantom"}),
    ],
)
def test_the_checker_judges_the_log(rules, values, acknowledged, expected):
    assert failed(rules, history_of(rules, values.split(), acknowledged.split())) == expected


SPOILERS = [
    ("doubled", lambda history: history.consumed["reader"].append(history.log[-1])),
    ("reordered", lambda history: history.consumed["reader"].reverse()),
    ("phantom", lambda history: history.consumed["reader"].append(history.log[0]._replace(offset=3, value="p:3"))),
    ("phantom", lambda history: history.processed.append(history.log[0]._replace(value="p:3"))),
    ("phantom", lambda history: history.sent.update({"p:1": ("orders", 1)})),
    ("skipped by a consumer", lambda history: history.consumed["reader"].pop(1)),
    ("not processed by the group", lambda history: history.processed.pop(0)),
    ("commit lost", lambda history: history.stored.insert(1, history.stored[0]._replace(next_offset=1))),
    ("replicas differ", lambda history: history.replicas[PLACE].update({3: "other"})),
    ("errors", lambda history: history.errors.append("a producer gave up")),
]


@pytest.mark.parametrize(("name", "spoil"), SPOILERS)
def test_the_checker_judges_what_the_clients_saw(rules, name, spoil):
    history = history_of(rules, ["p:0", "p:1", "p:2"])
    spoil(history)
    assert failed(rules, history) == {name}


@pytest.mark.slow
def test_a_violation_fails_the_run_and_keeps_the_data(rules, monkeypatch, tmp_path, capsys):
    chaos = importlib.import_module("chaos")
    monkeypatch.setattr(chaos.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(chaos.signal, "signal", lambda *arguments: None)
    read_log = chaos.Run._read_log
    monkeypatch.setattr(chaos.Run, "_read_log", lambda run, place: read_log(run, place)[1:])
    assert chaos.main(["--faults", "0"]) == 1
    assert re.search(r"^lost +6 ", capsys.readouterr().out, re.MULTILINE)
    [kept] = tmp_path.iterdir()
    assert sorted(path.name for path in kept.iterdir()) == ["node-1", "node-2", "node-3", "run.log"]


@pytest.mark.slow
def test_a_short_run_passes_and_leaves_nothing(tmp_path):
    command = [sys.executable, str(ROOT / "scripts" / "chaos.py"), "--faults", "4", "--seed", "1"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fault 4 of 4" in done.stdout and done.stdout.endswith("PASSED\n")
    assert int(re.search(r"^acknowledged +(\d+)", done.stdout, re.MULTILINE)[1]) > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_run_that_is_interrupted_with_every_broker_down_ends_without_waiting_for_its_clients(tmp_path):
    command = [sys.executable, str(ROOT / "scripts" / "chaos.py"), "--seed", "1"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any("kill every broker" in line for line in run.stdout)
            run.terminate()
            assert run.communicate(timeout=60)[1] == "interrupted; nothing was checked\n"
        finally:
            run.kill()
    assert run.returncode == 130 and not list(tmp_path.iterdir())
