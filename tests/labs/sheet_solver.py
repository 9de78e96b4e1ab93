"""A student who has only the printed sheet. It uses none of the project's rules, so it holds the key to account.

Each solver returns, for each part, a Solution. Its `place` is where on the page the answer lies, which is what someone
would pass on who knew that the numbers differ from sheet to sheet.
"""

import re
from html import unescape
from typing import NamedTuple


class Solution(NamedTuple):
    answer: str
    place: object


class Printed(NamedTuple):
    text: str
    tables: dict[str, list[list[list[str]]]]  # by class: each table's rows of cells
    asks: list[str]


def solve(page):
    """Every part of a sheet's page, by label."""
    solutions = {}
    for number, title, html in re.findall(r"<h2>(\d)\. (.*?) <small>.*?</h2>(.*?)</section>", page, re.DOTALL):
        tables = {}
        for style, table in re.findall(r'<table class="(\w+)">(.*?)</table>', html, re.DOTALL):
            rows = [re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row) for row in re.findall("<tr>(.*?)</tr>", table)]
            tables.setdefault(style, []).append([[words(cell) for cell in row] for row in rows])
        printed = Printed(words(html), tables, [row[1] for row in tables["parts"][0]])
        solutions |= {number + letter: solution for letter, solution in zip("abc", SOLVERS[title](printed))}
    return solutions


def words(html):
    return unescape(re.sub("<.*?>", "", html))


def numbers(text):
    return [int(digits) for digits in re.findall(r"\d+", text)]


def commas(values):
    return ", ".join(map(str, sorted(values)))


def index(printed):
    interval = int(re.search(r"index_interval=(\d+)", printed.text)[1])
    indexes = []
    for offsets, positions in printed.tables["segment"]:
        entries = []
        for column, (span, position) in enumerate(zip(offsets[1:], positions[1:])):
            if not entries or numbers(span)[0] >= entries[-1][0] + interval:
                entries.append((numbers(span)[0], position, column))
        indexes.append(entries)
    yield Solution(commas(entry[0] for entry in indexes[0]), tuple(entry[2] for entry in indexes[0]))
    for ask in printed.asks[1:]:
        [wanted] = numbers(ask)
        entries = [entries for entries in indexes if entries[0][0] <= wanted][-1]
        offset, position, column = [entry for entry in entries if entry[0] <= wanted][-1]
        yield Solution(position if "byte" in ask else str(offset - entries[0][0]), column)


def recovery(printed):
    for file in printed.tables["file"]:
        base, owed = numbers(file[0][0])[0], 0
        for row, (line, remark) in enumerate(file):
            if not owed:
                start, owed = row, 1 + int((re.findall(r'"follow":(\d+)', line) or [0])[0])
            zeros = int((re.findall(r"\[(\d+) zero bytes\]", line) or [0])[0])
            if zeros >= 8 or not line.endswith("}"):
                break
            if zeros or remark == "wrong crc":
                start = None
                break
            owed -= 1
        assert owed, "the file is whole"
        verdict, row = ("damaged", row) if start is None else ("torn", start)
        yield Solution(f"{verdict} {base + row}", (verdict, row))


def groups(printed):
    _, start, *steps = printed.tables["owners"][0]
    owners, members, history = start[1:], set(start[1:]), [None]
    for step in steps:
        _, member, verb, *_ = step[0].split()
        members = members - {member} if verb == "leaves" else members | {member}
        each, extra = divmod(len(owners), len(members))
        shares = [name for rank, name in enumerate(sorted(members)) for _ in range(each + (rank < extra))]
        owners = [share if owner == member else owner for owner, share in zip(owners, shares)]
        history.append(owners)
    for ask in printed.asks:
        member, step = re.search(r"does (\w+) own after step (\d+)", ask).groups()
        answer = commas(number for number, owner in enumerate(history[int(step)]) if owner == member)
        yield Solution(answer, answer)


def logs_in(printed):
    ruler, *rows = printed.tables["logs"][0]
    return int(ruler[1]), {row[0]: [int(cell) for cell in row[1:] if cell] for row in rows}


def election(printed):
    first, by_name = logs_in(printed)
    logs = {numbers(name)[0]: log for name, log in by_name.items()}
    ends = {node: (log[-1], len(log)) for node, log in logs.items()}
    votes = {node: [other for other in logs if other != node and ends[node] >= ends[other]] for node in logs}
    winners = [node for node in logs if len(votes[node]) + 1 >= 4]
    for nodes in (votes[numbers(printed.asks[0])[0]], winners):
        yield Solution(commas(nodes), tuple(list(logs).index(node) for node in nodes))
    column = max(n for n, terms in enumerate(zip(*(logs[node] for node in winners))) if len(set(terms)) == 1)
    yield Solution(str(first + column), column)


def broken_rules(before, event, reply, after):
    """The rules of the sheet's list that one step breaks. A state is (role, term, vote, commit, log)."""
    (role, term, vote, commit, log), (new_role, _, _, new_commit, new_log) = before, after
    sender, sent_in, *rest = numbers(event) or (0, 0)
    if sent_in > term:
        role, term, vote = "follower", sent_in, None
    if reply == "grants":
        yield from ["Single Vote"] * (vote not in (None, sender))
        yield from ["Up To Date"] * ((rest[1], rest[0]) < (log[-1], len(log)))
    if new_role == "leader" != role and not ("vote granted" in event and sent_in == term):
        yield "Election Majority"
    named = [(int(at), int(of)) for at, of in re.findall(r"(\d+)@(\d+)", event)] if reply == "accepts" else []
    if named:
        at, of = named[-1]
        yield from ["Stale Leader"] * (sent_in < term)
        yield from ["Consistency Check"] * (at > 0 and log[at - 1 : at] != [of])
        yield from ["Follower Commit"] * (new_commit > max(commit, min(rest[-1], max(named)[0])))
    removed = [at for at, of in enumerate(log, 1) if new_log[at - 1 : at] != [of]]
    if removed and not any(at == removed[0] and of != log[at - 1] for at, of in named[:-1]):
        yield "Cut At Conflict"
    if new_role == "leader" and new_commit > commit:
        yield from ["Commit Majority"] * (not ("stored" in event and sent_in == term and rest[0] >= new_commit))
        yield from ["Own Term"] * (new_log[new_commit - 1] != term)


def trace(printed):
    states, broken = {}, []
    for row, (step, node, event, reply, role, term, vote, commit, *log) in enumerate(printed.tables["trace"][0][2:]):
        state = role, int(term), int(vote) if vote.isdigit() else None, int(commit), [int(box) for box in log if box]
        if step != "start":
            broken += [(step, row, rule) for rule in broken_rules(states[node], event, reply, state)]
        states[node] = state
    [(step, row, rule)] = broken  # exactly one step breaks exactly one rule
    assert rule in [name for name, _ in printed.tables["names"][0]]
    return Solution(step, row), Solution(rule, rule)


def watermark(printed):
    titles, *steps = printed.tables["lanes"][0]
    followers = [numbers(title)[0] for title in titles[2:5]]
    mark = int(re.search(r"the high watermark is (\d+)", printed.text)[1])
    isr, proposed, ends, first_row, marks = numbers(steps[0][1]), [], {}, {}, []
    for row, (_, event, *lanes, leader_end) in enumerate(steps):
        ends |= {node: int(offset) for node, offset in zip(followers, lanes) if offset}
        first_row = dict.fromkeys(ends.values(), row) | first_row
        if "proposes" in event:
            proposed = numbers(event)
        elif "accepts" in event:
            isr, proposed = proposed, []
        mark = max(mark, min(ends.get(node, int(leader_end)) for node in isr + proposed))
        marks.append(mark)
    for ask in printed.asks:
        yield Solution(str(marks[numbers(ask)[0]]), first_row[marks[numbers(ask)[0]]])


def truncation(printed):
    first, logs = logs_in(printed)
    leader, follower, found = logs["Leader"], logs["Follower"], []
    while follower != leader[: len(follower)]:
        agreed = [epoch for epoch in leader if epoch <= follower[-1]]
        follower = [epoch for epoch in follower if epoch <= agreed[-1]][: len(agreed)]
        found += [len(agreed), len(follower)]
    assert len(found) == 4
    return [Solution(str(first + column), column) for column in (found[0], found[1], found[3])]


SOLVERS = {
    "Which index entry does this read use?": index,
    "What survives in these files?": recovery,
    "Who owns what after these heartbeats?": groups,
    "Which nodes may win this election?": election,
    "Which rule does this trace break?": trace,
    "What is the high watermark?": watermark,
    "Where does this follower cut back?": truncation,
}
