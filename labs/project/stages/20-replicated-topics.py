from functools import partial

from labkit.project import Cluster, Session, Trial


def run(t: Trial) -> None:
    cluster = Cluster(t).start()
    session = Session(cluster)
    topics: dict[str, int] = {}  # those that must exist, with their counts of partitions
    unsure: set[str] = set()

    def create(among: list[int] | None = None) -> None:
        name, count = t.word(), t.random.randint(1, 4)
        session.insist(f"CREATE_TOPIC {name} {count}", among)
        topics[name] = count

    def partitions_at(node: int, name: str) -> int:
        reply = session.insist(f"DESCRIBE_TOPIC {name}", [node])
        rows = reply.get("partitions", list)
        if not all(isinstance(row, dict) and row.get("leader", 0) in (None, *cluster.ids) for row in rows):
            raise reply.wrong("each partition's \"leader\" should be a node's id or null")
        return len(rows)

    def expect_everywhere() -> None:
        def all_agree() -> bool:
            lists = [set(map(str, session.insist("LIST_TOPICS", [node]).get("topics", list))) for node in cluster.ids]
            for node, listed in zip(cluster.ids, lists):
                for name in listed - topics.keys() - unsure:
                    t.fail(f"node {node} has the topic {name}, which was refused or never asked for", name)
            return all(listed == lists[0] >= topics.keys() for listed in lists)

        t.eventually(all_agree, f"the nodes do not all list the same topics, with {', '.join(sorted(topics))}")
        for node in cluster.ids:
            for name, count in topics.items():
                found = partitions_at(node, name)
                t.require(found == count, f"at node {node}, {name} has {found} partitions, and should have {count}")

    t.rule(1)
    for node in cluster.ids:
        session.node = node
        create()
    expect_everywhere()

    t.rule(2)
    rivals = {count: Session(cluster) for count in range(1, 7)}
    for name in [t.word() for _ in range(3)]:
        asks = [partial(rivals[n].attempt, 1 + n % 3, f"CREATE_TOPIC {name} {n}", t.timeout) for n in rivals]
        winners = [count for count, reply in zip(rivals, t.together(asks)) if reply and reply.code == "OK"]
        if len(winners) > 1:
            t.fail(f"{len(winners)} clients were told that they had created {name}", name)
        if winners:
            topics[name] = winners[0]
        unsure.add(name)
    expect_everywhere()

    t.rule(3)
    absent = t.random.choice(cluster.others(cluster.controller()))
    cluster.kill(absent)
    for _ in range(t.random.randint(2, 5)):
        create()
    cluster.start(absent)
    expect_everywhere()

    t.rule(4)
    leader, ghost = cluster.controller(), t.word()
    lonely = cluster.nodes[leader].connect()
    cluster.cut([leader])
    lonely.send(f"CREATE_TOPIC {ghost}")
    for _ in range(2):
        create(cluster.others(leader))
    code = lonely.code_so_far()
    if code == "OK":
        t.fail(f"node {leader} is cut off from both the others, and has answered OK", ghost)
    if code == "OUTCOME_UNKNOWN":
        unsure.add(ghost)
    cluster.heal()
    create()
    expect_everywhere()

    t.rule(5)
    cluster.kill(*cluster.ids)
    cluster.start()
    create()
    expect_everywhere()
