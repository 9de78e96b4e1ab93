"""The page's console, and the hints that fill it."""

import pytest

from tests.broker.dashboard.page import IN_CHROMIUM, expect, partition, places, type_command

pytestmark = IN_CHROMIUM


def paste(page, text):
    page.evaluate("(text) => navigator.clipboard.writeText(text)", text)
    page.focus("#command")
    page.keyboard.press("ControlOrMeta+V")


def test_the_hints_lead_by_keyboard_from_an_empty_broker_through_a_rebalance(single, visit):
    page = visit(single.servers[1].dashboard_url)

    def tab_to_and_press(text):
        expect(page.get_by_role("button", name=text).first).to_be_visible()
        page.focus("#theme")
        for _ in range(40):
            page.keyboard.press("Tab")
            if text in page.evaluate("document.activeElement.closest('button')?.ariaLabel ?? "
                                     "document.activeElement.closest('button')?.textContent ?? ''"):  # fmt: skip
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {text}")

    def follow_hint(text):
        expect(page.locator("#next-step")).to_contain_text(text)
        tab_to_and_press(text)
        page.keyboard.press("Enter")

    expect(page.locator("#partitions")).to_contain_text(f"nc 127.0.0.1 {single.port}")
    for hint in (
        "CREATE_TOPIC",
        "PRODUCE",
        "FETCH",
        "JOIN_GROUP billing ann",
        "COMMIT_OFFSET",
        "JOIN_GROUP billing bob",
    ):
        follow_hint(hint)
    expect(page.locator('[data-group="billing"]')).to_contain_text("bob waits for ann to let go of 1 partition")
    expect(page.locator("#replies")).to_contain_text("bob waits for ann, who lets go at the next HEARTBEAT billing ann")
    expect(page.locator("#partitions")).to_contain_text("(ann → bob)")
    follow_hint("HEARTBEAT billing ann")
    expect(page.locator('[data-group="billing"]')).to_contain_text("ann (1 partition), bob (1 partition)")
    expect(page.locator(".wait, .reply.bad")).to_have_count(0)

    page.keyboard.press("ArrowUp")
    expect(page.locator("#command")).to_have_value("HEARTBEAT billing ann")
    tab_to_and_press("orders/0")
    tab_to_and_press("Where offset 0 is stored")
    expect(page.locator(".location")).to_contain_text("two coffees")
    assert page.get_by_role("button", name="Isolate").count() == 0


def test_pasted_commands_run_in_turn_and_a_long_poll_holds_up_none(single, visit):
    page = visit(single.servers[1].dashboard_url, permissions=["clipboard-read", "clipboard-write"])
    paste(page, "CREATE_TOPIC t\r\n\r\n# two records\r\nPRODUCE t 0 one\r\nPRODUCE t 0 two wait_ms=5")
    expect(page.locator(".reply")).to_contain_text(["OK"] * 3)
    assert single.ok("FETCH t 0 0").values == ["one", "two wait_ms=5"]

    paste(page, "PRODUCE t 0 three\n")  # one line is left to be looked at
    expect(page.locator("#command")).to_have_value("PRODUCE t 0 three")
    page.fill("#command", "FETCH t 0 2 wait_ms=10000\n" * 4 + "PRODUCE t 0 awaited")
    expect(page.locator(".reply", has_text='"value":"awaited"')).to_have_count(3)
    expect(page.locator(".reply.bad")).to_contain_text("3 commands are waiting already")

    paste(page, "PRODUCE t 0 flood\n" * 201)
    expect(page.locator("#replies")).to_contain_text("None of these 201 lines was run")
    assert single.ok("FETCH t 0 2").values == ["awaited"]


def test_using_the_console_moves_nothing_and_the_next_click_counts(single, visit):
    single.ok("CREATE_TOPIC orders")
    page = visit(single.servers[1].dashboard_url)
    expect(partition(page, "orders/0")).to_be_visible()
    before = places(page, "main button, .panel")
    type_command(page, "HELP")
    expect(page.locator("#replies")).to_contain_text("DESCRIBE_GROUP")
    assert places(page, "main button, .panel") == before
    page.locator("#command").blur()
    assert places(page, "main button, .panel") == before
    page.focus("#command")
    page.get_by_role("button", name="orders/0").click()
    expect(page.locator(".inspector")).to_be_visible()
