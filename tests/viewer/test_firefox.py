"""Each of the three pages starts, draws and answers in Firefox. The Chromium tests go into the details."""

import pytest

from raft.viewer import record, write_page
from tests.support.brokers import Brokers
from tests.viewer.firefox import PROGRAM, RIGHT_ARROW, firefox
from tests.viewer.helpers import serving, session_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(PROGRAM is None, reason="there is no firefox-esr on PATH")]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


def test_the_viewer(browser, tmp_path):
    write_page(record(1)[1], tmp_path / "run.html")
    browser.open((tmp_path / "run.html").as_uri())
    browser.wait_for("#position", "step 0 of")
    browser.press(RIGHT_ARROW)
    browser.wait_for("#position", "step 1 of")
    browser.press("e", "e")
    browser.wait_for(".card.leader", "term 1")
    assert "vote" in browser.text("#diagram")


def test_the_playground(browser):
    with serving(session_of("raft 3", "timeout 2")) as playground:
        browser.open(playground.url)
        browser.wait_for(".card.pre-candidate", "term 0")
        browser.press("w")
        browser.wait_for(".card.leader", "term 1")
        browser.press("u")
        browser.wait_for(".card.pre-candidate", "term 0")


def test_the_dashboard(browser, tmp_path):
    with Brokers(tmp_path, admin_port=0) as brokers:
        brokers.ok("CREATE_TOPIC orders")
        browser.open(f"http://127.0.0.1:{brokers.servers[1].dashboard.port}/")
        browser.wait_for("main:not([hidden])", "orders")
        brokers.ok("CREATE_TOPIC invoices")
        browser.wait_for("main:not([hidden])", "invoices")
        browser.open("about:blank")
