from functools import partial

from labkit.project import Client, Node, Trial


def run(t: Trial) -> None:
    broker = Node(t).start()

    t.rule(1)
    clients = []
    for _ in range(t.random.randint(70, 90)):
        clients.append(broker.connect())
        clients[-1].ok("PING")
    t.random.shuffle(clients)

    t.rule(2)
    halves = clients[:5]
    for client in halves:
        client.send_bytes(b"PI")
    t.pause(0.05)
    for client in clients[5:]:
        client.ok("PING")
    for client in halves:
        client.expect_replies_to("NG")
        client.send_bytes(b"NG\n")
        client.read().expect("OK")

    def talk(client: Client, exchanges: list[tuple[str, str]]) -> None:
        for request, code in exchanges:
            client.ask(request).expect(code)

    t.rule(3)
    kinds = [("PING", "OK"), (t.word(), "UNKNOWN_COMMAND")]
    t.together([partial(talk, client, t.random.choices(kinds, k=30)) for client in clients[:12]])

    t.rule(4)
    for client in clients[:10]:
        client.send_bytes(b"PING\n" * t.random.choice([0, 500]) + b"PI")
        client.reset()
    t.pause(0.1)
    for client in [*clients[10:20], broker.connect()]:
        client.ok("PING")
