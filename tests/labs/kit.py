"""The kit, as its tests use it."""

import os
import subprocess
import sys

from labkit import starter
from labkit.catalog import ROOT, all_labs, labs_named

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


def make_starter(directory, names, solution=None, borrow=True):
    starter.write_starter(starter.starter_files(labs_named(names), solution, borrow), directory)
    return directory
