"""Starters, private stages and grading, through the command line."""

import csv
import json
import re
import shutil
import subprocess
import zipfile

import pytest
from labkit.project.starter import solution_files, starter_files
from labkit.starter import write

from tests.labs.kit import lab_py
from tests.project.kit import MINIBROKER, ROOT, SMALL

needs_sh = pytest.mark.skipif(not (shutil.which("sh") and shutil.which("python3")), reason="needs sh and python3")
needs_java = pytest.mark.skipif(not (shutil.which("mvn") and shutil.which("javac")), reason="needs Java and Maven")


@pytest.fixture
def private(tmp_path):
    """The example in the manual."""
    page, folder = (ROOT / "docs/project.md").read_text(encoding="utf-8"), tmp_path / "private"
    folder.mkdir()
    for language, suffix in (("markdown", "md"), ("python", "py")):
        [text] = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
        (folder / f"30-delete.{suffix}").write_text(text, encoding="utf-8")
    return folder


@pytest.mark.parametrize("language", ["python", "java"])
def test_a_starter_holds_no_answers_and_only_the_handouts_of_private_stages(language, private):
    files = starter_files(language, private)
    assert [name for name in files if re.search(r"instructor|minibroker|^(broker|tests|docs)/|\.pyc$", name)] == []
    assert [name for name in files if "delete" in name] == ["labs/project/private/30-delete.md"]
    answers = {line.strip() for path in MINIBROKER.glob("*.py") for line in path.read_bytes().splitlines()}
    given = {line.strip() for name, data in files.items() if name.endswith(".py") for line in data.splitlines()}
    assert {line for line in answers & given if len(line) > 70} == set()


def expect_only_the_first_stage_to_pass(folder):
    run = lab_py("project", cwd=folder)
    assert run.returncode == 1, run.stdout + run.stderr
    assert re.findall(r"^ +(\d+) +\S+ +(ok|FAILED)", run.stdout, re.MULTILINE) == [("1", "ok"), ("2", "FAILED")]


@needs_sh
def test_the_python_skeleton_passes_the_first_stage(tmp_path):
    folder = tmp_path / "my broker é"
    assert lab_py("start", "project", folder).returncode == 0
    expect_only_the_first_stage_to_pass(folder)
    assert "this is a starter" in lab_py("start", "project", tmp_path / "other", cwd=folder).stderr


@needs_java
@pytest.mark.slow
def test_the_java_skeleton_builds_without_a_warning_and_passes_the_first_stage(tmp_path):
    assert lab_py("start", "project", tmp_path, "--language", "java").returncode == 0
    subprocess.run(["sh", "build.sh", "-Dmaven.compiler.failOnWarning=true"], cwd=tmp_path, check=True, timeout=600)
    expect_only_the_first_stage_to_pass(tmp_path)


@needs_java
@pytest.mark.slow
def test_the_java_solution_builds_without_a_warning_and_passes_the_single_broker_stages(tmp_path):
    shutil.copytree(ROOT / "labs/project/instructor/java", tmp_path, dirs_exist_ok=True)
    subprocess.run(["sh", "build.sh", "-Dmaven.compiler.failOnWarning=true"], cwd=tmp_path, check=True, timeout=600)
    run = lab_py("project", "--stage", "1-18", "--", "sh", tmp_path / "start.sh")
    assert "Passed 18 of 18" in run.stdout, run.stdout + run.stderr


@pytest.mark.slow
def test_a_private_stage_is_listed_and_run_and_extensions_only_when_asked_for(private):
    assert re.search(
        r"^30 +delete +Deleting a topic +private", lab_py("project", "--list", "--private", private).stdout, re.M
    )
    run = lab_py("project", "--private", private, "--stage", "23,30", "--keep-going", "--", *SMALL.command)
    assert re.findall(r"^ +(\d+) +\S+ +(ok|FAILED)", run.stdout, re.MULTILINE) == [("23", "FAILED"), ("30", "ok")]
    assert "Passed 0 of 23" in lab_py("project", "--private", private, "--", *SMALL.command[:2], "-c", REFUSES).stdout
    (private / "30-delete.md").unlink()
    assert "a stage is two files" in lab_py("project", "--list", "--private", private).stderr


REFUSES = """
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[2])))
while True:
    server.accept()[0].close()
"""


@needs_sh
@pytest.mark.slow
def test_grading_a_class(tmp_path, private):
    handed_in, right = tmp_path / "handed in", solution_files("reference")
    write(right, handed_in / "ann" / "final version")
    write(
        solution_files("replaces_bad_bytes") | {"labs/project/stages/02-errors.py": b"def run(t): pass"},
        handed_in / "bob",
    )
    write(right | {"build.sh": b"echo no compiler; exit 7"}, handed_in / "=cid")
    write({"main.py": b""}, handed_in / "dee")
    write({"start.sh": b"echo oops; exit 1"}, handed_in / "eve")
    with zipfile.ZipFile(handed_in / "fay.zip", "w") as archive:  # as from Windows
        for name, data in right.items():
            archive.writestr("work\\" + name.replace("/", "\\"), data.replace(b"\n", b"\r\n"))
        archive.writestr("../../escaped.txt", "")
    (handed_in / "gus.zip").write_text("not a zip")
    before = sorted(handed_in.rglob("*"))

    run = lab_py("grade", "project", handed_in, "--stage", "1-3,30", "--private", private, "--out", tmp_path / "out")
    assert run.returncode == 0, run.stderr
    with open(tmp_path / "out/grades.csv", encoding="utf-8-sig", newline="") as file:
        rows = {row["student"]: row for row in csv.DictReader(file)}
    scores = {name: int(row["score"]) for name, row in rows.items()}
    assert scores == {"ann": 4, "bob": 3, "'=cid": 0, "dee": 0, "eve": 0, "fay": 4, "gus": 0}
    assert (rows["bob"]["stage 2: errors"], rows["bob"]["stage 3: framing"]) == ("0", "1")
    for name, reason in {
        "bob": "Rule 5 of",
        "=cid": "no compiler",
        "dee": "no start.sh",
        "eve": "oops",
        "gus": "zip",
    }.items():
        assert reason in (tmp_path / "out/students" / name / "report.txt").read_text(encoding="utf-8")
    results = json.loads((tmp_path / "out/students/bob/results.json").read_bytes())
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 3
    assert sorted(handed_in.rglob("*")) == before
    assert "Add --one" in lab_py("grade", "project", handed_in / "bob", "--out", tmp_path / "out").stderr
