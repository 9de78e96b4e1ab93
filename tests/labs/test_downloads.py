"""From a download and a roster to one row for each student, and from marks to a gradebook."""

import argparse
import csv
import os
import shutil
import subprocess

import pytest
from labkit import starter
from labkit.catalog import KitError
from labkit.grading import assignment
from labkit.grading.downloads import read_download
from labkit.grading.gradebook import Gradebook, Mark
from labkit.roster import read_roster
from mock_lms.habits import zipped

from tests.labs.test_roster import BLACKBOARD, CANVAS, GITHUB, MOODLE


@pytest.fixture
def open_class(tmp_path):
    """Each row as its name, its status and the uploads that count; and what the instructor is told."""

    def open_class(files, roster=None, *words, as_zip=False):
        files = files if isinstance(files, dict) else dict.fromkeys(files, b"")
        starter.write({"in.zip": zipped(files)} if as_zip else {f"in/{n}": d for n, d in files.items()}, tmp_path)
        if roster:
            (tmp_path / "roster.csv").write_text(roster, encoding="utf-8")
            words += ("--roster", tmp_path / "roster.csv")
        parser = argparse.ArgumentParser()
        assignment.add_arguments(parser)
        words += (tmp_path / ("in.zip" if as_zip else "in"), "--out", tmp_path / "out")
        with assignment.open_assignment(parser.parse_args(map(str, words)), "Lab 3", 100) as work:
            rows = [(row.name, row.status, [u.name for u in row.uploads if not u.left_out]) for row in work.rows]
            return rows, work.finish()

    return open_class


FROM_CANVAS = [
    "studenta_101_9001_recovery.py",
    "studenta_101_9004_lab_3_2_notes.txt",
    "studentb_LATE_102_9002_recovery-1.py",
    "studentc_103_9003_lab3.zip",
    "studentd_104_text.html",
]


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize("wrapper", ["", "submissions/"])
def test_canvas_has_one_row_for_each_student_zipped_or_not(wrapper, as_zip, open_class):
    rows, _ = open_class([wrapper + name for name in FROM_CANVAS], as_zip=as_zip)
    assert rows == [
        ("studenta", "graded", ["recovery.py", "lab_3_2_notes.txt"]),
        ("studentb", "late", ["recovery-1.py"]),
        ("studentc", "graded", ["lab3.zip"]),
        ("studentd", "graded", []),
    ]


def test_a_download_beside_its_own_zip_is_not_a_student(open_class):
    files = dict.fromkeys(FROM_CANVAS, b"")
    rows, _ = open_class(files | {"submissions.zip": zipped(files)})
    assert [name for name, _, _ in rows] == ["studenta", "studentb", "studentc", "studentd"]


def test_a_file_that_cannot_be_unpacked_from_the_download_costs_only_its_owner(tmp_path):
    names = [f"in/Student A_501_assignsubmission_file/{'n' * 300}.py", f"in/b_102_9002_{'n' * 300}.py", "in/c/a.py"]
    (tmp_path / "in.zip").write_bytes(zipped(dict.fromkeys(names, b"")))
    hand_ins, _ = read_download(tmp_path / "in.zip", tmp_path)
    lost = {hand_in.name: any(upload.is_lost for upload in hand_in.uploads) for hand_in in hand_ins}
    assert lost == {"Student A": True, "b": True, "c": False}


def test_a_students_own_files_may_have_names_like_canvass(open_class):
    rows, _ = open_class(["a/run_1_2_out.txt", "a/log_3_4_out.txt", "a/recovery.py", "b/recovery.py"])
    assert rows == [("a", "graded", [""]), ("b", "graded", [""])]


def test_anonymous_work_keeps_its_ids(open_class):
    rows, _ = open_class(["LATE_anon_Ab3dE_9001_a.py", "anon_x1Y2z_9002_a.py"])
    assert rows == [("anon_Ab3dE", "late", ["a.py"]), ("anon_x1Y2z", "graded", ["a.py"])]


def test_canvas_goes_by_id_and_a_namesake_who_is_not_on_the_roster_takes_nobodys_place(open_class):
    rows, said = open_class(["astudent_102_1_a.py", "astudent_777_2_a.py", "notes.txt"], CANVAS)
    assert rows == [
        ("A, Student (101)", "missing", []),
        ("A, Student (102)", "graded", ["a.py"]),
        ("astudent", "not on the roster", ["a.py"]),
    ]
    assert "Missing (1): A, Student (101)" in said and "neither a folder nor a zip: notes.txt" in said


def test_a_list_of_names_fits_any_spelling_but_is_not_guessed_at(open_class):
    files = [
        "delastudentzoë_1_11_a.py",
        "twinstudent_2_12_a.py",
        "twinstudent_3_13_a.py",
        "Student  C.zip",
        "student d.py",
    ]
    rows, _ = open_class(files, "Zoe de la Student\nStudent Twin\nC, Student\nStudent D\n")
    assert rows == [
        ("Zoe de la Student", "graded", ["a.py"]),
        ("Student Twin", "unclear", []),
        ("C, Student", "graded", ["Student  C.zip"]),
        ("Student D", "graded", ["student d.py"]),
        ("twinstudent (2)", "unclear", ["a.py"]),
        ("twinstudent (3)", "unclear", ["a.py"]),
    ]


@pytest.mark.parametrize("joint", ["/", "_/", "_"], ids=["folders", "older folders", "no folders"])
def test_moodle_joins_a_students_files_and_text_and_takes_lateness_from_the_worksheet(joint, open_class):
    files = [
        f"Student A_501_assignsubmission_{one}" for one in (f"file{joint}a.py", f"onlinetext{joint}onlinetext.html")
    ]
    rows, said = open_class(files, MOODLE.replace("for grading", "for grading - 2 hours late"))
    assert rows == [("Student A (501)", "late", ["a.py" * (joint == "_")]), ("Student A (502)", "missing", [])]
    assert "another assignment" not in said


def test_a_namesake_who_has_left_moodle_takes_nobodys_place(open_class):
    files = [f"Student {who}_assignsubmission_file/a.py" for who in ("A_501", "B_777")]
    rows, _ = open_class(files, MOODLE.replace('"Student A",sb', '"Student B",sb'))
    assert [status for _, status, _ in rows] == ["graded", "missing", "not on the roster"]


def test_a_worksheet_of_another_assignment_is_warned_of(open_class):
    worksheet = MOODLE.replace('"Student A",sb', '"Student B",sb')
    rows, said = open_class(["Student B_901_assignsubmission_file/a.py"], worksheet)
    assert rows[1] == ("Student B", "graded", [""]) and "must not be uploaded" in said


def test_a_teams_work_counts_for_each_member_though_its_number_is_a_participants(open_class):
    worksheet = "Identifier,Full name,Group,Grade,Last modified (grade)\n" + "".join(
        f"Participant {number},Student {number},Team {team},,-\n" for number, team in enumerate("ABB", 1)
    )
    rows, _ = open_class(["Team B_1_assignsubmission_file/a.py"], worksheet)
    assert [status for _, status, _ in rows] == ["missing", "graded", "graded"]


def test_blackboard_grades_the_last_attempt_and_reads_the_user_from_the_receipt(open_class):
    files = {
        "Lab_3_s_b_attempt_2026-10-01-10-00-00_old.py": b"",
        "Lab_3_s_b_attempt_2026-10-03-00-00-00_new.py": b"",
        "Lab_3_s_b_attempt_2026-10-03-00-00-00.txt": b"Name: Student A (s_b)\r\n",
        "Lab_3_sa_poging_2026-10-02-23-59-59_a.txt": b"",
    }
    rows, _ = open_class(files, BLACKBOARD, "--due", "2026-10-02")
    assert rows == [("Student A (sa)", "graded", ["a.txt"]), ("Student A (s_b)", "late", ["new.py"])]


@pytest.mark.parametrize("folder", ["lab-3-gh-a", "lab-3-submissions/lab-3-gh-a", "GH-A"])
def test_a_repository_is_its_owners_and_not_that_of_one_whose_name_ends_alike(folder, open_class):
    files = [f"{folder}/a.py", f"{folder.lower().replace('gh-a', 'other-gh-a')}/a.py"]
    rows, said = open_class(files, GITHUB)
    assert [status for _, status, _ in rows] == ["graded", "missing", "not on the roster"] and "give --due" in said


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_repository_is_late_by_its_last_commit(open_class, tmp_path):
    for name, time in {"lab-a": "2026-10-02T22:00:59Z", "lab-b": "2026-10-02T22:01:00Z"}.items():
        git = ["git", "-C", tmp_path / "in" / name, "-c", "user.name=s", "-c", "user.email=s@example.edu"]
        (tmp_path / "in" / name).mkdir(parents=True)
        for words in (["init"], ["commit", "--allow-empty", "--no-gpg-sign", "-m", "work"]):
            subprocess.run(git + words, env=os.environ | {"GIT_COMMITTER_DATE": time}, check=True, capture_output=True)
    rows, _ = open_class([], None, "--due", "2026-10-02 17:00 -05:00")
    assert rows == [("lab-a", "graded", [""]), ("lab-b", "late", [""])]


def test_archives_that_only_look_like_canvass_stay_apart_and_one_students_folder_and_zip_are_joined(open_class):
    rows, _ = open_class(["cs_101_20481_a.zip", "cs_101_20482_b.zip", "c/x.py", "c.tar.gz"])
    assert [(name, len(uploads)) for name, _, uploads in rows] == [
        ("c", 2),
        ("cs_101_20481_a", 1),
        ("cs_101_20482_b", 1),
    ]


def test_a_name_on_the_roster_cannot_lead_a_report_out_of_its_folder(open_class):
    rows, _ = open_class(["a/x.py"], "a\n../../up\n")
    assert [name for name, _, _ in rows] == ["a", ".._.._up"]


@pytest.mark.parametrize(
    ("files", "roster", "reason"),
    [
        (["lab/starter.json", "lab/storage/a.py"], None, "Add --one"),
        (["a.py"], None, "add --one"),
        (FROM_CANVAS, "Someone Else", "nobody in the download"),
    ],
)
def test_a_download_that_is_not_this_class_is_refused(files, roster, reason, open_class):
    with pytest.raises(KitError, match=reason):
        open_class(files, roster, as_zip=True)


def gradebook(text, marks, tmp_path, hints=("recovery", "lab 3"), column=None):
    (tmp_path / "roster").write_text(text, encoding="utf-8")
    roster = read_roster(tmp_path / "roster")
    book = Gradebook(roster, "Lab 3: recovery", 100, hints, column)
    book.write({student.key: mark for student, mark in zip(roster.students, marks) if mark}, tmp_path / "book.csv")
    with open(tmp_path / "book.csv", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_canvas_gets_one_column_in_its_own_points_and_the_excused_stay_so(tmp_path):
    assert gradebook(CANVAS.replace("20.00", '"12,50"'), [Mark(85), Mark(100)], tmp_path) == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Lab 3 (77)"],
        ["Points Possible", "", "", "", "", "12,50"],
        ["A, Student", "101", "S1", "sa", "One", "10.62"],
        ["A, Student", "102", "S2", "sb", "One", "EX"],
    ]


def test_an_export_that_a_spreadsheet_has_reordered_goes_back_as_canvas_wants_it(tmp_path):
    rows = gradebook("Lab 3 (77),Section,ID,Student\n10,,,Points Possible\n,One,101.0,A\n", [Mark(50)], tmp_path)
    assert rows == [
        ["Student", "ID", "Section", "Lab 3 (77)"],
        ["Points Possible", "", "", "10"],
        ["A", "101", "One", "5"],
    ]


def test_missing_work_gets_0_unless_it_has_a_grade_and_unclear_work_gets_nothing(tmp_path):
    text = CANVAS.replace("EX", "17")
    assert [row[-1] for row in gradebook(text, [Mark(None), Mark(None)], tmp_path)[2:]] == ["0", "17"]
    assert [row[-1] for row in gradebook(text, [None, Mark(0)], tmp_path)[2:]] == ["", "0"]


def test_a_column_is_found_by_whole_words_or_made_and_never_guessed(tmp_path):
    def chosen(headings, **options):
        return gradebook(f"Student,ID,Section,{headings}\nA,1,One\n", [Mark(5)], tmp_path, **options)[0][3]

    assert chosen("Lab 30 (3),Lab03 (4),Lab 3 Current Score") == "Lab03 (4)"
    assert chosen("Lab 3 (1),Lab 2: Recovery (2)") == "Lab 2: Recovery (2)"
    assert chosen("Lab (3)") == "Lab 3: recovery"
    assert chosen("Lab 3 (1),Lab 3 quiz (2)", column="lab 3") == "Lab 3 (1)"
    with pytest.raises(KitError, match="Name one with --column: Lab 3 .1.; Lab 3 quiz"):
        chosen("Lab 3 (1),Lab 3 quiz (2)")
    with pytest.raises(KitError, match="no column 'Lab 4'"):
        chosen("Lab 3 (1)", column="Lab 4")


def test_moodle_keeps_its_worksheet_and_a_students_text_stays_text(tmp_path):
    text = MOODLE.replace('"Student A",sb', "=cmd,sb")
    rows = gradebook(text, [Mark(85, comment="new"), Mark(0, comment="<b>.py is missing")], tmp_path)
    assert rows[1][4:] == ["8.5", "10.00", "-", "two\nlines"]
    assert (rows[2][1], rows[2][-1]) == ("'=cmd", "&lt;b&gt;.py is missing")


def test_blackboard_keeps_the_columns_id_and_a_list_gets_a_status(tmp_path):
    assert [row[-1] for row in gradebook(BLACKBOARD, [Mark(85), Mark(None)], tmp_path)] == [
        "Lab 3 [Total Pts: 50 Score] |123",
        "42.5",
        "0",
    ]
    rows = gradebook("A\nB\n", [Mark(85, "late"), Mark(None, "missing")], tmp_path)
    assert rows == [["\ufeffstudent", "Lab 3: recovery", "status"], ["A", "85", "late"], ["B", "0", "missing"]]
