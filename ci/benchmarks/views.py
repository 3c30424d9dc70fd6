"""top and the HTML report on a million samples of Rails stacks

The samples are those of the scale benchmark: 2.8 hours at 99 Hz. The report's are 100,000 requests.
"""

import sys
import time
from contextlib import contextmanager

from ci.benchmarks.harness import figure, measure, scratch
from ci.benchmarks.scale import ENDPOINTS, SAMPLES, draw, record_rails, write_recording
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.gc import GcReading
from rbsample.profile.io.inputs import read_batches
from rbsample.profile.io.loading import load
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.operations import REQUEST, OperationLog
from rbsample.ui.top.app import Top
from rbsample.ui.top.history import LiveHistory, RecordedHistory
from tests.support.tools import RBSAMPLE, ROOT, tool

SCREEN = (160, 50)
REQUESTS_IN_A_BATCH = 5
CLICKS = {
    "zoom": ".shown .row:nth-child(9) .box",
    "inverted flamegraph": "[data-tab=inverted]",
    "table": "[data-tab=methods]",
    "hot lines": "[data-tab=lines]",
    "operations": "[data-tab=operations]",
    "one operation": "#instances tbody tr",
    "all operations again": "#operation-clear",
    "flamegraph again": "[data-tab=flame]",
    "new choice of samples": "#app-only",
}


def run():
    with scratch() as folder:
        recording = folder / "million.raw"
        write_recording(recording, *draw(record_rails(folder / "seed.raw"), SAMPLES))
        html_report(with_requests(recording, folder / "requests.raw"), folder / "million.html")
        top_of_recording(recording)
        live_top(recording)


def with_requests(recording, path):
    """A copy with a request for every ten samples, and a reading of the GC for every batch."""
    log, begin_ns = OperationLog(), 0
    with open(recording, "rb") as source, open(path, "wb") as file:
        writer = RecordingWriter(file)
        for number, batch in enumerate(read_batches(source)):
            step_ns = (batch.end_ns - begin_ns) // REQUESTS_IN_A_BATCH
            for index in range(REQUESTS_IN_A_BATCH if batch.runs else 0):
                at_ns, name = begin_ns + index * step_ns, f"part{(number + index) % ENDPOINTS}#show"
                key = log.begin(batch.runs.threads[0], at_ns, name, REQUEST, f"GET /parts/{number}/{index}")
                log.end(key, at_ns + step_ns)
            batch.operations, batch.spans = log.take(0, batch.end_ns)
            counts = 10**5 * number, number, number // 50, 10**7 * number
            batch.gc = [GcReading(batch.end_ns, 0, 10**8 + 1000 * number, 10**6, 10**5, 0, *counts)]
            writer.write(batch)
            begin_ns = batch.end_ns
        writer.finish()
    return path


@contextmanager
def timed(name):
    began = time.monotonic()
    yield
    figure(name, time.monotonic() - began, "s")


def html_report(recording, path):
    from playwright.sync_api import sync_playwright

    cost = measure(*RBSAMPLE, "report", "-i", recording, "-o", path)
    figure("html: time to write", cost.seconds, "s")
    figure("html: memory to write", cost.peak_mb, "MB")
    figure("html: size", path.stat().st_size / 1e6, "MB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=tool("chromium")).new_page()
        with timed("html: opening in Chromium"):
            page.goto(path.as_uri())
            page.locator("#status", has_text="samples").wait_for()
        for name, control in CLICKS.items():
            with timed(f"html: {name}"):
                page.dispatch_event(control, "click")
                page.evaluate("new Promise(requestAnimationFrame)")
        with timed("html: search"):
            page.fill("#search", "Kernel#")
            page.evaluate("new Promise(requestAnimationFrame)")


def top_of_recording(recording):
    with timed("top -i: first screen"):
        top = Top(RecordedHistory(load([recording])), Selection(), None)
        top.draw(*SCREEN)
    for name, key in (
        ("next row", "down"),
        ("callers", "enter"),
        ("call tree", "tab"),
        ("another mode", "m"),
    ):
        with timed(f"top -i: {name}"):
            top.press(key)
            top.draw(*SCREEN)


def live_top(recording):
    cost = measure(sys.executable, "-m", __name__, recording, cwd=ROOT)
    figure("live top, without the sampler: CPU", 100 * cost.cpu_seconds / float(cost.stdout), "% of a core")
    figure("live top, without the sampler: memory after 2.8 hours", cost.peak_mb, "MB")


def replay(recording):
    """Feed `top` a recording's batches as fast as it takes them, drawing as often as it would live."""
    history = LiveHistory(Selection())
    top = Top(history, Selection(), None)
    with open(recording, "rb") as file:
        for number, batch in enumerate(read_batches(file)):
            top.add(batch)
            if number % 2:
                top.renew()
                top.draw(*SCREEN)
    print(history.elapsed_ns / 1e9)


if __name__ == "__main__":
    replay(sys.argv[1])
