import contextlib

import pytest

from tests.broker.dashboard import browser as launcher
from tests.broker.dashboard.admin_port import AdminPort
from tests.support.brokers import Brokers


@pytest.fixture
def single(tmp_path):
    with Brokers(tmp_path, admin_port=0) as brokers:
        yield brokers


@pytest.fixture
def admin(single):
    return AdminPort(single.servers[1])


@pytest.fixture(autouse=True)
def no_traceback_is_logged(caplog, capfd):
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if record.exc_info]
    assert "Traceback" not in capfd.readouterr().err


@pytest.fixture(scope="package")
def browser():
    with launcher.chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. Any script error or breach of the page's policy fails the test."""
    problems = []

    def note_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(message.text)

    def visit(url, width=1280, height=720, **options):
        context = browser.new_context(viewport={"width": width, "height": height}, **options)
        page = contexts.enter_context(contextlib.closing(context)).new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", note_console)
        page.goto(url)
        return page

    with contextlib.ExitStack() as contexts:
        yield visit
    assert problems == []
