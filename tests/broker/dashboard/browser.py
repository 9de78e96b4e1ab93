"""The dashboard in headless Chromium, for tests and for the benchmark. Needs playwright, and `chromium` on PATH.

with open_dashboard("http://127.0.0.1:8080/") as page:
    ...  # the page is drawn, and polls until the block ends
"""

import contextlib
import importlib.util
import shutil
from collections.abc import Iterator
from typing import Any

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


def missing() -> str | None:
    """What must be installed first, if anything."""
    if importlib.util.find_spec("playwright") is None:
        return "playwright is not installed; it is in the dev extra"
    return None if shutil.which("chromium") else "there is no chromium on PATH"


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    if problem := missing():
        raise RuntimeError(problem)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def open_dashboard(url: str, width: int = 1920, height: int = 1080) -> Iterator[Any]:
    """A playwright Page that has drawn its first state."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": width, "height": height})
        page.goto(url)
        page.wait_for_selector("main:not([hidden])")
        yield page
