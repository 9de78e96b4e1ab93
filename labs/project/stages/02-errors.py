from labkit.project import Node, Trial


def run(t: Trial) -> None:
    broker = Node(t).start()
    client = broker.connect()

    t.rule(1)
    for request in (t.word().upper(), f"{t.word()} {t.text()}", f"PING{t.word().upper()}", f'{t.word()}"\\'):
        client.refused(request, "UNKNOWN_COMMAND")
        client.ok("PING")

    t.rule(2)
    mixed = "".join(t.random.choice([letter, letter.upper()]) for letter in "ping")
    for request in ("ping", mixed, "  PING", "PING \t ", "\tPing\t"):
        client.ok(request)

    t.rule(3)
    for request in (f"PING {t.word()}", f"ping\t{t.word()}", f"QUIT {t.word()}"):
        client.refused(request, "BAD_REQUEST")

    t.rule(4)
    for line in ("", " \t ", f"# {t.text()}", "#PING"):
        client.send_bytes(f"{line}\n".encode())
        t.require(client.is_silent_for(0.05), f"the line {line!r} got a reply, or ended the connection")
        client.ok("PING")

    t.rule(5)
    client.expect_replies_to("# a line that is not UTF-8")
    client.send_bytes(t.word().encode() + t.random.choice([b"\xe9 x", b"\xc3(", b"\x80"]) + b"\n")
    client.read().expect("BAD_REQUEST")
    client.ok("PING")

    t.rule(6)
    client.ok("QUIT")
    client.expect_end()
    broker.connect().ok("PING")
