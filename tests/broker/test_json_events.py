"""`--json-events`: how a broker process tells its parent what it does."""

import logging
import re
import socket
import subprocess
import sys

import pytest

from broker.cli.local_cluster import BrokerProcess
from broker.cli.output import Output, decode_event, encode_event
from storage.events import Event, EventKind, EventLog
from tests.support.brokers import ROOT, free_ports


def run(*arguments):
    events = []
    process = BrokerProcess([*map(str, arguments)], events.append)
    try:
        assert process.ready_or_exited.wait(60)
        process.ask_to_stop()
    finally:
        process.finish(timeout=30)
    return process, [line for event in events for line in event.text.split("\n")], events


def test_the_ready_event_has_the_addresses(tmp_path):
    process, lines, events = run("--port", 0, "--admin-port", 0, "--data-dir", tmp_path)
    [ready] = [event.facts for event in events if "ready" in event.facts]
    assert f"Mini-Kafka broker 1 is ready on {ready['address']}, with its data in {tmp_path}" in lines
    assert f"Dashboard: {ready['dashboard_url']}" in lines and process.dashboard_url == ready["dashboard_url"]
    assert {"node": 1, "term": 1, "leader": 1} in [event.facts for event in events if event.kind is EventKind.ELECTION]


def test_the_lines_are_those_that_people_get(tmp_path):
    options = ["--port", str(*free_ports(1)), "--admin-port", "off", "--data-dir"]
    _, relayed, _ = run(*options, tmp_path / "a")
    command = [sys.executable, "-m", "broker", "--stop-with-stdin", *options, str(tmp_path / "b")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as plain:
        printed = [plain.stdout.readline(), plain.stdout.readline()]
        printed += plain.communicate(timeout=30)[1].splitlines()
    assert comparable(relayed, tmp_path / "a") == comparable(printed, tmp_path / "b")


def comparable(lines, directory):
    return sorted(re.sub(r"^[0-9:.]{12} ", "TIME ", line.rstrip().replace(str(directory), "DIR")) for line in lines)


@pytest.mark.parametrize("mistake, reason", [([], "is in use"), (["--node-id", "x"], "is not a whole number")])
def test_a_failed_start_is_one_event_with_the_reason(tmp_path, mistake, reason):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process, lines, [event] = run("--port", taken.getsockname()[1], "--data-dir", tmp_path, *mistake)
    assert event.kind is EventKind.PROBLEM and reason in event.facts["start_error"]
    assert not process.ready and lines == [f"error: {process.last_words}"]


def test_an_event_survives_the_pipe_and_any_other_line_becomes_a_note():
    event = Event(EventKind.TOPIC, "two\nlines, ü", logging.INFO, {"index": 7})
    assert "\n" not in encode_event(event) and decode_event(encode_event(event)) == event
    for line in ("Traceback (most recent call last):", "", "7", '{"kind": "topic"}'):
        assert decode_event(line) == Event(EventKind.NOTE, line, logging.WARNING, {})


def test_a_bug_keeps_its_traceback(caplog):
    try:
        raise KeyError("lost")
    except KeyError:
        EventLog("broker").exception("it failed")
    event = decode_event(Output(as_json=True).format(caplog.records[0]))
    assert event.kind is EventKind.PROBLEM
    assert re.fullmatch(r"\S+ it failed\nTraceback.*KeyError: 'lost'", event.text, re.DOTALL)
