from labkit.project import Node, Trial


def run(t: Trial) -> None:
    t.rule(1)
    broker = Node(t).start()
    client = broker.connect()
    t.require(client.is_silent_for(0.1), "the broker sent something, or hung up, before it was asked")

    t.rule(2)
    client.ok("PING")

    t.rule(3)
    for _ in range(t.random.randint(3, 9)):
        client.ok("PING")
    t.require(client.is_silent_for(0.1), "the broker sent more than one reply to a request, or hung up")
    client.close()

    t.rule(4)
    for _ in range(t.random.randint(2, 5)):
        broker.connect().close()
        client = broker.connect()
        client.ok("PING")
        client.close()
