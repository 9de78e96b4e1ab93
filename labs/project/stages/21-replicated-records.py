import time

from labkit.project import Cluster, History, Session, Trial, compact, fetched_records


def run(t: Trial) -> None:
    cluster = Cluster(t).start()
    session, history, topic = Session(cluster), History(), t.word()
    partitions = (0, 1)

    def write(partition: int, among: list[int] | None = None) -> int:
        """Until a batch is acknowledged, each time with new values. Returns the node that took it."""
        for send in session.tries(f"a write to partition {partition}", among):
            batch = history.write("the writer", partition, [t.word() for _ in range(t.random.randint(1, 3))])
            if len(batch.values) == 1:
                batch.hear(send(f"PRODUCE {topic} {partition} {batch.values[0]}"))
            else:
                batch.hear(send(f"PRODUCE_BATCH {topic} {partition} {compact([{'value': v} for v in batch.values])}"))
            if batch.offset is not None:
                break
        return session.node

    def write_to_all(times: int, among: list[int] | None = None) -> None:
        for partition in partitions * times:
            write(partition, among)

    def check_logs(among: list[int]) -> None:
        history.check({partition: session.read_whole_log(topic, partition, history, among) for partition in partitions})

    def check_copies() -> None:
        for partition in partitions:
            log = session.read_whole_log(topic, partition, history)
            for node in cluster.ids:
                session.expect_copy(node, topic, partition, log)

    t.rule(1)
    session.insist(f"CREATE_TOPIC {topic} {len(partitions)}")
    for node in cluster.ids:
        session.node = node
        write_to_all(2)
    check_logs(cluster.ids)

    t.rule(2)
    check_copies()

    t.rule(3)
    leader = write(0)
    cluster.kill(leader)
    write_to_all(2)
    check_logs(cluster.others(leader))
    cluster.start(leader)
    check_copies()

    t.rule(4)
    leader = write(0)
    lonely, reader = cluster.nodes[leader].connect(), Session(cluster)
    end = len(session.read_whole_log(topic, 0, history))
    cluster.cut([leader])
    ghost = history.write("a client of the node that is cut off", 0, [t.word()])
    lonely.send(f"PRODUCE {topic} 0 {ghost.values[0]}")
    t.pause(0.2)
    shown = reader.attempt(leader, f"FETCH {topic} 0 {end}", 0.5)
    if shown and shown.code == "OK" and ghost.values[0] in [record["value"] for record in fetched_records(shown, end)]:
        t.fail(f"node {leader} is cut off from both the others, and shows a record that it alone has", ghost.values[0])
    write_to_all(2, cluster.others(leader))
    code = lonely.code_so_far()
    if code == "OK":
        t.fail(f"node {leader} is cut off from both the others, and has answered OK", ghost.values[0])
    ghost.may_have_landed = code == "OUTCOME_UNKNOWN"
    cluster.heal()
    write_to_all(1)
    check_logs(cluster.ids)
    check_copies()

    t.rule(5)
    leader = cluster.controller()
    behind, witness = t.random.sample(cluster.others(leader), 2)
    cluster.cut([behind])
    cut_at = time.monotonic()
    write_to_all(3, [leader, witness])
    t.pause(cut_at + 3.0 - time.monotonic())  # by now the node that is behind is eager to be elected
    cluster.kill(leader, witness)
    cluster.heal()
    cluster.start(witness)
    cluster.controller([behind, witness])
    cluster.start(leader)
    write_to_all(1)
    check_logs(cluster.ids)
    check_copies()
