"""Sockets that misbehave, the connection limit, and the token."""

import contextlib
import gc
import json
import random
import socket
import struct
import threading
import tracemalloc

import pytest

from broker import BrokerConfig
from broker.runtime.fair_lock import FairLock
from client.cluster.connection import Connection
from client.commands import BY_NAME, KafkaCommand
from client.errors import MiniKafkaError
from tests.support.brokers import Brokers, Talker, wait_until


def exchange(port, data):
    """Send, half-close, and read to the end."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: sock.recv(65536), b""))


def test_an_unterminated_last_line_is_refused_and_not_run(single, talk):
    first, second = exchange(single.port, b"PRODUCE orders 0 whole\r\nPRODUCE orders 0 half a li").splitlines()
    assert first.startswith(b"OK ") and second.startswith(b"ERR BAD_REQUEST ")
    assert talk.ok("FETCH orders 0 0").values == ["whole"]


def test_nothing_after_quit_is_run(single, talk):
    assert exchange(single.port, b"QUIT\n" + b"PRODUCE orders 0 x\n" * 50_000) == b"OK {}\n"
    assert talk.ok("OFFSETS orders 0")["log_end"] == 0


def test_a_web_page_cannot_post_commands(single, talk):
    reply = exchange(single.port, b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nDELETE_TOPIC orders\n")
    assert reply.startswith(b"HTTP/1.1 400") and b"dashboard" in reply
    assert talk.ok("LIST_TOPICS")["topics"] == ["orders"]


def test_an_endless_line_is_refused_before_it_ends_and_the_connection_goes_on(tmp_path):
    with Brokers(tmp_path, max_request_bytes=10_000) as brokers:
        talker = brokers.talk()
        talker.socket.sendall(b"PRODUCE orders 0 " + b"x" * 50_000)
        assert talker.read().code == "TOO_LARGE"
        talker.send(b"x" * 5_000_000, "PING")
        assert talker.read().code == "OK"


def test_resets_leave_no_trace(single, talk):
    for data in (b"", b"PRODUCE ord", b"HELP\n" * 2000, b"\xc0MK\x01\0\0"):
        with socket.create_connection(("127.0.0.1", single.port)) as sock:
            sock.sendall(data)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: talk.ok("STATS")["connections"] == 1)


@pytest.mark.parametrize("seed", range(4))
def test_scrambled_requests_get_errors_and_never_an_internal_one(single, talk, seed):
    rng = random.Random(seed)
    examples = [command.example.split() for name, command in BY_NAME.items() if name != "QUIT"]
    words = [word for example in examples for word in example[1:]]
    words += ["-1", "0", "1", "3", "9" * 18, "9" * 5000, "1_0", "NaN", '"\\ud800"', "[" * 5000, "é", "=", "--", ","]
    options = sorted({name for command in BY_NAME.values() for name in command.arguments} - {"wait_ms"})
    for _ in range(400):
        request = list(rng.choice(examples))
        for _ in range(rng.randrange(3)):
            word = rng.choice(words) if rng.random() < 0.6 else f"{rng.choice(options)}={rng.choice(words)}"
            place = rng.randint(1, len(request))
            request[place : place + rng.randrange(2)] = [word]
        assert talk.ask(" ".join(request)).code != "INTERNAL_ERROR", request
    for first in (b"\xc0MK\x01", b"\0", b"\xff", b"P"):
        with contextlib.suppress(ConnectionError):
            assert b"INTERNAL_ERROR" not in exchange(single.port, first + rng.randbytes(3000))
    single.restart()  # whatever was accepted can also be read back
    single.ok("LIST_TOPICS")


def test_past_the_connection_limit_clients_are_told_and_later_let_in(tmp_path):
    with Brokers(tmp_path, max_connections=3) as brokers:
        held = [brokers.talk() for _ in range(3)]
        assert all(talker.ok("PING") for talker in held)
        with Talker(brokers.port) as silent:
            assert silent.read().code == "TOO_MANY_CONNECTIONS"
        assert brokers.ask("CREATE_TOPIC t").code == "TOO_MANY_CONNECTIONS"
        with (
            Connection("127.0.0.1", brokers.port, protocol="binary") as binary,
            pytest.raises(MiniKafkaError) as refused,
        ):
            binary.call(KafkaCommand.PING)
        assert refused.value.code == "TOO_MANY_CONNECTIONS"
        held[0].close()
        assert wait_until(lambda: brokers.ask("LIST_TOPICS").fields.get("topics") == [])


def test_long_polls_whose_clients_have_gone_give_up_their_slots_when_those_are_needed(tmp_path):
    with Brokers(tmp_path, max_connections=2) as brokers:
        gone = [brokers.talk(), brokers.talk()]
        gone[0].ok("CREATE_TOPIC t")
        for talker in gone:
            talker.send("FETCH t 0 0 wait_ms=300000")
            talker.close()
        wait_until(lambda: brokers.ask("PING").code == "OK")


def test_refused_requests_are_not_kept(single, talk):
    lines = [f"PRODUCE orders 0 {'x' * 2_000_000}", f"PRODUCE_BATCH orders 0 [{'{},' * 700_000}{{}}]"]
    gc.disable()  # so that a reference cycle would show
    tracemalloc.start()
    try:
        assert [talk.ask(line).code for line in lines * 5] == ["TOO_LARGE"] * 10
        talk.ok("PING")
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < 4_000_000 and peak < 30_000_000


def test_commas_inside_values_do_not_count_as_parts_of_a_batch(talk):
    value = '\\",' * 320_000
    talk.ok(f"PRODUCE_BATCH orders 0 {json.dumps([{'value': value}] * 2)}")
    assert talk.ok("FETCH orders 0 1").values == [value]


def test_a_token_guards_everything_but_ping_and_help(tmp_path):
    with Brokers(tmp_path, token="open sesame") as brokers:
        talker = brokers.talk()
        for name, command in BY_NAME.items():
            if name != "QUIT":
                assert talker.ask(command.example).code == ("OK" if name in ("PING", "HELP") else "UNAUTHORIZED"), name
        talker.ok("AUTH open sesame")
        talker.ok("CREATE_TOPIC t")
        with Connection("127.0.0.1", brokers.port, protocol="binary", token="open sesame") as binary:
            for command in (command for command in KafkaCommand if command.hidden):
                with pytest.raises(MiniKafkaError, match="UNAUTHORIZED"):
                    binary.call(command, body={"token": "open sesame"})


def test_listening_beyond_loopback_takes_a_decision():
    with pytest.raises(ValueError, match="--token-file"):
        BrokerConfig(host="0.0.0.0")
    assert BrokerConfig(host="0.0.0.0", allow_anonymous=True).token is None


def test_the_gate_admits_threads_in_the_order_they_came():
    gate, order = FairLock(), []

    def enter(number):
        with gate:
            order.append(number)

    threads = [threading.Thread(target=enter, args=(number,)) for number in range(10)]
    with gate:
        for number, thread in enumerate(threads):
            thread.start()
            wait_until(lambda number=number: len(gate._queue) > number)
    enter("latecomer")
    for thread in threads:
        thread.join()
    assert order == [*range(10), "latecomer"]
