"""The page as a whole: its address, its theme, its token, and what it does when nobody looks."""

import json
import re

from tests.broker.dashboard.page import IN_CHROMIUM, expect, partition, wait_for_polls
from tests.support.brokers import Brokers, wait_until

pytestmark = IN_CHROMIUM


def test_updates_keep_scroll_position_focus_and_selected_text(single, visit):
    single.ok("CREATE_TOPIC orders 10")
    single.ok("PRODUCE orders 5 chosen words")
    page = visit(single.servers[1].dashboard_url)
    middle = partition(page, "orders/5")
    middle.get_by_role("button", name="orders/5").click()
    middle.locator('[data-field="value"]').select_text()
    look = (
        "[document.getElementById('partitions').scrollTop, String(getSelection()), document.activeElement.textContent]"
    )
    before = page.evaluate(look)
    assert before[0] > 0 and before[1] == "chosen words"

    single.ok(f"PRODUCE_BATCH orders 5 {json.dumps([{'value': 'more'}] * 30)}")
    expect(middle.locator('[data-bound="log_end"]')).to_have_text("31")
    wait_for_polls(page)
    assert page.evaluate(look) == before
    expect(middle.locator(".notice")).to_contain_text("The log has changed")
    page.evaluate("getSelection().removeAllRanges()")
    expect(middle.locator('[data-field="value"]')).to_have_text(["more"] * 8)


def test_a_thousand_partitions_are_paged_and_filtered(tmp_path, visit):
    with Brokers(tmp_path, admin_port=0, fsync=False) as brokers:
        brokers.ok("CREATE_TOPIC big 1000")
        page = visit(brokers.servers[1].dashboard_url)
        expect(page.locator("#pager")).to_contain_text("1–10 of 1,000")
        page.get_by_role("button", name="Next").click()
        expect(partition(page, "big/19")).to_be_attached()
        assert page.locator(".partition").count() == 10
        page.fill("#filter", "big/999")
        wait_until(lambda: brokers.ask("PRODUCE big 999 last").code == "OK")
        expect(page.locator('[data-bound="log_end"]')).to_have_text(["1"])


def test_the_page_asks_for_the_token_and_puts_it_in_no_url(tmp_path, visit):
    with Brokers(tmp_path, admin_port=0, token="sésame") as brokers:
        page, urls = visit(brokers.servers[1].dashboard_url), []
        page.on("request", lambda request: urls.append(request.url))
        for attempt, outcome in (("wrong", "not this broker's token"), ("sésame", "No topics yet")):
            page.fill("#token", attempt)
            expect(page.locator("#token-problem")).to_be_empty()
            page.keyboard.press("Enter")
            expect(page.get_by_text(outcome)).to_be_visible()
        page.reload()
        expect(page.get_by_text("No topics yet")).to_be_visible()
        assert all(url.startswith(brokers.servers[1].dashboard_url) and "same" not in url for url in urls)


def test_the_page_fits_400_pixels_in_light_and_dark(single, visit):
    topic = "t" * 100
    for line in (f"CREATE_TOPIC {topic}", f"PRODUCE {topic} 0 {'w' * 500}", f"COMMIT_OFFSET {'g' * 100} {topic} 0 1"):
        single.ok(line)
    page = visit(single.servers[1].dashboard_url, 400, 800, color_scheme="dark")
    page.locator(".partition h3 button").click()
    page.get_by_role("button", name="Where offset 0 is stored").click()
    expect(page.locator(".location")).to_be_visible()
    overflowing = "[...document.querySelectorAll('html, .scrolls')].filter((e) => e.scrollWidth > e.clientWidth).length"
    assert page.evaluate(overflowing) == 0
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_a_hidden_tab_asks_for_nothing(single, visit):
    page, urls = visit(single.servers[1].dashboard_url), []
    set_hidden = """(hidden) => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    wait_for_polls(page, 1)
    page.evaluate(set_hidden, True)
    page.on("request", lambda request: urls.append(request.url))
    wait_for_polls(visit(single.servers[1].dashboard_url), 3)  # while a page that is seen polls three times
    assert urls == []
    page.evaluate(set_hidden, False)
    wait_for_polls(page, 1)


def test_the_address_holds_the_filter_the_page_and_the_open_record(single, visit):
    for line in ("CREATE_TOPIC apples 12", "CREATE_TOPIC pears", "PRODUCE pears 0 ripe"):
        single.ok(line)
    page = visit(single.servers[1].dashboard_url)
    page.get_by_role("button", name="Next").click()
    expect(partition(page, "apples/11")).to_be_attached()
    page.locator("#filter").press_sequentially("pea")
    page.get_by_role("button", name="pears/0").click()
    page.get_by_role("button", name="Where offset 0 is stored").click()
    expect(page.locator(".location")).to_contain_text("ripe")
    assert page.url.endswith("/#filter=pea&open=pears/0&record=0&offset=0")

    page.reload()
    expect(page.locator(".location")).to_contain_text("ripe")
    expect(page.locator("#filter")).to_have_value("pea")
    page.go_back()
    expect(page.locator(".location")).to_have_count(0)
    page.go_back()
    expect(page.locator(".inspector")).to_have_count(0)
    page.go_back()  # the whole filter, and not its last letter
    expect(page.locator("#filter")).to_have_value("")
    expect(page.locator("#pager")).to_contain_text("11–13 of 13")
    page.go_forward()
    expect(page.locator("#filter")).to_have_value("pea")
    expect(page.locator(".partition")).to_have_count(1)

    for fields, words in (
        ("skip=500", "The list ends before this page"),
        ("skip=x&filter=pears&open=pears/0&offset=-1", "offset must be a whole number"),
        ("filter=pears&open=pears/0&replica=7", "node 7 has no replica"),
    ):
        page.goto(f"{single.servers[1].dashboard_url}#{fields}")
        expect(page.locator("#partitions")).to_contain_text(words)


def test_a_page_whose_answer_is_overdue_no_longer_says_live(single, visit):
    page = visit(single.servers[1].dashboard_url)
    expect(page.locator("#viewpoint")).to_contain_text("live")
    with single.servers[1].dashboard.api._describing:  # as if the broker were frozen
        expect(page.locator("#viewpoint")).to_contain_text("as at")
    expect(page.locator("#viewpoint")).to_contain_text("live")


def test_the_timeline_says_on_which_day_each_event_was(single, visit):
    single.ok("CREATE_TOPIC orders")

    def with_first_event_long_ago(route):
        state = route.fetch().json()
        state["timeline"][0] |= {"time": 86_400_000, "learned_time": 86_400_000}
        state["timeline"][-1] |= {"time": 2_000_000_000_000, "learned_time": 2_000_000_000_000}
        route.fulfill(json=state)

    page = visit(single.servers[1].dashboard_url, timezone_id="UTC")
    page.route("**/api/state*", with_first_event_long_ago)
    expect(page.locator("#timeline-panel")).to_contain_text(re.compile("18 May 2033.*2 Jan 1970", re.DOTALL))
    page.unroute_all(behavior="wait")
