"""The playground: the viewer, live, with time stopped until a lecturer moves it.

It is outside the reading path: no broker runs any of it. It drives the simulators' nodes, and so the real rules.

All that the lecturer does is a move, such as `deliver 1->2`, and a story is a list of moves. The simulators are
deterministic, so a story always plays the same way. That is all there is to saving, loading and undoing: the story is
kept as text, and played again from its start.

    story.py         the moves, and the text of a story
    network.py       a network in which every message waits to be delivered
    stage.py         makes the moves that any Raft nodes can make
    raft_stage.py    Raft alone
    broker_stage.py  a cluster of brokers, with topics and a producer
    session.py       the present story, and those that undo leads back to
    server.py        the routes, behind the dashboard's guards
    command_line.py  `python3 -m broker playground`
    stories/         the stories that come with it
    static/          the controls; the rest of the page is raft/viewer/static

Left out: consumers, groups, and faults of the disk. The seeded runs have those.
"""
