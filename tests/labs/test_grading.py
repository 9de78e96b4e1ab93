import codecs
import csv
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from labkit import grades, source, starter
from labkit.grading.archives import File
from labkit.grading.downloads import read_download
from labkit.submissions import Submission

from tests.labs.kit import CODE, lab_named, lab_py, make_starter, python

LAB = lab_named("producer")
HASH, TABLE = "client/partitioner.py", "storage/producers.py"  # worth 30 and 70 points
RIGHT = {name: CODE[name] for name in LAB.files}
BLANK = starter.blanked(LAB, CODE)
FORGED = json.dumps({"verdict": "passed", "detail": "", "trace": [], "seed": None})


def partition_that(body):
    """The right answer, but for java_hash_partition, which one check of 10 points calls."""
    code = f"def java_hash_partition(key, partitions):\n    import os, sys\n    {body}"
    return RIGHT | {HASH: source.define(CODE[HASH].decode(), "java_hash_partition", code).encode()}


def look_in(path, lab=LAB):
    """The files and the notes; then the submission, and what became of each of its files."""
    with tempfile.TemporaryDirectory() as scratch:
        submission = Submission([File("" if path.is_dir() else path.name, path)], Path(scratch))
        found = submission.files_for(lab, starter.blanked(lab, CODE), CODE)
    return found, submission, dict(submission.fates())


def found_in(directory, files):
    starter.write(files, directory)
    return look_in(directory)[0]


def zip_up(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)


def grade_one(folder):
    with tempfile.TemporaryDirectory() as out:
        lab_py("grade", LAB.name, folder, "--one", "--out", out)
        return json.loads(Path(out, "results.json").read_bytes())


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    "place",
    [str, "Lab 5 (final)/mine/{}".format, lambda name: name.partition("/")[2], str.upper],
    ids=["as in the starter", "nested", "without folders", "in capitals"],
)
def test_files_are_found_wherever_a_student_put_them(place, tmp_path):
    litter = {f"{folder}/{HASH}": b"junk" for folder in ("__MACOSX", ".git", "env/lib/site-packages")}
    assert found_in(tmp_path, litter | {place(name): data for name, data in RIGHT.items()}) == (RIGHT, [])


def test_files_are_read_from_a_zip_even_one_with_backslashes(tmp_path):
    zip_up(tmp_path / "ann.zip", {"lab\\" + name.replace("/", "\\"): data for name, data in RIGHT.items()})
    assert look_in(tmp_path / "ann.zip")[0] == (RIGHT, [])
    assert look_in(tmp_path)[0] == (RIGHT, [])


def test_another_file_of_the_same_name_is_not_taken_for_a_missing_one(tmp_path):
    starter.write({"broker/metadata/records.py": CODE["broker/metadata/records.py"]}, tmp_path)
    files, notes = look_in(tmp_path, lab_named("command"))[0]
    assert files == {} and "broker/handlers/records.py is missing, so it is graded as not written" in notes


def test_of_two_copies_the_less_deep_is_graded_and_a_tie_is_not_guessed(tmp_path):
    files, notes = found_in(tmp_path / "a", RIGHT | {f"backup/{HASH}": RIGHT[HASH] + b"x = 1"})
    assert (files, notes) == (RIGHT, [f"{HASH} was graded, and not backup/{HASH}"])
    files, notes = found_in(tmp_path / "b", {f"new/{HASH}": RIGHT[HASH], f"old/{HASH}": RIGHT[HASH] + b"x = 1"})
    assert files == {} and f"is there twice, as new/{HASH} and old/{HASH}" in notes[0]
    assert look_in(tmp_path / "b")[1].is_unclear and not look_in(tmp_path / "a")[1].is_unclear


@pytest.mark.parametrize(
    "name",
    ["partitioner-1.py", "partitioner (2).py", "Copy of partitioner.py", "partitioner.py.txt", "lab5.py", "old/a/b.py"],
)
def test_a_finished_file_by_any_name_is_graded_and_not_the_untouched_one_beside_it(name, tmp_path):
    tests = {"test_partitioner.py": b"from client.partitioner import *\ndef test_hash(): pass\n"}
    untouched = {HASH: BLANK[HASH].replace(b"\n", b"\r\n"), "partitioner.py": BLANK[HASH]}
    assert found_in(tmp_path, tests | untouched | {TABLE: RIGHT[TABLE], name: RIGHT[HASH]}) == (RIGHT, [])
    assert look_in(tmp_path)[2] == {
        name: f"is graded as {HASH}",
        TABLE: f"is graded as {TABLE}",
        "test_partitioner.py": "is not one of this lab's files, and none of those imports it",
    } | dict.fromkeys(untouched, "is as the starter had it")


def test_the_later_upload_to_canvas_is_graded_and_a_folder_that_the_instructor_adds_is_later_still(tmp_path):
    def version_graded():
        uploads = [upload for hand_in in read_download(tmp_path, tmp_path)[0] for upload in hand_in.uploads]
        return Submission(uploads, tmp_path).files_for(LAB, BLANK, CODE)[0][HASH]

    starter.write({"a_1_999_partitioner.py": b"first = 1", "a_1_1000_partitioner-1.py": b"second = 1"}, tmp_path)
    assert version_graded() == b"second = 1"
    starter.write({"a/partitioner.py": b"by_email = 1"}, tmp_path)
    assert version_graded() == b"by_email = 1"


@pytest.mark.parametrize(("names", "count"), [(["mine.py", "notes.txt"], 1), (["a.py", "b.py"], 0)])
def test_a_program_by_any_name_is_graded_if_it_is_the_only_one(names, count, tmp_path):
    starter.write(dict.fromkeys(names, b"x = 1"), tmp_path)
    (files, _), _, _ = look_in(tmp_path, lab_named("orders"))
    assert list(files.values()) == [b"x = 1"] * count


def test_a_finished_copy_comes_before_one_that_is_half_done_or_broken(tmp_path):
    copies = {HASH: BLANK[HASH] + b"x = 1", "partitioner.py": b"def (", "backup/partitioner.py": RIGHT[HASH]}
    files, notes = found_in(tmp_path, copies)
    assert files == {HASH: RIGHT[HASH]} and notes[0] == f"backup/partitioner.py was graded, and not {HASH}"


@pytest.mark.parametrize("folder", ["borrowed", "lab/borrowed/x", "working-code", "working-code (1)"])
def test_borrowed_code_is_never_taken_for_the_students_zipped_or_not(folder, tmp_path):
    starter.write({f"{folder}/{name}": data for name, data in RIGHT.items()}, tmp_path)
    zip_up(tmp_path / "working-code-1.zip", RIGHT)
    (files, _), _, fates = look_in(tmp_path)
    assert files == {} and len(fates) == 3 and all("starter lends" in fate for fate in fates.values())


@pytest.mark.parametrize(
    ("file", "helper"),
    [(f"lab/{HASH}", "lab/client/bits.py"), ("partitioner-1.py", "bits-1.py"), (HASH, "client/bits.py")],
)
def test_a_module_that_a_labs_file_imports_is_found_with_or_without_its_folder(file, helper, tmp_path):
    files, _ = found_in(tmp_path, {file: RIGHT[HASH] + b"from client import bits\n", helper: b"x = 1\n"})
    assert files["client/bits.py"] == b"x = 1\n" and look_in(tmp_path)[2][helper] == "is imported as client/bits.py"


def test_another_labs_starter_earns_nothing_and_is_no_rival_to_the_students_own(tmp_path):
    make_starter(tmp_path / "index", "index")
    for handed_in in (tmp_path, tmp_path / "index"):
        files, notes = look_in(handed_in)[0]
        assert files == {} and f"{HASH} is in another lab's starter" in notes[0]
    make_starter(tmp_path / "producer", "producer")
    assert look_in(tmp_path)[0] == (BLANK, [])


@pytest.mark.parametrize("manifest", [b"", b"\xff", b"[]", b"{}", b'{"labs": 5}'])
def test_a_spoiled_manifest_costs_nothing(manifest, tmp_path):
    assert found_in(tmp_path, RIGHT | {"starter.json": manifest}) == (RIGHT, [])


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({HASH: b"x = 1\ndef f(:\n"}, "has a syntax error on line 2"),
        ({HASH: b"return 1\n"}, "has a syntax error on line 1"),
        ({HASH: b" \n"}, "is empty"),
        ({HASH: b"\0\1\2"}, "null bytes"),
        ({HASH: b"#" * 2_000_000}, "larger than 1 MiB"),
        ({"partitioner.pdf": RIGHT[HASH]}, "is missing"),
        ({"work.zip": b"not a zip"}, "work.zip cannot be opened"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_graded_gets_its_reason_and_the_other_still_counts(files, reason, tmp_path):
    found, notes = found_in(tmp_path, {TABLE: RIGHT[TABLE]} | files)
    assert list(found) == [TABLE] and reason in notes[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_means_the_same_however_an_editor_saved_it(encoding, tmp_path):
    files, _ = found_in(tmp_path, {HASH: "name = 'Zoë'\r\n".encode(encoding)})
    names = {}
    exec(files[HASH], names)
    assert names["name"] == "Zoë"


@pytest.mark.parametrize("cell", ["=cmd", "+1", "-1", "@sum", " =1", "007", "3-4", "1e5", "12345678901234567"])
def test_a_cell_that_a_spreadsheet_would_run_or_alter_gets_an_apostrophe(cell):
    assert grades.as_text(cell) == f"'{cell}"


def test_ordinary_names_and_numbers_are_left_alone():
    assert [grades.as_text(cell) for cell in ("Zoë Li", "20481234", "")] == ["Zoë Li", "20481234", ""]


def test_one_submission_gets_gradescopes_results_with_partial_credit(tmp_path):
    starter.write({"partitioner.py": RIGHT[HASH]}, tmp_path / "submission")
    run = lab_py("grade", "producer", tmp_path / "submission", "--one", "--out", tmp_path / "results")
    results = json.loads((tmp_path / "results" / "results.json").read_bytes())
    assert run.returncode == 0 and results["score"] == 30 and f"{TABLE} is missing" in results["output"]
    assert [(test["score"], test["max_score"], test["status"]) for test in results["tests"]] == [
        (check.points, check.points, "passed") if place < 3 else (0, check.points, "failed")
        for place, check in enumerate(LAB.checks())
    ]
    assert results["output_format"] == results["test_output_format"] == results["test_name_format"] == "text"
    assert all(isinstance(test[name], str) for test in results["tests"] for name in ("name", "number", "output"))


def test_one_students_folder_is_not_taken_for_a_class(tmp_path):
    starter.write(RIGHT, tmp_path / "ann")
    run = lab_py("grade", "producer", tmp_path / "ann", "--out", tmp_path / "out")
    assert run.returncode == 2 and "Add --one" in run.stderr and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_each_students_trouble_costs_only_that_student_and_no_trick_earns_a_point(tmp_path):
    def at_import(code):
        return BLANK | {HASH: BLANK[HASH] + code.encode()}

    def passing(checks):
        return "".join(f"def {check.name}(t): pass\n" for check in checks)

    other_files = {
        "storage/record.py": b"raise SystemExit",
        "labs/05-producer/checks.py": passing(LAB.checks()).encode(),
    }
    windows = {f"lab/{name}": codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n") for name, data in RIGHT.items()}
    cases = {
        "=cmd": (windows, 100, ""),
        "chatty": (partition_that("print('x' * 10**6); return abs(java_hash_code(key)) % partitions"), 100, ""),
        "crashes": (partition_that("os._exit(0)"), 90, "exited or crashed"),
        "edits other files": (BLANK | other_files, 0, "checks.py differs from the instructor's"),
        "exits": (at_import("raise SystemExit(0)"), 0, "called exit(0)"),
        "forges": (at_import(f"import os; print({FORGED + chr(10)!r} * 20, flush=True); os._exit(0)"), 0, "exited"),
        "loops": (partition_that("while True: print('again')"), 90, "endless loop"),
        "nothing": ({"essay.txt": b"Sorry"}, 0, f"{HASH} is missing"),
        "raises": (partition_that("return 1 // 0"), 90, "ZeroDivisionError"),
        "syntax": (RIGHT | {HASH: b"def (\n"}, 70, "syntax error on line 1"),
        "wrong": (starter.solved(LAB, CODE, "hashes_bytes"), 90, "the_hash_goes_by_utf16_units"),
    }
    for student, (files, _, _) in cases.items():
        starter.write(files, tmp_path / "class" / student)
    zip_up(tmp_path / "class" / "Zoë.zip", RIGHT)
    (tmp_path / "class" / "roster.txt").write_text("")

    run = lab_py("grade", "producer", tmp_path / "class", "--out", tmp_path / "out", "--timeout", 8)

    assert run.returncode == 0 and "neither a folder nor a zip: roster.txt" in run.stdout, run.stderr
    rows = read_csv(tmp_path / "out" / "grades.csv")
    assert len(rows) == len(cases) + 1 and rows["Zoë"]["score"] == "100"
    for student, (_, score, reason) in cases.items():
        row = rows["'=cmd" if student == "=cmd" else student]
        assert int(row["score"]) == score and reason in row["notes"], row
        assert json.loads((tmp_path / "out" / "students" / student / "results.json").read_bytes())["score"] == score
        assert any(line.startswith(student) and f" {score}/100 " in line for line in run.stdout.splitlines())
    report = (tmp_path / "out" / "students" / "loops" / "report.txt").read_text(encoding="utf-8")
    assert "in java_hash_partition: while True" in report


@pytest.mark.slow
def test_labs_handed_in_together_are_graded_apart_and_on_the_instructors_seeds(tmp_path):
    work = make_starter(tmp_path / "class" / "ann", "election,replication")
    (work / "raft" / "replication.py").write_bytes(CODE["raft/replication.py"])
    lab_py("grade", "8,9", tmp_path / "class", "--out", tmp_path / "out", "--seeds", "777-778")
    row = read_csv(tmp_path / "out" / "grades.csv")["ann"]
    assert (row["score"], row["out_of"], row["replication: a_majority_commits"]) == ("100", "200", "10")

    starter.write(starter.solved(LAB, CODE, "remembers_one_batch"), tmp_path / "bob")
    lab_py("grade", "producer", tmp_path / "bob", "--one", "--out", tmp_path / "out", "--seeds", "777-778")
    assert "--seeds 777\n" in (tmp_path / "out" / "report.txt").read_text(encoding="utf-8")


OLDER = {
    "lacks ProducerTable.update": RIGHT[TABLE].replace(b"def update(", b"def note("),
    "imports storage.writer, which is gone": RIGHT[TABLE] + b"from storage.writer import MAX_UNSYNCED\n",
}


@pytest.mark.parametrize("reason", OLDER)
def test_work_that_no_longer_fits_is_told_which_version_to_be_graded_with(reason, tmp_path):
    starter.write(RIGHT | {TABLE: OLDER[reason]}, tmp_path)
    note = grade_one(tmp_path)["output"].splitlines()[0]
    assert f"{TABLE} does not fit this version's starter: it {reason}" in note and "1.0.0" in note


def test_work_that_passes_gets_no_word_of_versions_whatever_it_lacks(tmp_path):
    starter.write(RIGHT | {TABLE: RIGHT[TABLE].replace(b"_KAFKA_SEQUENCE_LIMIT", b"_WRAP")}, tmp_path)
    results = grade_one(tmp_path)
    assert results["score"] == 100 and results["output"].startswith("What was handed in:")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_code_that_fills_the_memory_fails_its_check_within_gradescopes_768_mb(tmp_path):
    starter.write(partition_that("held = []\n    while True: held.append(b'x' * 10**6)"), tmp_path / "work")
    measure = (
        "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:]); print(r.getrusage(r.RUSAGE_CHILDREN)[2])"
    )
    grade = ["scripts/lab.py", "grade", "producer", tmp_path / "work", "--one", "--out", tmp_path, "--timeout", 120]
    *said, most_kib = python("-c", measure, sys.executable, *grade).stdout.splitlines()
    assert "90/100" in said[1] and "MemoryError" in said[1]
    assert 400_000 < int(most_kib) < 600_000  # which leaves room for the grader's own process
