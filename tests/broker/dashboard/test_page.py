"""The page in headless Chromium, against real brokers. Any script error or breach of the page's policy fails a test."""

import contextlib
import json
import re

import pytest

from broker.cli.local_cluster import LocalCluster
from tests.broker.dashboard import browser as launcher
from tests.support.brokers import FAST_OPTIONS, Brokers, ask, free_ports, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(launcher.missing()), reason=launcher.missing() or "")]

SCRIPT = '<script>alert(1)</script><img src=x onerror="alert(2)"> &amp;'


def expect(target):
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    return expect(target)


@pytest.fixture(scope="module")
def browser():
    with launcher.chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    problems = []

    def note_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(message.text)

    def visit(url, width=1600, height=900, **options):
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


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three processes, with `urls` for their pages. Each test leaves them whole."""
    ports = free_ports(6)
    cluster = LocalCluster(tmp_path_factory.mktemp("cluster"), ports[:3], FAST_OPTIONS, first_admin_port=ports[3])
    cluster.urls = {node: f"http://127.0.0.1:{port}/" for node, port in enumerate(ports[3:], 1)}
    with cluster:
        yield cluster


def netcat(cluster, line):
    wait_until(lambda: ask(cluster.ports[1], line).code == "OK")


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


def test_a_produced_record_appears_as_typed_and_leads_to_its_bytes(cluster, visit):
    page = visit(cluster.urls[2])
    expect(page.locator("#viewpoint")).to_contain_text("Node 2's view")
    netcat(cluster, "CREATE_TOPIC orders")
    orders = partition(page, "orders/0")
    orders.get_by_role("button", name="orders/0").click()
    netcat(cluster, f"PRODUCE orders auto key=<b>k</b> {SCRIPT}")
    expect(orders.locator('[data-bound="high_watermark"]')).to_have_text("1")
    expect(orders.locator(".replica")).to_contain_text(["at 1"] * 3)
    expect(orders.locator('[data-field="value"]')).to_have_text(SCRIPT)
    expect(orders.locator('[data-field="key"]')).to_have_text("<b>k</b>")

    orders.get_by_role("button", name="Where offset 0 is stored").click()
    expect(orders.locator(".location")).to_contain_text("orders/partition-0/0000000000.log")
    stored = (cluster.directory(1) / "orders" / "partition-0" / "0000000000.log").read_text(encoding="utf-8")
    assert orders.locator(".location pre").text_content() == stored
    type_command(page, "FETCH orders 0 0 local=true")
    expect(page.locator("#replies")).to_contain_text(json.dumps(SCRIPT))
    assert page.locator("main script, main img").count() == 0

    netcat(cluster, "COMMIT_OFFSET billing orders 0 0")
    expect(orders.locator(".reader")).to_contain_text("at 0, lag 1")
    expect(page.locator('[data-series="lag"] b')).to_have_text("1")


def test_isolating_the_leader_shows_another_elected_and_healing_brings_it_back(cluster, visit):
    old = wait_until(cluster.controller)
    other = old % 3 + 1
    page, cut_off = visit(cluster.urls[other]), visit(cluster.urls[old])
    expect(node_card(page, old)).to_contain_text("Leader")
    term = int(re.search(r"term (\d+)", node_card(page, old).locator(".state").text_content())[1])

    page.get_by_role("button", name=f"Isolate node {old}").click()
    expect(node_card(page, old)).to_contain_text("Unreachable")
    expect(page.locator(".node.leader")).to_have_count(1)
    new_term = int(re.search(r"term (\d+)", page.locator(".node.leader .state").text_content())[1])
    assert new_term > term
    expect(page.locator("#timeline")).to_contain_text(f"leader of term {new_term}")
    expect(cut_off.locator("#banner")).to_contain_text("cannot reach a majority")
    expect(cut_off.locator("#timeline")).to_contain_text(f"steps down as leader of term {term}")

    page.get_by_role("button", name="Heal all links").click()
    expect(node_card(page, old)).to_contain_text("Follower")
    expect(cut_off.locator("#banner")).to_be_hidden()


def test_a_page_whose_broker_dies_says_so_links_to_the_others_and_reconnects(cluster, visit):
    page = visit(cluster.urls[3])
    expect(page.locator("#viewpoint")).to_contain_text("live")
    cluster.kill(3)
    try:
        expect(page.locator("#banner")).to_contain_text("Node 3 is not answering")
        links = [link.get_attribute("href") for link in page.locator("#banner a").all()]
        assert links == [cluster.urls[1], cluster.urls[2]]
    finally:
        cluster.start(3)
    expect(page.locator("#viewpoint")).to_contain_text("live")
    expect(page.locator("#banner")).to_be_hidden()


def test_an_empty_broker_can_be_taken_through_its_first_steps_by_keyboard(single, visit):
    page = visit(single.servers[1].dashboard_url)

    def tab_to_and_press(text):
        expect(page.get_by_role("button", name=text).first).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if text in page.evaluate("document.activeElement.closest('button')?.ariaLabel ?? "
                                     "document.activeElement.closest('button')?.textContent ?? ''"):  # fmt: skip
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {text}")

    expect(page.locator("#partitions")).to_contain_text(f"nc 127.0.0.1 {single.port}")
    for suggestion in ("CREATE_TOPIC orders", "PRODUCE orders", "JOIN_GROUP billing"):
        tab_to_and_press(suggestion)
        page.keyboard.press("Enter")
    expect(page.locator('[data-group="billing"]')).to_contain_text("ann (2 partitions)")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#command")).to_have_value("JOIN_GROUP billing ann orders")
    tab_to_and_press("orders/0")
    tab_to_and_press("Where offset 0 is stored")
    expect(page.locator(".location")).to_contain_text("two coffees")
    assert page.get_by_role("button", name="Isolate").count() == 0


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
    page.evaluate("getSelection().removeAllRanges()")
    expect(middle.locator('[data-field="value"]')).to_have_text(["more"] * 8)


def test_records_are_paged_and_a_segment_opens_at_its_first(single, visit):
    single.ok("CREATE_TOPIC orders segment_bytes=1 format=binary")
    for first in (0, 10):
        single.ok(f"PRODUCE_BATCH orders 0 {json.dumps([{'value': f'v{n}'} for n in range(first, first + 10)])}")
    page = visit(single.servers[1].dashboard_url)
    top = page.locator('[data-field="value"]').first
    for name, value in (("Segment 0000000010.log", "v10"), ("Older", "v2"), ("Oldest", "v0"), ("Newer", "v8")):
        page.get_by_role("button", name=name).click()
        expect(top).to_have_text(value)
    page.get_by_label("Go to offset").fill("17")
    page.keyboard.press("Enter")
    expect(top).to_have_text("v17")
    page.get_by_role("button", name="Where offset 17 is stored").click()
    expect(page.locator(".location pre")).to_contain_text(b"v17".hex(" ")[:5])
    single.ok("DELETE_TOPIC orders")
    expect(page.locator("#partitions")).to_contain_text("No topics yet")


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
