import re
from html import escape

import pytest
from labkit import starter
from labkit.catalog import KitError
from labkit.exercises import pages, sheets
from labkit.exercises.kinds import KINDS, trace, trace_faults
from labkit.project import starter as project_starter
from labkit.roster import Student

from broker.replication.leadership import Leadership
from tests.broker.dashboard import browser
from tests.labs import sheet_spread
from tests.labs.kit import LABS, lab_py, make_starter
from tests.labs.sheet_solver import solve

SECRET = b"sixteen or more characters"
STUDENT = Student("Student A", "101")


def make(folder, roster, *more, secret=SECRET):
    folder.mkdir(exist_ok=True)
    (folder / "roster.txt").write_text(roster, encoding="utf-8")
    (folder / "secret").write_bytes(secret)
    files = ["--roster", folder / "roster.txt", "--secret-file", folder / "secret", "--out", folder / "out"]
    return lab_py("exercises", "make", *files, *more)


def sheets_in(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in (folder / "out" / "sheets").iterdir()}


def test_a_sheet_of_every_kind_can_be_solved_from_its_page_alone_and_hides_its_key():
    [sheet] = drawn = sheet_spread.draw_class(1)
    assert len(sheet_spread.solve_class(drawn)[0]) == 20
    page, key = pages.sheets_page(drawn, ""), pages.key_page(drawn, "")
    for part in sheet.parts().values():
        assert escape(part.explanation) in key and escape(part.explanation) not in page


def test_the_secret_the_student_the_round_and_the_kinds_each_change_the_questions_and_the_name_does_not():
    def body(secret=SECRET, student=STUDENT, kinds=("truncation",), round_name=""):
        return sheets.draw_sheet(secret, student, kinds, round_name).questions[-1].body

    others = [
        body(secret=SECRET + b"!"),
        body(student=Student("Student A", "102")),
        body(kinds=("watermark", "truncation")),
        body(round_name="resit"),
    ]
    assert len({body(), *others}) == 5
    assert body(student=Student("Student A. Renamed", "101")) == body()


def test_the_key_follows_the_real_rules_when_those_change(monkeypatch):
    real = Leadership.advance_high_watermark

    def forgets_proposals(self, leader_end):
        proposed, self.proposed_isr = self.proposed_isr, None
        real(self, leader_end)
        self.proposed_isr = proposed

    monkeypatch.setattr(Leadership, "advance_high_watermark", forgets_proposals)
    monkeypatch.setattr("labkit.exercises.question._MOST_DRAWS", 300)
    with pytest.raises(RuntimeError, match="have its rules changed"):  # no joining replica ever holds it back now
        sheets.draw_sheet(SECRET, STUDENT, ["watermark"])


@pytest.mark.parametrize("saved", [SECRET + b"\n", SECRET + b"\r\n\r\n", b"\xef\xbb\xbf" + SECRET])
def test_an_editor_does_not_change_the_secret(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert sheets.read_secret(tmp_path / "secret") == SECRET


@pytest.mark.parametrize(
    ("saved", "advice"), [(None, "To make a new"), (b"", "shorter"), (b"kafka\n", "shorter"), (b"x" * 5000, "larger")]
)
def test_a_secret_that_is_missing_or_could_be_guessed_is_refused(tmp_path, saved, advice):
    if saved is not None:
        (tmp_path / "secret").write_bytes(saved)
    with pytest.raises(KitError, match=advice):
        sheets.read_secret(tmp_path / "secret")


def test_kinds_come_in_the_order_of_the_course():
    assert sheets.kinds_named("Trace, election,trace") == ["election", "trace"]
    assert sheets.kinds_named("all") == list(KINDS)
    for wrong in ("raft", ","):
        with pytest.raises(KitError, match="choose from index, recovery"):
            sheets.kinds_named(wrong)


def test_no_starter_has_the_exercises():
    for files in (starter.starter_files(LABS[:1]), project_starter.starter_files("python")):
        assert [name for name in files if "exercises" in name] == []


@pytest.mark.slow
def test_a_starter_says_that_exercises_are_not_made_there(tmp_path):
    run = lab_py("exercises", "make", "--out", "x", cwd=make_starter(tmp_path, "netcat"))
    assert run.returncode == 2 and "this is a starter" in run.stderr


@pytest.mark.slow
def test_every_key_in_a_class_is_right_and_neither_copying_nor_guessing_pays():
    drawn = sheet_spread.draw_class(60)
    solved = sheet_spread.solve_class(drawn)
    assert len({question.body for sheet in drawn for question in sheet.questions}) == 60 * len(KINDS)
    for kind, labels in sheet_spread.labels_by_kind(solved).items():
        copying, commonest_answer, commonest_place = sheet_spread.earnings(solved, labels)
        assert copying < 0.1 and commonest_answer < 0.2 and commonest_place < 0.4, kind


@pytest.mark.slow
@pytest.mark.parametrize("rule", trace_faults.RULES, ids=lambda rule: rule.name)
def test_each_fault_breaks_its_own_rule_and_no_other(rule, monkeypatch):
    class OnlyThisOne(list):
        def __getitem__(self, place):
            return rule

    monkeypatch.setattr(trace, "RULES", OnlyThisOne(trace_faults.RULES))
    for number in range(3):
        sheet = sheets.draw_sheet(SECRET, STUDENT, ["trace"], f"round {number}")
        solutions = solve(pages.sheets_page([sheet], ""))
        assert (solutions["1a"].answer, solutions["1b"].answer) == (str(sheet.parts()["1a"].answer), rule.name)


@pytest.mark.slow
def test_a_sheet_is_the_same_in_another_process_whoever_else_is_on_the_roster(tmp_path):
    assert make(tmp_path / "one", "Student A\nStudent B\n").returncode == 0
    assert make(tmp_path / "two", "Student C\nStudent B\n", secret=SECRET + b"\r\n").returncode == 0
    one, two = sheets_in(tmp_path / "one"), sheets_in(tmp_path / "two")
    assert one["student-b.html"] == two["student-b.html"]
    assert solve(one["student-a.html"]) != solve(two["student-c.html"])
    assert not any(SECRET in path.read_bytes() for path in (tmp_path / "one" / "out").rglob("*.*"))

    again = make(tmp_path / "one", "Student D\n")
    assert again.returncode == 2 and "name a new one" in again.stderr
    assert sheets_in(tmp_path / "one") == one


@pytest.mark.slow
def test_names_stay_text_in_pages_and_file_names(tmp_path):
    names = ["<script>alert(1)</script>", "../../up", "CON", "=1+1", "Zoë", "Zoe", "Zoe"]
    run = make(tmp_path, "\n".join(names), "--kinds", "truncation", "--round", "<i>resit")
    assert run.returncode == 0, run.stderr
    assert all(re.fullmatch(r"[a-z0-9-]+\.html", name) for name in sheets_in(tmp_path))
    assert len(sheets_in(tmp_path)) == len(names)
    for path in (tmp_path / "out").rglob("*.html"):
        assert not re.search("<script|<i>", path.read_text(encoding="utf-8"))
    assert "&lt;script&gt;alert(1)" in (tmp_path / "out" / "all-sheets.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(bool(browser.missing()), reason=browser.missing() or "")
def test_sheets_print_on_five_pages_at_most_and_nothing_runs_off_the_paper():
    with browser.chromium() as chromium:
        page = chromium.new_page()
        page.set_content(pages.sheets_page(sheet_spread.draw_class(2), ""))
        assert 2 * 3 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="Letter"))) <= 2 * 5  # A4 is longer
        page.emulate_media(media="print")
        assert page.evaluate("document.body.scrollWidth <= document.body.clientWidth")
