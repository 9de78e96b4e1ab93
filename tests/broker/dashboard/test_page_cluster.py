"""The page while nodes are cut off and killed. The nodes are real processes."""

import json
import re
import time

import pytest

from broker.cli.local_cluster import LocalCluster
from tests.broker.dashboard.page import (
    IN_CHROMIUM,
    expect,
    node_card,
    overflowing,
    partition,
    places,
    type_command,
    wait_for_polls,
)
from tests.support.brokers import FAST_OPTIONS, ask, free_ports, wait_until

pytestmark = IN_CHROMIUM

SCRIPT = '<script>alert(1)</script><img src=x onerror="alert(2)"> &amp;'
CONTROLS = "header button, #cluster-panel button, #filter, #console *"


def local_cluster(directory, count):
    """With `urls` for the nodes' pages."""
    ports = free_ports(2 * count)
    cluster = LocalCluster(directory, ports[:count], FAST_OPTIONS, first_admin_port=ports[count])
    cluster.urls = {node: f"http://127.0.0.1:{port}/" for node, port in enumerate(ports[count:], 1)}
    return cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("cluster"), 3) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three nodes, made whole again after each test."""
    yield shared_cluster
    shared_cluster.heal()
    for node in shared_cluster.ports.keys() - shared_cluster.running():
        shared_cluster.start(node)
    assert shared_cluster.wait_until_ready(60)


def netcat(cluster, line, node=1):
    wait_until(lambda: ask(cluster.ports[node], line).code in ("OK", "TOPIC_EXISTS"))


def create_in_sync(cluster, topic, count):
    netcat(cluster, f"CREATE_TOPIC {topic} {count}")

    def is_in_sync():
        rows = ask(cluster.ports[1], f"DESCRIBE_TOPIC {topic}").fields.get("partitions")
        return rows and all(len(row["isr"]) == 3 for row in rows)

    wait_until(is_in_sync)


def term_of(card):
    return int(re.search(r"term (\d+)", card.text_content())[1])


def test_a_produced_record_appears_as_typed_and_leads_to_its_bytes(cluster, visit):
    page = visit(f"{cluster.urls[2]}#filter=orders")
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


def test_both_sides_of_a_cut_say_what_they_know_and_the_healed_one_what_it_learned_late(cluster, visit):
    create_in_sync(cluster, "bank", 1)
    netcat(cluster, "PRODUCE bank auto one")
    old = wait_until(cluster.controller)
    other = old % 3 + 1
    page, cut_off = visit(cluster.urls[other]), visit(f"{cluster.urls[old]}#filter=bank", width=640)
    expect(node_card(page, old)).to_contain_text("Controller")
    expect(partition(cut_off, "bank/0").locator(".replica")).to_contain_text(["at 1"] * 3)
    term = term_of(node_card(page, old))
    before = places(page, CONTROLS), places(cut_off, CONTROLS)

    page.get_by_role("button", name=f"Isolate node {old}").click()
    expect(node_card(page, old)).to_contain_text("Link is cut")
    expect(page.locator(".node.leader")).to_have_count(1)
    new_term = term_of(page.locator(".node.leader"))
    assert new_term > term
    expect(page.locator("#timeline")).to_contain_text(f"leader of term {new_term}")
    expect(page.locator("#links b.cut")).to_have_count(2)
    expect(page.locator("#telemetry")).to_contain_text("2 of 3 nodes")
    netcat(cluster, "CREATE_TOPIC meanwhile replicas=2", other)
    created = time.time()

    expect(cut_off.locator("#banner")).to_contain_text(re.compile("No majority.*cannot know whether the others"))
    expect(cut_off.locator("#timeline")).to_contain_text(f"steps down as leader of term {term}")
    expect(cut_off.locator("#partitions-note")).to_contain_text(re.compile(r"as known \d+ s ago"))
    peers = partition(cut_off, "bank/0").locator(".replica").filter(has_not_text=f"node {old}")
    expect(peers).to_contain_text([re.compile(r"\? was (leader|in sync)was at 1, \d+ s ago")] * 2)
    expect(cut_off.locator("#other-nodes a")).to_have_count(2)  # they are only cut off, so their pages work
    assert (places(page, CONTROLS), places(cut_off, CONTROLS)) == before
    assert overflowing(cut_off, "#banner") == []

    wait_until(lambda: time.time() > created + 2.5)  # long enough to count as late
    cut_off.get_by_role("button", name="Heal all links").click()
    expect(node_card(page, old)).to_contain_text("Follower")
    expect(cut_off.locator("#banner")).to_be_hidden()
    late = cut_off.locator("#timeline li", has_text="topic meanwhile is created")
    expect(late).to_contain_text(re.compile(r"learned \d+ s later"))
    times = "all => all.map((one) => Date.parse(one.dateTime))"
    assert late.locator("time").evaluate_all(times)[0] <= 1000 * created
    shown = cut_off.locator("#timeline time").evaluate_all(times)
    assert shown == sorted(shown, reverse=True)
    assert (places(page, CONTROLS), places(cut_off, CONTROLS)) == before


def test_one_cut_link_is_drawn_on_every_nodes_page_and_the_theme_follows_to_each(cluster, visit):
    netcat(cluster, "FAULT CUT 3", 2)
    page = visit(cluster.urls[1], color_scheme="light")
    page.get_by_role("button", name="Dark theme").click()
    for node in (2, 3, 1):  # the one that cut it, the one that was not told, and a bystander
        page.get_by_role("link", name=f"Node {node}").click()
        expect(page.locator("#viewpoint")).to_contain_text(f"Node {node}'s view")
        expect(page.get_by_role("img", name="The link between nodes 2 and 3 is cut")).to_be_visible()
        expect(page.locator("#links path.whole")).to_have_count(2)
        expect(page.locator("#status")).to_contain_text("Node 2 is cut off from node 3")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")

    page.goto(cluster.urls[1].replace("127.0.0.1", "localhost") + "?theme=dark")  # as a link to another host has it
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    assert "theme" not in page.url
    netcat(cluster, "FAULT DELAY 5", 3)
    expect(page.locator("#status")).to_contain_text("Node 3's links are delayed by 5 ms")
    page.get_by_role("button", name="Heal all links").dblclick()
    expect(page.locator("#links path.whole")).to_have_count(3)


def test_with_two_of_three_killed_the_page_says_no_majority_and_what_still_works(cluster, visit):
    create_in_sync(cluster, "left", 3)
    netcat(cluster, "PRODUCE left auto one")
    survivor = cluster.leader("left", 0)
    dead = sorted(cluster.ports.keys() - {survivor})
    page, orphan = visit(f"{cluster.urls[survivor]}#filter=left"), visit(cluster.urls[dead[0]])
    expect(orphan.locator("#summary")).to_contain_text("All 3 nodes answer")
    expect(page.locator("#summary")).to_contain_text("All 3 nodes answer")
    before = places(page, CONTROLS)

    cluster.kill(*dead)
    expect(page.locator("#banner")).to_contain_text(f"No majority. Nodes {dead[0]} and {dead[1]} are not running")
    expect(page.locator("#banner")).not_to_contain_text("moved on")
    expect(page.locator(".replica", has_text="not running")).to_have_count(6)
    expect(page.locator("#partitions")).not_to_contain_text(re.compile("[★✓]"))
    expect(page.locator(".node.leader")).to_have_count(0)
    expect(page.locator("header a, #banner a")).to_have_count(0)
    expect(orphan.locator("#banner")).to_contain_text(f"Node {dead[0]} is not answering")
    expect(orphan.locator("#banner a", has_text=f"Node {survivor}")).to_have_attribute("href", cluster.urls[survivor])

    expect(page.locator("#banner")).to_contain_text("Still works: FETCH local=true, and FETCH and acks=1")
    lines = ("FETCH left 1 0 local=true", "FETCH left 0 0", "PRODUCE left 0 acks=1 two", "CREATE_TOPIC more")
    assert [ask(cluster.ports[survivor], line).code for line in lines] == ["OK", "OK", "OK", "NO_CONTROLLER"]

    page.get_by_role("button", name="Heal all links").click()
    expect(page.locator("#fault-outcome")).to_contain_text(f"Nodes {dead[0]} and {dead[1]} could not be told")
    assert places(page, CONTROLS) == before
    for node in dead:
        cluster.start(node)
    expect(page.locator("#fault-outcome")).to_be_hidden()
    expect(page.locator("#banner")).to_be_hidden()
    expect(orphan.locator("#viewpoint")).to_contain_text("live")
    expect(orphan.locator("#banner")).to_be_hidden()


def test_five_nodes_and_a_failover_of_many_partitions_stay_in_view(tmp_path, visit):
    with local_cluster(tmp_path, 5) as cluster:
        cluster.isolate(5)
        page = visit(cluster.urls[5])
        expect(page.locator("#partitions")).to_contain_text("Node 5 cannot know which topics exist")
        expect(page.locator("#groups")).to_contain_text("cannot know")
        expect(page.locator("main")).not_to_contain_text(re.compile("No topics yet|None yet"))
        expect(node_card(page, 1)).to_contain_text(re.compile("Raft state.?unknown"))  # nobody looked before
        cluster.heal()
        expect(page.locator("#summary")).to_contain_text("All 5 nodes answer")

        create_in_sync(cluster, "big", 30)
        rows = ask(cluster.ports[1], "DESCRIBE_TOPIC big")["partitions"]
        victim = max(range(1, 5), key=lambda node: sum(row["leader"] == node for row in rows))
        cluster.kill(victim)
        leaders = page.locator('[data-kind="leader"]', has_text="other replicas become the leaders of").first
        held = sum(victim in row["replicas"] for row in rows)
        isr = page.locator("summary", has_text=f"broker {victim} leaves the in-sync replicas of {held} partitions")
        expect(leaders.locator("summary")).to_have_css("font-weight", "700")
        expect(isr.first).to_have_css("font-weight", "400")
        expect(page.locator(".node.leader")).to_contain_text("Controller")

        for width, height in ((1280, 720), (640, 720), (960, 1080)):
            page.set_viewport_size({"width": width, "height": height})
            wait_for_polls(page, 1)
            for selector in ("#cluster-panel", "#timeline-panel", "#console", '[data-node="5"]'):
                expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
            assert page.locator("#timeline").bounding_box()["height"] > 100
            assert overflowing(page, "#network, #viewpoint, .state, .node h3") == []
        leaders.locator("summary").click()
        expect(leaders.locator("p").first).to_contain_text("leads, in epoch")
