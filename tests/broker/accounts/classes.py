"""Brokers that have accounts, and their students."""

import contextlib
import csv
import io

from broker.accounts.command_line import main
from broker.config import AccountLimits
from tests.broker.dashboard.admin_port import AdminPort
from tests.broker.kafka.wire import Wire
from tests.support.brokers import Brokers

TEACHER = "the instructor's token"


def accounts(file, *arguments):
    """Run `python3 -m broker accounts` in this process, and return the rows that it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, arguments), "--accounts-file", str(file)]) == 0
    return list(csv.DictReader(io.StringIO(printed.getvalue())))


def enrol(file, *names):
    roster = file.with_name("roster.txt")
    roster.write_text("\n".join(names), encoding="utf-8")
    return {row["name"]: row["token"] for row in accounts(file, "add", roster)}


class Class(Brokers):
    """Each node has an accounts file of its own, as on separate hosts. Only node 1's is there at the start."""

    def __init__(self, directory, count=1, students=("ann", "bob"), limits=None, **settings):
        limits = AccountLimits(**{"requests": 1_000_000, **(limits or {})})
        usual = {"token": TEACHER, "peer_token": "peers", "admin_port": 0, "fsync": False, "account_limits": limits}
        super().__init__(directory, count, **usual | settings)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.tokens = {"teacher": TEACHER, **enrol(self.file(), *students)}

    def file(self, node=1):
        return self.directory / f"accounts-{node}.json"

    def config(self, node, **changes):
        return super().config(node, **{"accounts_file": self.file(node), **changes})

    def login(self, who, node=1):
        talker = self.talk(node)
        talker.ok(f"AUTH {self.tokens[who]}")
        return talker

    def publish(self, topic, access):
        """The teacher creates the topic and opens it to the class. Returns the teacher's connection."""
        teacher = self.login("teacher")
        teacher.ok(f"CREATE_TOPIC {topic}")
        teacher.ok(f"PUBLISH_TOPIC {topic} {access}")
        return teacher

    def ok(self, line, node=1):
        with self.login("teacher", node) as talker:
            return talker.ok(line)

    def lets_in(self, token, node):
        return self.ask(f"AUTH {token}", node).code == "OK"

    def wire(self, who, node=1):
        wire = Wire(self.ports[node])
        self._talkers.append(contextlib.ExitStack())
        self._talkers[-1].enter_context(wire)
        wire.call("SaslHandshake", mechanism="PLAIN")
        assert wire.call("SaslAuthenticate", credentials=f"\0any\0{self.tokens[who]}".encode())["error"] == 0
        return wire

    def page(self, who, node=1):
        return AdminPort(self.servers[node], self.tokens[who])
