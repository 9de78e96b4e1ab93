"""The viewer's page of a long run, in a real browser."""

from statistics import median
from unittest import mock

from benchmarks.harness import Run, at_most, seconds, table
from broker.sim.views import record
from raft.viewer import write_page
from tests.broker.dashboard.browser import chromium, missing

_FAULT_SECONDS = 70.0  # in place of the usual 9, which makes seed 8 a run of over 10,000 steps
# From a key's press until the page is laid out again, in milliseconds.
_TIME_STEPS = """() => Array.from({length: 200}, () => {
  const started = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true}));
  document.body.offsetHeight;
  return performance.now() - started;
})"""


def measure(run: Run) -> None:
    if reason := missing():
        print(f"\nThe viewer is left out: {reason}.")
        return
    with mock.patch("broker.sim.run.FAULT_SECONDS", 4.0 if run.quick else _FAULT_SECONDS):
        _, recording = record(8)
    path, steps = run.directory / "run.html", len(recording.steps)
    write_page(recording, path)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        url = f"{path.as_uri()}#step={steps * 3 // 4}"
        openings = []
        for _ in run.rounds:
            page.goto("about:blank")
            openings.append(seconds(lambda: (page.goto(url), page.wait_for_selector(".card"))))
        stepping = median(page.evaluate(_TIME_STEPS))
    rows = [
        ("Open the page, median", f"{median(openings):.2f} s", at_most(median(openings), 1, " s")),
        ("One step, median of 200", f"{stepping:.0f} ms", at_most(stepping, 50, " ms")),
    ]
    title = f"A cluster's run of {steps:,} steps, {path.stat().st_size / 1e6:.1f} MB, in headless Chromium"
    table(title, ["", "Measured", "Aim"], rows)
