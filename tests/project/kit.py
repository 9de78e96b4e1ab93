"""The small broker and the tester, as their tests use them."""

import contextlib
import sys
import textwrap

from labkit.catalog import ROOT
from labkit.project import Trial
from labkit.project.catalog import all_stages
from labkit.project.runner import Program

STAGES = all_stages()
MINIBROKER = ROOT / "labs" / "minibroker"
SMALL = Program([sys.executable, "-S", str(MINIBROKER)])
FULL = Program([sys.executable, "-m", "broker", "--admin-port", "off"], ROOT)


def stage_numbered(number):
    return next(stage for stage in STAGES if stage.number == number)


@contextlib.contextmanager
def trial(directory, program=SMALL):
    directory.mkdir(exist_ok=True)
    t = Trial(program.command, program.cwd, directory, "1", timeout=20)
    with t.cleanup:
        yield t


def write_program(path, body):
    """A Python program that has `listen()`, which returns a listening socket on its --port."""
    prelude = """
        import os, socket, sys, time
        def listen():
            return socket.create_server(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])))
    """
    path.write_text(textwrap.dedent(prelude) + textwrap.dedent(body), encoding="utf-8")
    return [sys.executable, "-S", str(path)]
