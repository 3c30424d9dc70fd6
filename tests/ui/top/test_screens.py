"""What each key of `top` shows, on profiles whose counts are known."""

import random
import re

import pytest

from rbsample.errors import OutputError
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import WAITING_FOR_CPU, Frame
from rbsample.profile.model import CPU_WAIT_NS, LATE, NATIVE_LOST, TICKS, UNREADABLE_SAMPLES
from rbsample.profile.modes import Mode
from rbsample.ui.paint import width_of
from rbsample.ui.top.app import Top
from rbsample.ui.top.history import LiveHistory, RecordedHistory
from tests.support.profiles import (
    INDEX,
    MAIN,
    QUERY,
    add,
    as_batch,
    counts,
    hostile,
    new_profile,
    operation,
    server,
    shop,
    tagged,
)


def browsing(profile=None, save=None, **selection):
    if profile is None:
        profile = shop()
        profile.counters.update({TICKS: 97, LATE: 3, UNREADABLE_SAMPLES: 2})
    return Top(RecordedHistory(profile), Selection(**selection), save)


def watching(**history):
    return Top(LiveHistory(Selection(), **history), Selection(), None)


def feed(top, names):
    for name in names:
        top.add(as_batch(add(new_profile(), [MAIN, Frame(name)], 100)))
    top.renew()


def screen(top, *keys, size=(110, 30)):
    for key in keys:
        top.press(key)
    return ["".join(text for text, _ in line).rstrip() for line in top.draw(*size)]


def rows(top, *keys):
    """The rows of the list, with single spaces and without their seconds and places."""
    lines = (re.sub(r"^ *[\d.]+s ", "", line) for line in screen(top, *keys)[5:-2] if line)
    return [" ".join(re.sub(r"\s\s\S*[/.]\S*[a-z:]\S*$", "", line).split()) for line in lines]


def test_the_header_tells_how_sampling_and_the_threads_fared():
    identity, health, meters, choices = screen(browsing())[:4]
    assert re.search(r"Ruby 3\.4\.1 +pid 100 +ruby bin/server +0:01", identity)
    assert health == " rate 97.0/100 Hz  late 3  errors 2  samples 100  threads 3  procs 2"
    # Two processes for a second each; 1 s running, of which 0.1 s in GC; 0.4 s waiting.
    assert re.findall(r"(\w[\w ]+) \[[| ]*([\d.]+)%", meters) == [
        ("GC", "5.0"),
        ("GVL held", "50.0"),
        ("GVL wait", "28.6"),
    ]
    assert choices == " mode active  window all time  by method"


def test_the_header_tells_of_native_captures_that_were_lost():
    profile = shop()
    profile.counters.update({TICKS: 100, NATIVE_LOST: 1200})
    assert "errors 0  lost 1,200  samples" in screen(browsing(profile))[1]


def test_a_file_without_states_gets_no_made_up_meters():
    assert "does not tell GC or GVL" in screen(browsing(shop()))[2]


def test_sorting_and_lines():
    top = browsing()
    assert rows(top)[:2] == ["50.0 60.0 Order#total", "25.0 25.0 JSON.generate"]
    assert rows(top, "s")[:4] == [
        "0.0 98.0 <main>",
        "0.0 98.0 OrdersController#index",
        "0.0 98.0 Rack::Runtime#call",
        "50.0 60.0 Order#total",
    ]
    text = "\n".join(screen(top, "s", "l"))
    assert re.search(r"30.0 +60.0 +Order#total +app/models/order.rb:12", text)
    assert re.search(r"20.0 +20.0 +Order#total +app/models/order.rb:14", text)
    assert "rack-3.1.8/lib/rack/runtime.rb:24" in text


def test_the_filter_acts_at_each_letter_and_takes_keys_as_text():
    top = browsing()
    assert len(rows(top, "/", *"ord")) == 2
    assert rows(top, *"er TOT") == ["50.0 60.0 Order#total"]
    assert rows(top, "q") == ["Nothing matches the filter."]
    assert not top.has_quit
    assert len(rows(top, "backspace", "enter")) == 1
    assert len(rows(top, "escape")) == 11


def test_callers_and_callees_count_recursion_once():
    top = browsing()
    assert rows(top, "enter") == [
        "20.0 from Array#each [c function]",
        "60.0 from OrdersController#index",
        "50.0 60.0 ► Order#total",
        "20.0 calls Array#each [c function]",
        "10.0 calls (garbage collection: marking)",
    ]
    assert "0.0 98.0 ► OrdersController#index" in rows(top, "up", "enter")
    assert rows(top, "escape", "escape")[0] == "50.0 60.0 Order#total"

    fib = Frame("fib")
    recursive = browsing(add(add(new_profile(), [MAIN, fib, fib, fib, fib], 3), [MAIN, fib], 1))
    assert rows(recursive, "enter") == [
        "75.0 from fib",
        "100.0 from <main>",
        "100.0 100.0 ► fib",
        "75.0 calls fib",
    ]


def test_the_tree_opens_its_hot_paths_and_folds():
    top = browsing()
    assert rows(top, "tab")[:8] == [
        "0.0 98.0 ├── <main>",
        "0.0 98.0 │ Rack::Runtime#call",
        "0.0 98.0 │ OrdersController#index",
        "30.0 60.0 │ ├── Order#total",
        "0.0 20.0 │ │ ├── Array#each [c function]",
        "20.0 20.0 │ │ │ Order#total",
        "10.0 10.0 │ │ └── (garbage collection: marking)",
        "25.0 25.0 │ ├── JSON.generate",
    ]
    assert rows(top, "down", "left") == [
        "0.0 98.0 ├── <main>",
        "0.0 98.0 │ + Rack::Runtime#call",
        "2.0 2.0 └── (unreadable)",
    ]
    assert len(rows(top, "left", "left")) == 2
    assert len(rows(top, "right", "right", "right")) == 13


def test_a_filtered_tree_starts_at_the_matches():
    assert rows(browsing(), "tab", "/", *"each")[:2] == [
        "0.0 33.0 Array#each [c function]",
        "20.0 20.0 ├── Order#total",
    ]


def test_the_cursors_name_stays_in_sight_in_a_deep_tree():
    profile, stack = new_profile(), []
    for depth in range(60):
        stack.append(Frame(f"level{depth}"))
        add(profile, [*stack, Frame("side")])
    add(profile, [*stack, Frame("the_deepest")], 20)
    assert any(
        "the_deepest" in line
        for line in screen(browsing(profile), "tab", *["down"] * 60, size=(80, 24))[5:-2]
    )


def test_modes():
    top = browsing()
    assert rows(top, "m")[0] == "53.3 53.3 Kernel#sleep [c function]"
    assert [screen(top, "m")[3].split()[1] for _ in range(5)] == [
        "cpu",
        "gvl",
        "busy",
        "allocations",
        "active",
    ]


def test_choosing_a_thread_a_process_and_a_tag():
    top = browsing()
    assert rows(top, "t")[1].startswith("60.0% 0.0% 40.0% 0.0% 100 worker 1 (tid 101) gvl-wait")
    assert rows(top, "down", "enter")[0] == "83.3 100.0 Order#total"
    assert re.search(r"GVL held \[[| ]*60.0%.*GVL wait \[[| ]*40.0%", screen(top)[2])
    assert rows(top, "p", "end", "enter")[0] == "62.5 62.5 JSON.generate"
    assert screen(top)[3].endswith("process 200")
    assert rows(top, "p", "enter", "g", "/", *"export", "enter", "enter")[0] == "65.8 65.8 JSON.generate"


def test_flags_cut_the_profile_and_keys_widen_it_again():
    top = browsing(focus=("Order#total",), hide=("each",), thread=("worker 2",))
    assert rows(top) == ["No samples."]
    assert rows(top, "t", "enter")[0] == "83.3 100.0 Order#total"
    assert "0.0 100.0 (gem rack)" in rows(top, "a")
    assert not any("each" in row for row in rows(top))


def test_a_recordings_window_moves():
    profile = new_profile()
    for name in "a" * 10 + "b" * 10 + "c" * 5:
        add(profile, [Frame(name)], 100)
    top = browsing(profile)
    assert [rows(top, key) for key in "w]]]["] == [[f"100.0 100.0 {name}"] for name in "abccb"]
    assert "window 0:10 to 0:20" in screen(top)[3]


def test_a_live_window_lets_old_samples_go():
    top = watching()
    feed(top, "a" * 20)
    assert rows(top, "w")[0] == "100.0 100.0 a"
    feed(top, "b" * 6)
    assert rows(top)[:2] == ["60.0 60.0 b", "40.0 40.0 a"]
    feed(top, "b" * 4)
    assert rows(top) == ["100.0 100.0 b", "0.0 100.0 <main>"]
    assert rows(top, "w", "w")[:2] == ["66.7 66.7 a", "33.3 33.3 b"]


def test_pause_and_reset():
    top = watching()
    feed(top, "a")
    paused = screen(top, " ")
    feed(top, "bb")
    assert "PAUSED" in paused[0]
    assert screen(top) == paused
    top.press(" ")
    feed(top, "c")
    assert rows(top)[:2] == ["50.0 50.0 a", "50.0 50.0 c"]
    assert rows(top, "r") == ["No samples."]
    feed(top, "d")
    assert rows(top)[0] == "100.0 100.0 d"


def test_the_cursor_stays_on_its_row_when_the_order_changes():
    top = watching()
    feed(top, "aab")
    assert screen(top, "down")[-2] == " b"
    feed(top, "bbb")
    assert rows(top)[0].endswith(" b")
    assert screen(top)[-2] == " b"


def test_it_says_so_when_it_has_forgotten_the_start():
    top = watching(generation_size=50)
    for n in range(40):
        feed(top, [f"eval {n}"])
        lines = screen(top)
    seconds = int(re.search(r"window last 0:(\d\d)", lines[3])[1])
    assert f"samples {seconds * 100:,} " in lines[1]


def test_the_flamegraph_holds_what_is_chosen():
    saved = []
    top = browsing(save=lambda *both: saved.append(both) or "x.svg", process=(200,))
    assert screen(top, "m", "l", "f")[-2] == " Saved x.svg"
    [(profile, options)] = saved
    assert (sum(counts(profile).values()), options.mode, options.lines) == (100, Mode.WALL, True)


def test_a_failed_save_is_only_a_message():
    def save(*_):
        raise OutputError("can't write x.svg: No space left on device")

    assert "No space left" in screen(browsing(save=save), "f")[-2]


def test_the_help_fits_and_any_key_closes_it():
    top = browsing()
    top.press("?")
    lines = top.draw(80, 24)
    assert len(lines) == 24
    assert max(map(width_of, lines)) <= 80
    assert "save a flamegraph" in "".join(screen(top))
    assert "save a flamegraph" not in "".join(screen(top, "q"))
    assert not top.has_quit


@pytest.mark.parametrize("make", [shop, hostile, new_profile, lambda: tagged(server()), None])
def test_no_run_of_keys_at_any_size_breaks_it(make):
    chance = random.Random(1)
    top = (
        browsing(make(), lambda *_: "x.svg")
        if make
        else Top(LiveHistory(Selection()), Selection(), lambda *_: "x")
    )
    keys = [*"?/slambetpgow[] rfjk", "tab", "backspace", "home", "end", "page-up", "page-down"]
    keys += ["enter", "escape", "left", "right", "up", "down"] * 3
    for _ in range(1200):
        if make is None and chance.random() < 0.2:
            top.add(as_batch(chance.choice([shop, hostile, server])()))
            top.renew()
        lines = screen(top, chance.choice(keys), size=(chance.randint(1, 130), chance.randint(1, 40)))
        assert not re.search("[\x00-\x1f]", "".join(lines))


def words(top, *keys):
    return [" ".join(line.split()) for line in screen(top, *keys, size=(160, 30))]


def test_seconds_follow_the_sort():
    top = browsing()
    assert words(top)[4:6] == [
        "self ▼% self % total name place",
        "0.50s 50.0 60.0 Order#total app/models/order.rb:10",
    ]
    assert words(top, "s")[5].startswith("0.98s 0.0 98.0 <main>")


def test_blame():
    lines = words(browsing(), "b")
    assert lines[3].endswith("blame")
    assert lines[6] == "0.25s 25.0 25.0 app/controllers/orders_controller.rb:5, in json"


@pytest.mark.parametrize("is_live", [False, True])
def test_operations_are_summed_and_one_can_be_chosen(is_live):
    top = watching() if is_live else browsing(tagged(server()))
    if is_live:
        top.add(as_batch(server()))
    lines = words(top, "e")
    assert lines[3] == "RSS 104 MiB objects 54k allocated 200k/s minor GC 4.0/s major 0.5/s"
    assert lines[5:10] == [
        "seen total median longest Ruby DB I/O GVL GC operation",
        "4 2 s 400 ms 1 s 30% 15% 45% 5% 5% any operation",
        "1 1 s 1 s 1 s 10% - 90% - - ExportJob",
        "2 800 ms 400 ms 600 ms 50% 38% - - 12% orders#index",
        "1 200 ms 200 ms 200 ms 50% - - 50% - orders#show",
    ]
    lines = words(top, "down", "down", "enter")
    assert lines[4].endswith("tag operation=orders#index") and lines[6].startswith(
        "0.40s 50.0 100.0 Order#total"
    )


def test_an_operation_under_way_shows_its_age_and_query_across_periods():
    top = watching()
    for period in range(3):
        profile = new_profile()
        with operation(profile, "orders#index", "GET /orders", unfinished=True, began_earlier=period > 0):
            add(profile, [INDEX], 100, query=QUERY)
        top.add(as_batch(profile))
    doing = f"{QUERY} app/controllers/orders_controller.rb:5"
    assert f"now 3 s orders#index GET /orders {doing}" in words(top, "e")
    assert words(top, "t")[6].endswith(f"main (tid 100) orders#index GET /orders for 3 s {doing}")


def test_the_header_warns_of_waiting_for_a_cpu():
    profile = shop()
    profile.counters.update({TICKS: 100, CPU_WAIT_NS: 400_000_000})
    assert "cpu wait 40%" in screen(browsing(profile))[1]


def test_the_name_that_a_request_had_before_it_was_routed_gets_no_row():
    top = watching()
    for name, is_last in (("GET /orders", False), ("orders#index", True)):
        profile = new_profile()
        with operation(profile, name, unfinished=not is_last, began_earlier=is_last):
            add(add(profile, [INDEX], 50), [INDEX, WAITING_FOR_CPU], 50)
        top.add(as_batch(profile))
    assert words(top, "e")[4:8] == [
        "seen total median longest Ruby DB I/O GVL GC no CPU operation",
        "1 2 s 2 s 2 s 50% - - - - 50% any operation",
        "1 1 s 2 s 2 s 50% - - - - 50% orders#index",
        "",
    ]
