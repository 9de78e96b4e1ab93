"""The viewer and the playground in Chromium, at the size of a projector."""

import re

import pytest

from broker.playground.session import Session
from broker.playground.story import SHIPPED, shipped_story
from broker.sim import views
from raft.viewer import record, write_page
from tests.broker.dashboard.browser import chromium
from tests.broker.dashboard.page import IN_CHROMIUM, expect
from tests.raft.planted import VotesTwice
from tests.viewer.helpers import recording_of, serving, session_of, shipped

pytestmark = IN_CHROMIUM

MARKUP = "</script><img src=x onerror=alert(1)>"
# The elements that do not show all their content, and the texts that are smaller than 14 pixels.
ILLEGIBLE = """() => {
  const boxes = [...document.querySelectorAll("html, header, #caption, main, #transport, #moves, #moves > *, .card")];
  const overflows = (box) => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1;
  const texts = [...document.querySelectorAll("#viewer *")].filter((box) => box.checkVisibility());
  const isSmall = (box) => !box.children.length && box.textContent && parseFloat(getComputedStyle(box).fontSize) < 14;
  return [...boxes.filter(overflows), ...texts.filter(isSmall)].map((box) => box.id || box.className || box.tagName);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("console", lambda line: "Failed to load" in line.text or problems.append(line.text))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def open_run(page, tmp_path):
    def open_run(recording, address=""):
        write_page(recording, tmp_path / "run.html")
        page.goto((tmp_path / "run.html").as_uri() + address)
        page.wait_for_selector(".card")

    return open_run


@pytest.fixture
def live(page):
    """A playground with the page open on it."""
    with serving(session_of("raft 3")) as playground:
        page.goto(playground.url)
        page.wait_for_selector(".card")
        yield playground


def step(page):
    return int(re.match(r"step ([\d,]+)", page.inner_text("#position"))[1].replace(",", ""))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return step(page)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def card(page, node):
    return page.locator(f'.card[data-lane="{node}"]')


# A run in a file


def test_keys_step_on_and_back_and_the_address_remembers(page, open_run):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    open_run(recording_of(shipped("first-election")))
    assert [step(page), press(page, "ArrowLeft"), press(page, *["ArrowRight"] * 6), press(page, "ArrowLeft")] == [
        0,
        0,
        6,
        5,
    ]
    assert "follower" in card(page, 2).inner_text() and "pre-candidate" in card(page, 1).inner_text()
    assert press(page, "ArrowRight") == 6 and re.search(r"▲ candidate\s+term 1\s+voted 1", card(page, 1).inner_text())
    press(page, "ArrowUp", "h")
    chosen = page.inner_text("#chosen")
    page.wait_for_url(re.compile(r"#step=6&message=\d+&heartbeats=shown$"))
    page.reload()
    assert (step(page), page.inner_text("#chosen"), page.is_checked("#hide-heartbeats")) == (6, chosen, False)
    assert all(url.startswith(("file:", "data:")) for url in requests)


@pytest.mark.parametrize(("address", "at"), [("#step=999999", 999999), ("#step=-4&message=x&show=%3Cb%3E", 0)])
def test_an_address_that_makes_no_sense_opens_the_nearest_step(page, open_run, address, at):
    open_run(recording_of(shipped("first-election")), address)
    assert step(page) == min(at, len(recording_of(shipped("first-election")).steps) - 1)


def test_playing_scrubbing_jumping_and_hiding_heartbeats(page, open_run):
    recording = record(1)[1]
    steps = list(recording.steps)
    page.clock.install()
    open_run(recording)
    faults = [at for at, each in enumerate(steps) if any(event.kind.value == "fault" for event in each.events) and at]
    assert [press(page, "f"), press(page, "f"), press(page, "Shift+F")] == [faults[0], faults[1], faults[0]]
    assert "⚡" in page.inner_text("#step")
    press(page, "Home", "e", "e")
    assert page.locator(".card.leader").count() == 1
    assert page.get_by_role("button", name="Broken rule").get_attribute("aria-disabled") == "true"

    page.locator("#scrub").fill("100")
    assert step(page) == 100 and press(page, *["ArrowRight"] * 20) > 125
    page.uncheck("#hide-heartbeats")
    page.locator("#scrub").fill("100")
    assert press(page, *["ArrowRight"] * 20) == 120

    click(page, "Play")
    page.clock.run_for(3000)
    click(page, "Pause")
    paused_at = step(page)
    page.clock.run_for(3000)
    assert step(page) == paused_at >= 125


def test_choosing_a_refusal_shows_its_fields_and_the_rule_that_refused(page, open_run):
    open_run(recording_of(shipped("pre-vote")))
    press(page, "c", "c", "c")
    page.locator(".label.refusal").first.click()
    words = " ".join(page.inner_text("#chosen").split())
    assert words.startswith("1 → 3 term 1: I would not VoteReply term=1 granted=false pre_vote=true")
    assert "Node 1, when asked: leader in term 1" in words and re.search(
        "✓ yes ?has_live_leader ?This node leads", words
    )


def test_a_broken_run_opens_at_the_broken_rule_with_the_wrong_codes_answer(page, open_run):
    recording = record(1, 3, VotesTwice)[1]
    open_run(recording)
    assert step(page) == len(recording.steps) - 1 and "Broken: Election Safety" in page.inner_text("#caption")
    words = " ".join(page.inner_text("#chosen").split())
    assert "in term 2, like the message; voted for 1" in words and re.search(
        r"✓ yes ?is_free_to_vote_for\(candidate=2\)", words
    )
    assert press(page, "Home") == 0 and press(page, "b") == len(recording.steps) - 1
    press(page, "3")
    assert "record 1, of term 1: no_op" in page.inner_text("#chosen")


def test_a_cluster_shows_each_replicas_records_epoch_isr_and_watermark(page, open_run):
    recording = views.record(8)[1]
    open_run(recording)
    press(page, "End")
    for node in recording.steps[-1].nodes:
        for replica in node.logs[1:]:
            words = " ".join(card(page, node.node).locator(f'[data-log="{replica.name}"]').inner_text().split())
            assert " ".join(replica.facts()) in words
            assert not replica.batches or replica.cells()[-1].label in words.replace(" ", "")
    page.select_option("#log-name", "orders/0")
    assert page.locator(".log").count() == 3
    assert press(page, "ArrowLeft") < len(recording.steps) - 1 and page.input_value("#log-name") == "orders/0"
    assert page.locator("#viewer *").count() < 1500  # only what is in view is drawn


def test_captions_titles_and_values_stay_text(page, open_run):
    moves = ("brokers 1", f"title {MARKUP}", f"say {MARKUP}\u202e", "create t", "wait 1", f"produce t acks=1 {MARKUP}")
    open_run(recording_of(session_of(*moves, "deliver all")))
    press(page, "End")
    assert page.inner_text("#caption") == MARKUP + "\\u202e" and page.inner_text("#title") == MARKUP
    assert MARKUP in page.inner_text("#chosen") and page.locator("img").count() == 0


@pytest.mark.parametrize("name", SHIPPED)
def test_each_caption_of_a_story_fits_a_projector(page, name):
    captions = [each.caption for each in recording_of(shipped(name)).steps if each.caption]
    with serving(Session(shipped_story(name))) as playground:
        page.goto(playground.url)
        page.wait_for_selector(".card")
        seen = [page.inner_text("#caption")]
        for _ in captions:
            press(page, "PageDown")
            seen.append(page.inner_text("#caption"))
            assert page.evaluate(ILLEGIBLE) == []
        press(page, "End")
        assert list(dict.fromkeys(seen)) == captions and page.evaluate(ILLEGIBLE) == []


# Live


def test_a_lecturer_moves_messages_and_nodes_and_takes_it_back(page, live):
    held = page.locator("#held option")
    click(page, "Timeout")
    expect(held).to_have_text(["1 → 2 pre-vote?", "1 → 3 pre-vote?"])
    page.locator(".chip").last.click()
    click(page, "Repeat")
    expect(held).to_have_count(3)
    page.select_option("#held", index=0)
    click(page, "Delay")
    expect(held.first).to_have_text("1 → 2 pre-vote? (delayed)")
    page.select_option("#held", index=2)
    click(page, "Deliver")
    expect(held.last).to_have_text("3 → 1 ✓ pre-vote")
    click(page, "Drop")
    expect(page.locator("#chosen")).to_contain_text("Lost: it was dropped")
    click(page, "Deliver all")
    expect(card(page, 1)).to_contain_text("★ leader")
    page.fill("#value", "tea")
    page.keyboard.press("Enter")
    expect(card(page, 1).locator(".cell:not(.gap)")).to_have_count(2)
    page.select_option("#node", "3")
    for name, shown in (("Cut off", "cut to 1 2"), ("Crash", "down"), ("Restart", "follower"), ("Undo", "down")):
        click(page, name)
        expect(card(page, 3)).to_contain_text(shown)
    moves = "timeout 1,repeat 1->3,delay 1->2,deliver 1->3:2,drop 1->2,deliver all,write 1 tea,cut 3,crash 3"
    with page.expect_download() as download:
        click(page, "Save")
    assert download.value.path().read_text().splitlines() == ["raft 3", *moves.split(",")]

    page.select_option("#open", "split-vote")
    expect(page.locator("#title")).to_have_text("A split vote")
    page.set_input_files("#file", download.value.path())
    expect(card(page, 3)).to_contain_text("down")


def test_a_topic_is_created_and_produced_to_by_keyboard_alone(page, live):
    page.focus("#open")
    page.select_option("#open", "brokers 3")
    expect(page.locator("#topic")).to_be_visible()
    tabs = (page.keyboard.press("Tab") or page.evaluate("document.activeElement.id") for _ in range(60))
    assert "topic" in tabs
    page.keyboard.type("news\n")
    expect(page.locator("#topic")).not_to_be_focused()
    press(page, *"wwwww")  # faster than the server answers, and none may be lost
    expect(page.locator("#position")).to_contain_text("at 0.50")
    page.focus("#acks")
    press(page, "ArrowDown", "Tab")
    page.keyboard.type("hi\n")
    expect(page.locator("#value")).not_to_be_focused()
    expect(page.locator("#chosen")).to_contain_text("produce hi to news/0, with acks=1")
    press(page, "w")
    expect(page.locator('[data-log="news/0"]', has_text="hi@0")).to_have_count(3)
    assert page.evaluate(ILLEGIBLE) == []
    press(page, "u")
    expect(page.locator('[data-log="news/0"]', has_text="hi@0")).to_have_count(0)


def test_a_story_can_be_taken_over_at_any_step(page, live):
    page.select_option("#open", "first-election")
    expect(page.locator("#moves")).to_be_hidden()
    press(page, "c", "ArrowRight", "ArrowRight")
    click(page, "Go on from here")
    expect(page.locator("#moves")).to_be_visible()
    expect(page.locator("#position")).to_contain_text(re.compile(r"step (\d+) of \1,"))


def test_mistakes_are_shown_and_lose_nothing(page, live, browser):
    page.fill("#line", f"fly {MARKUP}")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("there is no move 'fly'")
    assert page.input_value("#line") == f"fly {MARKUP}"
    page.set_input_files("#file", {"name": "big.txt", "mimeType": "text/plain", "buffer": b"raft 3\n" * 500_000})
    expect(page.locator("#problem")).to_contain_text("may have 40,000 bytes")

    other = browser.new_page()
    other.request.post(f"{live.url}api/move", data={"move": "crash 2"})
    other.close()
    click(page, "Next")
    expect(page.locator("#problem")).to_contain_text("another page has changed the story")
    expect(card(page, 2)).to_contain_text("down")
    click(page, "Next")
    expect(page.locator("#problem")).to_be_hidden()
