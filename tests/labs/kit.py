"""The kit, as its tests use it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading

from labkit import starter
from labkit.catalog import ROOT, all_labs, labs_named

from tests.support.brokers import Talker

LABS = all_labs()
CODING_LABS = [lab for lab in LABS if lab.files and not lab.from_outside]
CODE = starter.reference_code()


def name_of(lab):
    return lab.name


def lab_named(name):
    [lab] = labs_named(name)
    return lab


def python(*arguments, cwd=ROOT):
    """Without site-packages or PYTHONPATH, as on a student's machine where nothing is installed."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-S", "-X", "utf8", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=300)


def lab_py(*arguments, cwd=ROOT):
    return python("scripts/lab.py", *arguments, cwd=cwd)


def overwrite(folder, files):
    """Edit a starter as its student would. None deletes a file."""
    for name in files:
        (folder / name).unlink(missing_ok=True)
    starter.write({name: data for name, data in files.items() if data is not None}, folder)


@contextlib.contextmanager
def running_broker(folder, *program):
    """The broker of the starter in `folder`. Yields a connection to it, and what it printed until it was ready."""
    command = [sys.executable, *(program or ("-m", "broker")), "--port", "0", "--admin-port", "off"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as broker:
        watchdog = threading.Timer(120, broker.kill)
        watchdog.start()
        try:
            said = ""
            while not (ready := re.search(r"is ready on 127.0.0.1:(\d+)", said)):
                line = broker.stdout.readline()
                assert line, f"the broker ended, and had said:\n{said}"
                said += line
            with Talker(int(ready[1])) as talker:
                yield talker, said
        finally:
            watchdog.cancel()
            broker.kill()


def checked_and_graded(lab, folder, out):
    """The score from `check` in this starter, the score from `grade` when it is handed in, and what `check` said."""
    said = lab_py("check", lab.name, "--timeout", 120, cwd=folder).stdout
    graded = lab_py("grade", lab.name, folder, "--one", "--out", out, "--timeout", 120)
    assert graded.returncode == 0, graded.stderr
    return int(re.search(r"Score: (\d+)/", said)[1]), json.loads((out / "results.json").read_bytes())["score"], said


def borrowed_labs(said):
    return [int(number) for number in re.findall(r"^  lab (\d+) ", said, re.MULTILINE)]


def make_starter(directory, names, solution=None, borrow=True):
    starter.write_starter(starter.starter_files(labs_named(names), solution, borrow), directory)
    return directory
