from labkit.project import Node, Trial


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()
    client.ok("PING")

    t.rule(1)
    for request, code in (("PING", "OK"), (f"{t.word()[:3]}日é", "UNKNOWN_COMMAND")):
        client.expect_replies_to(request)
        for byte in request.encode():
            client.send_bytes(bytes([byte]))
            t.require(client.is_silent_for(0.02), "a reply came, or the connection ended, before the newline")
        client.send_bytes(b"\n")
        client.read().expect(code)

    t.rule(2)
    for count in (3, t.random.randint(200, 400)):
        kinds = [("PING", "OK"), (t.word(), "UNKNOWN_COMMAND"), (f"PING {t.word()}", "BAD_REQUEST")]
        exchanges = t.random.choices(kinds, k=count)
        client.send(*(request for request, _ in exchanges))
        for _, code in exchanges:
            client.read().expect(code)
    client.expect_replies_to("PING", "PING")
    client.send_bytes(b"PING\nPI")
    client.read().expect("OK")
    client.send_bytes(b"NG\n")
    client.read().expect("OK")

    t.rule(3)
    client.expect_replies_to("PING")
    client.send_bytes(b"\r\nPING\r\n")
    client.read().expect("OK")

    t.rule(4)
    client.ok(" " * t.random.randint(300_000, 900_000) + "PING")
    client.refused(t.word(), "UNKNOWN_COMMAND")
    client.close()

    t.rule(5)
    for unfinished in ("", "PING"):
        client = broker.connect()
        client.send("PING", t.word())
        if unfinished:
            client.expect_replies_to(f"{unfinished}    # with no newline")
            client.send_bytes(unfinished.encode())
        client.finish_sending()
        for code in ("OK", "UNKNOWN_COMMAND", *["BAD_REQUEST"] * bool(unfinished)):
            client.read().expect(code)
        client.expect_end()
        client.close()
