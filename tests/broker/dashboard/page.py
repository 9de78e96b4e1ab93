"""What the tests of the page share. They run it in headless Chromium, against real brokers."""

import pytest

from tests.broker.dashboard.browser import missing

IN_CHROMIUM = [pytest.mark.slow, pytest.mark.skipif(bool(missing()), reason=missing() or "")]


def expect(target):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect(target)


def type_command(page, line):
    page.fill("#command", line)
    page.keyboard.press("Enter")


def partition(page, name):
    return page.locator(f'[data-partition="{name}"]')


def node_card(page, node):
    return page.locator(f'[data-node="{node}"]')


def wait_for_polls(page, count=2):
    for _ in range(count):
        page.wait_for_event("requestfinished", lambda request: "/api/state" in request.url)


def places(page, selector):
    """Where on the screen each of these elements is."""
    return page.locator(selector).evaluate_all("all => all.map((one) => JSON.stringify(one.getBoundingClientRect()))")


def overflowing(page, selector):
    """The text of those elements that are too small for it."""
    too_small = "(one) => one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 2"
    return page.locator(selector).evaluate_all(f"all => all.filter({too_small}).map((one) => one.textContent)")
