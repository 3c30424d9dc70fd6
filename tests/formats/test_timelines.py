import json

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.model import Thread
from rbsample.profile.modes import Mode
from tests.support import readers
from tests.support.browser import browser, page  # noqa: F401
from tests.support.profiles import BLOCKED, MAIN, SLEEP, add, new_profile, render, shop


def test_speedscope_opens_the_threads_of_two_processes(page, tmp_path):  # noqa: F811
    text = render(shop(), "speedscope", Selection(mode=Mode.WALL))
    script = tmp_path / "profile.js"  # how speedscope's own command hands it a file
    script.write_text(
        f"speedscope.loadFileFromBase64('p.speedscope.json', btoa({json.dumps(text.decode())}))"
    )
    page.goto(f"{(readers.speedscope_folder() / 'index.html').as_uri()}#localProfilePath={script}")
    page.get_by_text("(1/3)").wait_for()
    page.keyboard.press("n")
    page.get_by_text("(2/3)").wait_for()
    page.keyboard.press("3")
    row = page.locator("tr", has_text="Order#total").inner_text()
    assert row.split()[:4] == ["600.00ms", "(60%)", "500.00ms", "(50%)"]


def test_firefox_has_a_track_for_each_thread_with_gc_waits_and_tags(tmp_path):
    path = tmp_path / "profile.json"
    path.write_bytes(render(shop(), "firefox"))
    with readers.firefox_profiler(path) as ask:
        info = ask("profile", "info")
        markers = ask("thread", "markers", "--thread", "t-1", "--list")["flatMarkers"]
    threads = [[thread["name"] for thread in process["threads"]] for process in info["processes"]]
    assert threads == [["main", "worker 1"], ["worker 2"]]
    assert {(marker["name"], marker["start"], marker["duration"]) for marker in markers} == {
        ("endpoint=orders", 0, 600),
        ("GC", 500, 100),
        ("GVL wait", 600, 400),
    }


def test_firefox_shows_a_gap_as_idle_and_keeps_thread_ids_apart():
    profile = new_profile(Thread(0, 7), Thread(0, 7))
    add(add(add(profile, [MAIN], 2), [MAIN, SLEEP], 5, status=BLOCKED), [MAIN])
    add(profile, [MAIN], 12_345, thread=1)
    first, second = json.loads(render(profile, "firefox"))["threads"]
    assert first["samples"]["time"] == [0, 10, 20, 60, 70]
    assert first["samples"]["weight"] == [1, 1, 0, 0, 1]
    assert sum(second["samples"]["weight"]) == 12_345
    assert first["tid"] != second["tid"]
