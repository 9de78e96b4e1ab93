"""The manual stays true: its sessions and programs run, and its links and names lead somewhere."""

import re
import subprocess
import sys

import pytest

from broker.cli.options import make_parser
from storage.formats.json_format import JsonBatch
from tests.support.brokers import ROOT, Brokers, ProcessBroker
from tests.support.sessions import run_sessions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "labs").rglob("*.md"))]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def run_program(markdown, bootstrap="127.0.0.1:9092"):
    [program] = re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)
    command = [sys.executable, "-c", program.replace("127.0.0.1:9092", bootstrap)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()


def test_the_readme_session(tmp_path):
    with ProcessBroker(tmp_path) as broker:
        assert run_sessions(page("README.md"), {1: broker.port}) >= 3


def test_the_tutorial(tmp_path):
    tutorial = page("docs/tutorial.md")
    with ProcessBroker(tmp_path) as broker:

        def tear():
            text, path = re.search(r"printf '(.*)' >> kafka-data/(.*)", tutorial).groups()
            with (tmp_path / path).open("a") as file:
                file.write(text)

        assert run_sessions(tutorial, {1: broker.port}, {"kill": broker.kill, "start": broker.start, "tear": tear}) > 12
        assert any("cut a torn tail" in line for line in broker.output)
        printed = run_program(tutorial, broker.bootstrap)
        assert printed[0] == "stored at offset 3" and "0 3 alice an espresso" in printed and len(printed) == 9


def test_the_stored_lines_that_pages_show_have_true_checksums():
    for name in ("README.md", "docs/tutorial.md"):
        lines = re.findall(r'^\{"offset".*"crc".*\n', page(name), re.MULTILINE)
        assert len(JsonBatch.parse("".join(lines).encode(), at_end=True).batches) == len(lines) > 0


@pytest.mark.parametrize("nodes", [1, 3])
def test_the_two_window_group_walkthrough(tmp_path, nodes):
    with Brokers(tmp_path, nodes) as brokers:
        markdown = page("docs/groups.md")
        if nodes > 1:  # records are served by their leader, so connect to the one that will lead jobs/1
            brokers.ok("CREATE_TOPIC jobs 2")
            node = brokers.leader("jobs", 1)
            brokers.ok("DELETE_TOPIC jobs")
            markdown = markdown.replace("```session", f"```session node={node}")
        assert run_sessions(markdown, brokers.ports) > 10


def test_the_broker_page_embeds_a_broker_and_names_every_flag():
    assert run_program(page("docs/broker.md")) == ["['orders']"]
    flags = set(re.findall(r"--[a-z-]+[a-z]", make_parser().format_help())) - {"--help"}
    assert {flag for flag in flags if f"`{flag}`" not in page("docs/broker.md")} == set()


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for path in PAGES:
        prose = re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            file = path.parent / target if target else path
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append((path.name, target, anchor))
    assert broken == []


def test_every_file_and_test_that_the_manual_names_exists():
    missing = []
    for path in PAGES:
        named = r"`((?:broker|client|raft|storage|scripts|tests)/[\w/.]+)(?:::(\w+))?`"
        for name, test in re.findall(named, path.read_text(encoding="utf-8")):
            if not (ROOT / name).exists() or (test and f"def {test}(" not in page(name)):
                missing.append((path.name, name, test))
    assert missing == []


def test_the_readme_lists_every_page():
    assert [path.name for path in (ROOT / "docs").glob("*.md") if f"(docs/{path.name})" not in page("README.md")] == []
