"""How fast the page of a large trace opens and answers, in headless Chromium."""
import os
import statistics
import sys

from bench_report import generate

RUNS = 5
ACTIONS = [("a new range", "#strip", "ArrowRight"), ("zooming in time", "#strip", "+"),
           ("inverting", "body", "i")]
# Presses a key, and calls back once the next picture is on the screen.
PRESS = """const [selector, key, done] = arguments, start = performance.now();
    const event = new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true});
    document.querySelector(selector).dispatchEvent(event);
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));"""


def run(rig):
    sys.path.append(str(rig.root / "tests/e2e"))
    from browser import Page, chromium

    seconds = rig.seconds(rig.ringside, "export", "-o", "large.html", generate(rig, "large.trace"),
                          runs=1)
    rig.figure("page: export of 10 million samples", seconds, "s")
    rig.figure("page: size", os.path.getsize("large.html") / 2**20, "MiB")
    with chromium() as driver:
        pages = [Page(driver, "large.html") for _ in range(RUNS)]
        if not pages[-1].text("#total").endswith(" 10,000,000 samples") or pages[-1].problems():
            raise RuntimeError("the page does not show the whole trace")
        if pages[-1].text("#lanes-button") != "16 threads" or not pages[-1].lane_color(0.5, 1):
            raise RuntimeError("the page does not show its timeline")
        times = [page.ready_ms / 1000 for page in pages]
        rig.figure("page: time to open", statistics.median(times), "s", at_most=2,
                   detail=f"the slowest of {RUNS} took {max(times):.2f} s")
        for name, selector, key in ACTIONS:
            rig.figure(f"page: {name}", statistics.median(
                driver.execute_async_script(PRESS, selector, key) for _ in range(RUNS)), "ms")
