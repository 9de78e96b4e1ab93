"""Who may ask, and what becomes of requests that are wrong, huge or slow."""

import contextlib
import socket

import pytest

from broker import BrokerConfig
from broker.dashboard import server, web
from broker.dashboard.guards import Guards
from client.errors import MiniKafkaError
from tests.broker.dashboard.admin_port import AdminPort
from tests.support.brokers import ROOT, Brokers, free_ports, wait_until

TOKEN = "sésame à 日本"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Brokers(tmp_path_factory.mktemp("guarded"), admin_port=0, token=TOKEN) as brokers:
        assert AdminPort(brokers.servers[1], TOKEN).command("CREATE_TOPIC orders")["ok"]
        yield brokers.servers[1]


@pytest.fixture
def admin(guarded):
    return AdminPort(guarded, TOKEN)


def connect(admin):
    return socket.create_connection(("127.0.0.1", admin.port), timeout=30)


def send_raw(admin, data):
    with connect(admin) as sock, sock.makefile("rb") as file:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        return file.read()


def test_the_token_guards_all_but_the_empty_page_and_the_health_check(guarded, admin):
    for stranger in (AdminPort(guarded), AdminPort(guarded, "wrong")):
        for url, route in guarded.dashboard.api.routes.items():
            reply = stranger.request(route.method, url, "{}" if route.method == "POST" else None, JSON)
            assert reply.status == (401 if url.startswith(("/api/", "/metrics")) else 200), url
    assert AdminPort(guarded).get("/api/state", token=TOKEN).headers["WWW-Authenticate"] == "Bearer"
    assert admin.ok("/api/state")["needs_token"]
    assert admin.command("LIST_TOPICS")["ok"]


def test_only_this_brokers_names_are_accepted_as_host(admin):
    for host in ("localhost:1234", "LOCALHOST.", "127.0.0.1", "[::1]:8080"):
        assert admin.get("/api/state", {"Host": host}).status == 200, host
    for host in ("other.example", "127.0.0.1.other.example:80", "localhost@other.example", "localhost:x", ""):
        assert admin.get("/", {"Host": host}).error == (403, "FORBIDDEN"), host
    assert b" 403 " in send_raw(admin, b"GET / HTTP/1.0\r\n\r\n")


def test_an_advertised_name_is_one_of_them():
    guards = Guards(BrokerConfig(advertise=("Lab.example", 9092)))
    guards.check_host("lab.example:8080")
    with pytest.raises(MiniKafkaError, match="--advertise"):
        guards.check_host("other.example:8080")


def test_a_page_from_elsewhere_can_neither_read_nor_write(admin):
    for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"http://localhost:{admin.port}"):
        assert admin.get("/api/state", {"Origin": origin}).error == (403, "FORBIDDEN")
        assert admin.post("/api/command", {"Origin": origin}, line="DELETE_TOPIC orders").error == (403, "FORBIDDEN")
    as_a_form = admin.post("/api/command", {"Content-Type": "text/plain"}, line="DELETE_TOPIC orders")
    assert as_a_form.error == (400, "BAD_REQUEST")
    own = admin.post("/api/command", {"Origin": f"http://127.0.0.1:{admin.port}"}, line="LIST_TOPICS")
    assert "orders" in own.body["reply"]


def test_the_page_is_its_own_files_and_nothing_else(admin):
    page = admin.get("/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert admin.get("/app.js").headers["Content-Type"] == "text/javascript; charset=utf-8"
    head = admin.request("HEAD", "/")
    assert (head.body, head.headers["Content-Length"]) == ("", page.headers["Content-Length"])
    for url in ("/__init__.py", "/../server.py", "/%2e%2e/server.py", "/static/app.js", "/api/"):
        assert admin.get(url).error == (404, "NOT_FOUND")
    for script in (ROOT / "broker" / "dashboard" / "static").glob("*.js"):
        assert "innerHTML" not in script.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("url", "status", "words"),
    [
        ("/api/state?limit=0", 400, "from 1 to 200"),
        ("/api/state?skip=-1", 400, "whole number"),
        ("/api/state?skip=1_0", 400, "whole number"),
        ("/api/state?skip=" + "9" * 5000, 400, "whole number"),
        ("/api/state?limt=3", 400, "did you mean 'limit'?"),
        ("/api/records?partition=0", 400, "topic is missing"),
        ("/api/records?topic=order&partition=0", 404, "did you mean 'orders'?"),
        ("/api/records?topic=%ff%00&partition=0", 404, "no topic"),
        ("/api/records?topic=orders&partition=1", 404, "only partition 0"),
        ("/api/records?topic=orders&partition=0&node_id=2", 400, "has no replica"),
        ("/api/location?topic=orders&partition=0", 400, "offset is missing"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_query_is_told_what_is_wrong(admin, url, status, words):
    reply = admin.get(url)
    assert reply.status == status and words in reply.body["message"]


def test_a_bad_body_is_refused(admin):
    for body in (b"{", b"[]", b"\xff", b'{"line":5}', b'{"lines":"PING"}', b"[" * 60_000, b'{"line":NaN}', b""):
        assert admin.request("POST", "/api/command", body, JSON).error == (400, "BAD_REQUEST"), body[:20]
    assert admin.post("/api/command", line="x" * web.MAX_BODY_BYTES).error == (413, "TOO_LARGE")


def test_what_is_not_a_whole_request_gets_one_refusal(admin):
    post = b"POST /api/heal HTTP/1.1\r\nHost: localhost\r\n"
    for data in (
        b"LIST_TOPICS\n",
        b"\x16\x03\x01\x02\x00\n",
        b"BREW / HTTP/1.1\r\n\r\n",
        b"GET /" + b"x" * 70_000 + b" HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 200 + b"\r\n",
        post + b"Content-Length: -1\r\n\r\n",
        post + b"Content-Length: 10\r\n\r\n{}",
        post + b"Transfer-Encoding: chunked\r\n\r\nGET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ):
        reply = send_raw(admin, data)
        assert reply.count(b"HTTP/1.1 ") == 1 and b'"code":"BAD_REQUEST"' in reply, data[:50]


def test_a_client_that_drips_its_request_is_dropped(admin, monkeypatch):
    monkeypatch.setattr(web, "REQUEST_SECONDS", 0.2)

    def dropped():
        sock.sendall(b"x")
        with contextlib.suppress(TimeoutError):
            return sock.recv(1) == b""

    with connect(admin) as sock:
        sock.sendall(b"GET /")
        sock.settimeout(0.02)
        wait_until(dropped)


def test_connections_are_bounded(guarded, admin, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(server, "_QUEUEING", 0.01)
    wait_until(lambda: not guarded.dashboard._open)
    with connect(admin), connect(admin), connect(admin) as third:
        assert b"TOO_MANY_CONNECTIONS" in third.recv(4096)
    wait_until(lambda: not guarded.dashboard._open)
    assert admin.ok("/healthz")["status"] == "ok"


def test_a_taken_port_is_swapped_for_one_that_no_neighbour_wants(tmp_path, caplog):
    [port] = free_ports(1)
    with socket.create_server(("127.0.0.1", port)), Brokers(tmp_path, admin_port=port) as brokers:
        moved = AdminPort(brokers.servers[1])
        assert moved.port > port and (moved.port - port) % 100 == 0
        assert brokers.servers[1].dashboard_url == f"http://127.0.0.1:{moved.port}/"
        assert moved.ok("/api/state")["nodes"][0]["admin_port"] == moved.port
        assert f"admin port {port} is taken, so the dashboard is on port {moved.port}" in caplog.text
