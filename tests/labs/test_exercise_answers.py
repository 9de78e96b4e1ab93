import csv
import io
import zipfile

import pytest
from labkit import commands
from labkit.exercises import marking, sheets
from labkit.exercises.handed_in import Text, read_texts
from labkit.exercises.kinds.recovery import VERDICTS
from labkit.exercises.kinds.trace_faults import RULES
from labkit.exercises.question import Answer, Part, Question
from labkit.exercises.sheets import Sheet
from labkit.grading.archives import File

NAMES = {rule.name: rule.other_names for rule in RULES}
NUMBER = Part("What is the high watermark after step 9?", Answer((48,)), "Because.")
LARGE = Part("At which byte?", Answer((1234,)), "Because.")
LIST = Part("Which partitions does elm own?", Answer((3, 4, 5, 8)), "Because.", is_list=True, echoes=["elm"])
VERDICT = Part("What becomes of file X?", Answer((57,), "torn"), "Because.", names=VERDICTS, echoes=["file", "x"])
RULE = Part("Which rule is it?", Answer(name="Commit Majority"), "Because.", names=NAMES)
SHEET = Sheet("s17", "Student 17", [Question("First?", "", [NUMBER, LIST]), Question("Second?", "", [VERDICT, RULE])])


def verdicts(part, spellings):
    return {text: marking.mark_part(part, [text]).verdict.value for text in spellings.split("|")}


def marked(*texts):
    return marking.mark(SHEET, [Text(f"{number}.txt", text) for number, text in enumerate(texts)])


@pytest.mark.parametrize(
    ("part", "spellings"),
    [
        (NUMBER, "48| 48.|048|48.0|４８|Offset 48|ofset=48|HW: 48|forty-eight|fourty eigth|it's 48!|**48**|-> 48|(48)"),
        (NUMBER, "the high watermark is 48|48 is the answer"),
        (LARGE, "1234|1,234|1.234|1 234|byte 1'234"),
        (LIST, "3,4,5,8|8 5 4 3|{3, 4, 5, 8}|[3;4;5;8]|3-5, 8|3–5 and 8|3..5 & 8|p3 p4 p5 p8|3, 4, 5, and 8|3,3,4,5,8"),
        (LIST, "elm owns partitons 3 to 5 and 8|from partition 3 through partition 5, 8|three, four, five, eight"),
        (VERDICT, "torn 57|TORN, 57|57 (torn)|tron57|torn tail at offset 57|cut back to 57|File X: torn - 57"),
        (RULE, "Commit Majority|commit-majority|CommitMajority|the comit majorty rule|majority commit"),
    ],
)
def test_spelling_is_forgiven(part, spellings):
    assert {text: verdict for text, verdict in verdicts(part, spellings).items() if verdict != "right"} == {}


@pytest.mark.parametrize(
    ("part", "spellings"),
    [
        (NUMBER, "48 or 49|48?|48/49|48, 49|48 (49)|47-48|maybe 48|mabye 48|I think 48|~48|48ish|about 48|not 48|48+"),
        (NUMBER, "<48|>= 48|!= 48|-48|offset -48|48.5|48,5|at least 48|up to 48|after 48|48...|48-|forty, eight|4 8"),
        (NUMBER, f"48 because of broker 2|48%|48e0|offset|{'4' * 5000}"),
        (
            LIST,
            "3, 4, 5 or 8|3, 4, 5, (8)|3, 4, 5, 8, ...|3-4-5, 8|5-3, 8|all but 3, 4, 5, 8|3, 4, 5, 8 right|3.4, 5, 8",
        ),
        (LIST, "oak owns 3, 4, 5, 8|1-99999999999"),
        (VERDICT, "57|torn|torn or damaged 57|torn damaged 57|not torn 57|untorn 57|near 57|torn 57 58|undamaged 57"),
        (RULE, "majority|commit|Commit Majority, Own Term|Commit Majority or Own Term|not commit majority|old term|7"),
    ],
)
def test_a_hedge_or_a_doubtful_answer_is_never_right(part, spellings):
    assert {text: verdict for text, verdict in verdicts(part, spellings).items() if verdict != "unclear"} == {}


@pytest.mark.parametrize(
    ("part", "spellings"),
    [
        (NUMBER, "47|480|84|fifty-eight|none"),
        (LIST, "3, 4, 5|3-8|3458|none"),
        (VERDICT, "damaged 57|corupt at 57|torn 58"),
        (RULE, "Election Majority|follower commit|up-to-date"),
    ],
)
def test_a_wrong_answer_is_not_corrected_into_the_right_one(part, spellings):
    assert {text: verdict for text, verdict in verdicts(part, spellings).items() if verdict != "wrong"} == {}


def test_each_name_on_offer_is_read_as_itself_even_with_a_letter_missing():
    for name in NAMES:
        for typed in [name, *NAMES[name], name[:-1], name[1:]]:
            assert marking.mark_part(RULE, [typed]).read_as == Answer(name=name), typed


@pytest.mark.parametrize(
    "text",
    [
        "1a: 48\n1b: 3, 4, 5, 8\n2a: torn 57\n2b: Commit Majority\n",
        "2B) commit majority\r\n\r\nQ2a - torn 57\r1.b 3-5, 8\n  Question 1 (a) = 48",
        "1a 48, 1b 3 4 5 8; 2a torn 57 2b commit majority",
        "1. a) 48 b) 3, 4, 5, 8\n2. (a) torn 57 (b) commit majority",
        "# Question 1\n- a. 48\n- b. 3-5, 8\n\n2.\na) torn 57\nb) commit majority",
        "**1a:** 48\n| 1b | 3-5, 8 |\n`2a`\ttorn 57\n\u200b2b：commit\xa0majority",
        "1a\n48.\n1b:\n3,\n4.\n5, 8\n2a\ntorn\n57\n2b\ncommit majority",
        '"1a","48"\n1b,"3,4,5,8",,\n2a;torn 57\n2b,commit majority',
        "1a What is the high watermark\nafter step 9? 48\n1b 3-5 8\n2. Second?\n2a torn 57 2b commit majority",
    ],
)
def test_labels_are_found_in_any_usual_dress(text):
    paper = marked(text)
    assert (paper.score, paper.unused) == (4, [])


def test_a_second_thought_anywhere_makes_an_answer_unclear():
    paper = marked("1a: 48\n\nor 49\n1b: 3-5, 8\n2a: torn 57\n2b: commit majority\nown term", "1b: 3-5\n2a: 57, torn")
    assert paper.labels(marking.Verdict.UNCLEAR) == ["1a", "1b", "2b"]
    assert paper.labels(marking.Verdict.RIGHT) == ["2a"]


def test_the_report_explains_each_part_and_lists_every_line_that_was_not_marked():
    paper = marked("My answers\n1a: fourty-eight\nThanks\nStudent 17\n3a: 12\n1b: -\n2.\na) torn 5\x1b7\n2b: own term")
    assert paper.unused == ["My answers", "Thanks", "Student 17", "3a: 12"]
    assert paper.notes == ["unclear: 2a", "unanswered: 1b", "lines that answer nothing: 4"]
    report = marking.report_for_student(paper)
    assert "Score: 1/4" in report and 'You wrote "fourty-eight", which was read as 48.' in report
    assert report.count("Because.") == 4 and "The answer is Commit Majority." in report
    assert "\n  3a: 12\n" in report and "\x1b" not in report


def test_work_that_could_not_be_read_is_left_for_a_person():
    scan = Text("scan.pdf", left_out="cannot be read")
    assert marking.mark(SHEET, [scan]).needs_a_person
    assert marked("48\n3, 4, 5, 8\ntorn 57").needs_a_person
    assert marked('48,1a\n"3, 4, 5, 8",1b\ntorn 57,2a').needs_a_person
    assert marked("1a,48,sure\n1b,3 4 5 8,sure\n2a,torn 57,sure\n2b,own term,sure").needs_a_person
    assert not marked("1a: 48").needs_a_person
    assert not marking.mark(SHEET, [scan, Text("a.txt", "1a 1\n1b 1\n2a torn 1\n2b own term")]).needs_a_person


# From here on, whole commands.

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Week 10 (77)
    Points Possible,,,,,12
"A, Student",101,,sa,One,
"B, Student",102,,sb,One,
"C, Student",103,,sc,One,
"D, Student",104,,sd,One,
"=E, Student",105,,se,One,
"""


class Course:
    """Five students' sheets of six points each."""

    def __init__(self, folder):
        self.sheets = folder / "week-10"
        (folder / "roster.csv").write_text(CANVAS)
        (folder / "secret").write_text("sixteen or more characters")
        files = ["--roster", folder / "roster.csv", "--secret-file", folder / "secret", "--out", self.sheets]
        assert run("make", *files, "--kinds", "watermark,truncation", "--round", "Week 10") == 0
        key = sheets.read_key(self.sheets / "key" / "key.json")[1]
        self.answers = {
            letter: {label: str(part.answer) for label, part in sheet.parts().items()}
            for letter, sheet in zip("ABCDE", key)
        }

    def typed(self, letter, line="{}: {}\n"):
        return "".join(line.format(*pair) for pair in self.answers[letter].items())

    def grade(self, folder, files, *more, download="download"):
        for name, data in files.items():
            (folder / download / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / download / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        assert run("grade", self.sheets, folder / download, "--out", folder / "out", *more) == 0
        return {row["student"]: row for row in rows_of(folder / "out" / "grades.csv")}


def run(*words):
    return commands.main(["exercises", *map(str, words)])


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))


def scores(grades):
    return [(row["score"], row["status"]) for row in grades.values()]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return Course(tmp_path_factory.mktemp("course"))


def test_a_canvas_download_goes_back_as_a_gradebook(course, tmp_path):
    paragraphs = course.typed("B", "<w:p><w:r><w:t>{}</w:t></w:r><w:r><w:tab/><w:t>{}</w:t></w:r></w:p>")
    download = {
        "astudent_101_text.html": "<title>1a: 0</title><h1>Week 10</h1>" + course.typed("A", "{}:&nbsp;{}<br>"),
        "bstudent_LATE_102_9002_answers.docx": zipped({"word/document.xml": paragraphs}),
        "cstudent_103_9003_scan.pdf": "%PDF-1.7",
        "estudent_105_9005_answers.txt": course.typed("A").encode("utf-16"),
    }
    (tmp_path / "submissions.zip").write_bytes(zipped(download))
    grades = course.grade(tmp_path, {}, download="submissions.zip")
    assert scores(grades) == [("6", "graded"), ("6", "late"), ("0", "unclear"), ("0", "missing"), ("0", "graded")]
    assert "6 of the 6 wrong answers are right on the sheet of A, Student" in grades["'=E, Student"]["notes"]
    assert "A, Student" not in (tmp_path / "out/students/=E, Student/report.txt").read_text(encoding="utf-8")
    assert [row["Week 10 (77)"] for row in rows_of(tmp_path / "out/gradebook.csv")] == ["12", "12", "12", "", "0", "0"]
    fates = {row["file"]: row["what became of it"] for row in rows_of(tmp_path / "out/files.csv")}
    assert len(fates) == 4 and fates["scan.pdf"].startswith("cannot be read")


def test_moodle_s_online_text_and_files_are_marked(course, tmp_path):
    download = {
        "Student A_501_assignsubmission_onlinetext/onlinetext.html": course.typed("A", "<p>{}) {}</p>"),
        "Student B_502_assignsubmission_file/work.zip": zipped({"week/answers.md": course.typed("B")}),
        "Student C_503_assignsubmission_file/103.html": (course.sheets / "sheets/103.html").read_bytes(),
        "Student Z_509_assignsubmission_file/answers.txt": course.typed("A"),
    }
    grades = course.grade(tmp_path, download)
    assert scores(grades)[:3] == [("6", "graded"), ("6", "graded"), ("0", "unclear")]
    assert "it is the sheet itself" in grades["C, Student"]["notes"]
    assert scores(grades)[-1] == ("", "not on the roster")


def test_text_typed_into_blackboard_is_marked_from_the_last_attempt(course, tmp_path):
    receipt = (
        "Name: Student A (sa)\nAssignment: Week 10\n\nSubmission Field:\n{}\n\nComments:\n"
        "There are no student comments for this assignment.\n\nFiles:\nNo files were attached to this submission.\n"
    )
    download = {
        "Week 10_sa_attempt_2026-10-01-10-00-00.txt": receipt.format("<p>1a: 1</p>"),
        "Week 10_sa_attempt_2026-10-02-10-00-00.txt": receipt.format(course.typed("A", "<p>{}: {}</p>")),
    }
    first = course.grade(tmp_path, download)["A, Student"]
    assert (first["score"], first["notes"]) == ("6", "")


@pytest.mark.parametrize("form", ["a column for each part", "one box", "a box for each question"])
def test_a_table_of_responses_is_marked(course, tmp_path, form):
    def cells(letter):
        answers = course.answers[letter]
        if form == "one box":
            return {"Your answers": course.typed(letter)}
        if form == "a column for each part":
            return {f"900{place}: Q{label}": answer for place, (label, answer) in enumerate(answers.items())}
        return {f"Response {n}": " ".join(f"{part}) {answers[n + part]}" for part in "abc") for n in "12"}

    with open(tmp_path / "responses.csv", "w", newline="") as file:
        rows = [["Timestamp", "Name", "Username", *cells("A")]]
        rows += [["2026-10-02", "Misspelled", "sa", *cells("A").values()], ["", "Student B", "", *cells("B").values()]]
        csv.writer(file, delimiter=";").writerows(rows)
    grades = course.grade(tmp_path, {}, download="responses.csv")
    assert scores(grades) == [("6", "graded")] * 2 + [("0", "missing")] * 3
    assert "the column Timestamp" in (tmp_path / "out/files.csv").read_text(encoding="utf-8")


def test_another_roster_finds_sheets_by_name_and_says_who_has_none(course, tmp_path):
    (tmp_path / "names.txt").write_text("Student A\nStudent F\n")
    download = {"Student A.txt": course.typed("A") + "1a: =cmd()", "Student F.txt": course.typed("A")}
    grades = course.grade(tmp_path, download, "--roster", tmp_path / "names.txt")
    assert scores(grades) == [("5", "graded"), ("", "unclear")]
    assert grades["Student F"]["notes"] == "no sheet was made for this student"
    assert rows_of(tmp_path / "out/answers.csv")[0]["typed"].startswith("'")


def test_a_sheet_under_another_name_is_used_and_noted(course, tmp_path):
    (tmp_path / "renamed.csv").write_text("name,id\nStudent Renamed,101\n")
    grades = course.grade(tmp_path, {"101.txt": course.typed("A")}, "--roster", tmp_path / "renamed.csv")
    assert scores(grades) == [("6", "graded")] and "made out to A, Student" in grades["Student Renamed"]["notes"]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.txt", b"{\\rtf1 1a: 48}", "not plain text"),
        ("a.docx", b"1a: 48", "not a zip"),
        ("a.txt", b"1a: 48\n" * 10_000, "more than 50,000 characters"),
        ("a.html", b"<a " * 300_000, "more than 50,000 characters"),
        ("a.html", b"<p>" * 400_000, "larger than 1 MiB"),
    ],
    ids=["rtf", "broken", "long", "unclosed tags", "large"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, data, reason):
    (tmp_path / name).write_bytes(data)
    [text] = read_texts([File(name, tmp_path / name)])
    assert text.is_lost and reason in text.left_out


def test_one_student_s_file(course, tmp_path):
    (tmp_path / "late.txt").write_text(course.typed("D"))
    for who in ("104", "student d"):
        assert scores(course.grade(tmp_path, {}, "--student", who, download="late.txt")) == [("6", "graded")]


def test_a_mistaken_command_says_what_to_do(course, tmp_path, capsys):
    (tmp_path / "table.csv").write_text("name,colour\nStudent A,red\n")
    for words, advice in [
        ([tmp_path, course.sheets], "Name the folder that `exercises make` wrote"),
        ([course.sheets, tmp_path / "nowhere"], "there is no"),
        ([course.sheets, tmp_path / "table.csv"], "no column headed with a label"),
        ([course.sheets, tmp_path / "table.csv", "--one"], "with --student"),
        ([course.sheets, tmp_path / "table.csv", "--student", "Z"], "no sheet is for 'Z'"),
    ]:
        assert run("grade", *words, "--out", tmp_path / "out") == 2
        assert advice in capsys.readouterr().err
