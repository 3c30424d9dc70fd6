import json

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.model import Thread
from rbsample.profile.modes import Mode
from tests.support import readers
from tests.support.browser import browser, page  # noqa: F401
from tests.support.profiles import BLOCKED, MAIN, SLEEP, add, new_profile, render, server, shop, tagged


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


def test_firefox_has_operations_and_gc_figures(tmp_path):
    path = tmp_path / "profile.json"
    path.write_bytes(render(tagged(server()), "firefox"))
    with readers.firefox_profiler(path) as ask:
        main, web = (ask("thread", "markers", "--thread", t, "--list")["flatMarkers"] for t in ("t-0", "t-1"))
    assert [(each["name"], each["start"], each["duration"]) for each in web if "#" in each["name"]] == [
        ("orders#index", 0, 600),
        ("orders#index", 600, 200),
        ("orders#show", 800, 200),
    ]
    assert [each["start"] for each in main if each["name"] == "Live objects"] == [0, 500, 1000, 1500, 2000]
    (counter,) = json.loads(path.read_bytes())["counters"]
    assert sum(counter["samples"]["count"]) == 4 << 20


def test_chrome_nests_frames_in_their_operations(tmp_path):
    path = tmp_path / "profile.trace.json"
    path.write_bytes(render(tagged(server()), "chrome"))
    events = json.loads(path.read_bytes())["traceEvents"]
    slices = [
        (e["name"], e["ts"] // 1000, e["dur"] // 1000) for e in events if (e["ph"], e["tid"]) == ("X", 101)
    ]
    assert slices[:7] == [
        ("orders#index", 0, 600),
        ("Rack::Runtime#call", 0, 600),
        ("OrdersController#index", 0, 600),
        ("Order#total", 0, 600),
        ("ActiveRecord::Core.find", 200, 300),
        ("(garbage collection: marking)", 500, 100),
        ("orders#index", 600, 200),
    ]
    assert [e["args"]["value"] for e in events if e["name"] == "Percent of time in GC"] == [5] * 4
    with readers.firefox_profiler(path) as ask:  # it imports Chrome's traces too
        threads = [each for process in ask("profile", "info")["processes"] for each in process["threads"]]
        (jobs,) = (thread["threadHandle"] for thread in threads if thread["name"] == "jobs")
        markers = ask("thread", "markers", "--thread", jobs, "--list")["flatMarkers"]
    assert {each["name"]: each["duration"] for each in markers} == {
        "ExportJob": 1000,
        "Order#total": 1000,
        "Net::HTTP.get": 900,
    }
