"""The viewer: a simulated run as a page, in which one steps from message to message.

It is outside the reading path: no broker runs any of it. The cluster's simulator and the playground use it too.

It only watches. It draws no random number and decides nothing, so a seed gives the same run with and without it. Nor
does it know any rule: to say why a vote was refused, it notes which rules the node's own code called, and what they
returned. So it tells the truth about a student's wrong code as well.

    recording.py  what is kept of a run: steps, messages, and each node's state
    recorder.py   watches a World, and cuts what happens there into steps
    witness.py    notes the calls of the rules while a message is handled
    raft_views.py what a Raft node and a Raft message look like
    run.py        one seeded run of Raft alone, recorded
    text.py       the end of a recording, for a terminal
    page.py       a recording as JSON, and as one HTML file
    static/       the page; start at viewer.js

Left out: all but the last 20,000 steps of a run.
"""

from raft.viewer.page import write_page
from raft.viewer.recording import Recording
from raft.viewer.run import record
from raft.viewer.text import last_messages, node_states

__all__ = ["Recording", "last_messages", "node_states", "record", "write_page"]
