"""A class through the command line: each LMS's layout, an interruption, and the project."""

import csv
import shutil
import signal
import subprocess
import sys

import pytest
from labkit import starter
from labkit.catalog import ROOT
from labkit.project.starter import solution_files
from mock_lms.habits import HABITS, tarred, zipped

from tests.labs.kit import CODE, lab_named, lab_py, python
from tests.labs.test_roster import CANVAS

pytestmark = pytest.mark.slow
LAB = lab_named("producer")


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_small_messy_class_is_graded_right_from_every_lms():
    run = python("scripts/mock_class.py", "--students", len(HABITS), "--timeout", 120)
    assert run.returncode == 0 and run.stdout.count("every row is right") == 4, run.stdout + run.stderr[-2000:]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupted_run_resumes_and_only_changed_work_is_checked_again(tmp_path):
    for number in range(5):
        files = {name: CODE[name] + b"NUMBER = %d\n" % number for name in LAB.files}
        starter.write(files, tmp_path / "class" / f"student {number}")
    words = ["grade", LAB.name, tmp_path / "class", "--out", tmp_path / "out", "--timeout", "120", "--seeds", "1"]
    command = [sys.executable, ROOT / "scripts/lab.py", *words, "--jobs", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert first.stderr.readline().startswith("graded 1 of 5")
        first.send_signal(signal.SIGTERM)
        assert "The same command resumes" in first.stderr.read()
    saved = sorted((tmp_path / "out/saved-results").iterdir(), key=lambda path: path.stat().st_mtime)
    assert first.returncode == 130 and 0 < len(saved) < 5

    assert f"Used {len(saved)} saved results" in lab_py(*words).stdout
    assert [row["score"] for row in read(tmp_path / "out/grades.csv")] == ["100"] * 5

    saved[0].write_bytes(saved[0].read_bytes()[:20])  # as a kill in the middle of writing leaves it
    (tmp_path / "class/student 4/storage/producers.py").unlink()
    assert "Used 3 saved results" in lab_py(*words).stdout
    assert [row["score"] for row in read(tmp_path / "out/grades.csv")] == ["100"] * 4 + ["30"]


@pytest.mark.skipif(not (shutil.which("sh") and shutil.which("python3")), reason="needs sh and python3")
def test_the_project_takes_the_same_download_and_roster(tmp_path):
    right = solution_files("reference")
    loose = {name.rpartition("/")[2]: data for name, data in right.items()}
    loose["start.sh"] = b'exec python3 __main__.py "$@"\n'
    download = {f"bstudent_103_{9100 + n}_{name.replace('.', '-1.')}": loose[name] for n, name in enumerate(loose)}
    download["astudent_LATE_101_9001_work.zip"] = zipped({"in.tgz": tarred(right, "gz"), "notes.txt": b""})
    download["cstudent_104_9002_work.zip"] = b"cut short"
    roster = CANVAS.replace("Lab 3", "Project").replace("EX", "") + "B,103,,,One,,\nC,104,,,One,,\n"
    starter.write({"download.zip": zipped(download), "roster.csv": roster.encode()}, tmp_path)

    words = ["--roster", tmp_path / "roster.csv", "--stage", "1", "--out", tmp_path / "out"]
    run = lab_py("grade", "project", tmp_path / "download.zip", *words)

    assert run.returncode == 0, run.stderr
    rows = [(row["score"], row["status"]) for row in read(tmp_path / "out/grades.csv")]
    assert rows == [("1", "late"), ("0", "missing"), ("1", "graded"), ("0", "unclear")]
    assert [row["Project (77)"] for row in read(tmp_path / "out/gradebook.csv")] == ["20.00", "20", "0", "20", ""]
    fates = {row["file"]: row["what became of it"] for row in read(tmp_path / "out/files.csv")}
    assert "built and run" in fates["work.zip/in.tgz/start.sh"] and "is not in" in fates["work.zip/notes.txt"]
