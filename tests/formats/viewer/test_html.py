"""The HTML report: its tabs, its timeline, its keys and its address."""

import base64
import random
import re
import subprocess
import zlib

import pytest

from ci.benchmarks.rails import ARTICLES, NAP, rails_server
from rbsample.profile.analysis.operations.totals import OperationAnalysis
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.analysis.tables import Table
from rbsample.profile.frames import WAITING_FOR_CPU, Frame
from rbsample.profile.gc import UNKNOWN, GcReading
from rbsample.profile.model import NATIVE_LOST, Process, Thread
from rbsample.profile.modes import Mode
from rbsample.profile.samples import ACTIVE, RUNNING
from tests.formats.viewer.pages import Report
from tests.support.profiles import (
    EACH,
    GC,
    HOSTILE_NAMES,
    INDEX,
    MAIN,
    QUERY,
    RACK,
    SLEEP,
    TOTAL,
    add,
    hostile,
    killed,
    new_profile,
    operation,
    render,
    server,
    shop,
    tagged,
)
from tests.support.recording import until
from tests.support.tools import RBSAMPLE, rbsample, tool

# How far down the timeline the tracks of shop() and server() are.
WORKER_1, WORKER_2, IDLE_MAIN = 7, 22, 37
RESIDENT, LIVE, ALLOCATIONS, IN_GC = 8, 25, 42, 59
WEB_SPANS, WEB, JOBS_SPANS, JOBS = 75, 89, 104, 118


def many_methods(count=260):
    """`work0` takes most time, and each is called by the one after it."""
    profile = new_profile()
    frames = [
        Frame(f"ActiveRecord::ConnectionAdapters::SQLite3::DatabaseStatements#work{n}", RACK.path, n + 1)
        for n in range(count)
    ]
    for n, frame in enumerate(frames):
        add(profile, [frames[-1 - n], frame], count - n)
    return profile


# Tabs


def test_the_inverted_flamegraph_starts_where_samples_end(report_of):
    report = report_of(shop())
    report.tab("inverted")
    assert report.labels()[1:3] == ["Order#total", "JSON.generate"]
    assert [report.share(label) for label in ("Order#total", "OrdersC", "Array#each")] == [0.5, 0.3, 0.2]
    report.open("Order#total")
    assert report.search("each") == "Matched 33.0% of all, 40.0% of the zoomed box"
    assert report.labels("match") == ["Array#each [c function]"]


def test_the_table_sorts_filters_and_names_callers(report_of, page):
    report = report_of(shop())
    report.tab("methods")
    assert report.rows("#methods")[0] == ["50.0%", "60.0%", "Order#total", "app/models/order.rb:10"]
    assert report.rows("#callers") == [
        ["60.0%", "OrdersController#index"],
        ["20.0%", "Array#each [c function]"],
    ]
    report.click("#callers >> text=OrdersController#index")
    assert [share for share, _ in report.rows("#callees")] == ["60.0%", "25.0%", "13.0%"]
    report.click("#methods th button >> text=Total")
    assert report.rows("#methods")[0][1] == "98.0%"
    for reverse in (False, True):
        report.click("#methods th button >> text=Method")
        names = [row[2] for row in report.rows("#methods")]
        assert names == sorted(names, reverse=reverse)
    page.fill("#search", "rack")
    assert [row[2] for row in report.rows("#methods")] == ["Rack::Runtime#call"]


def test_the_table_agrees_with_the_summary_on_tangled_recursion(report_of):
    chance, profile = random.Random(5), new_profile()
    frames = [Frame(f"m{n % 12}", "x.rb", n + 1, first_line=1) for n in range(30)]
    for _ in range(200):
        add(profile, chance.choices(frames, k=chance.randint(1, 15)), 5)
    report = report_of(profile)
    report.tab("methods")
    assert {row[2]: row[:2] for row in report.rows("#methods")} == {
        row.frame.name: [f"{row.self_samples / 10:.1f}%", f"{row.total_samples / 10:.1f}%"]
        for row in Table(profile.stacks, profile.runs).rows()
    }


def test_hot_lines_stand_beside_their_source(report_of, page):
    profile = shop()
    profile.sources[TOTAL.path] = [f"code {n}" for n in range(1, 100)]
    report = report_of(profile)
    report.tab("lines")
    assert report.rows("#lines")[0] == ["40.0%", "60.0%", "app/models/order.rb:12", "Order#total"]
    source = report.rows("#line-detail")
    assert [row for row in source if row[1]] == [
        ["40.0%", "60.0%", "12", "code 12"],
        ["20.0%", "20.0%", "14", "code 14"],
    ]
    assert (source[0][3], source[-1][3]) == ("code 4", "code 22")
    report.click("#lines >> text=json/common.rb:310")
    assert "could not be read" in page.inner_text("#line-detail")


def test_a_methods_lines_add_up_to_its_own_figures(report_of):
    block = TOTAL._replace(name="block in Order#total", first_line=12)
    profile = add(add(new_profile(), [TOTAL, EACH], 60), [TOTAL, EACH, block], 10)
    report = report_of(add(profile, [TOTAL, EACH, block, SLEEP], 30), address="tab=methods&search=block")
    assert report.text("#method-detail .figures") == "Self 10.0% (100 ms), total 40.0% (400 ms)"
    assert report.rows("#method-detail .source") == [["10.0%", "40.0%", "12", ""]]


def test_hot_lines_add_up_to_the_whole_and_have_rows_for_any_match(report_of):
    profile = add(add(new_profile(), [RACK], 47), [RACK, TOTAL, SLEEP], 39)
    report = report_of(add(profile, [RACK, TOTAL._replace(line=14)], 14), address="tab=lines&frames=app")
    assert [(row[0], *row[2:]) for row in report.rows("#lines")] == [
        ("47.0%", "(no line)", "(gem rack)"),
        ("39.0%", "app/models/order.rb:12", "Order#total"),
        ("14.0%", "app/models/order.rb:14", "Order#total"),
    ]
    for text, share, line in (("Kernel#sleep", "39.0%", 12), ("app/models/order.rb:14", "14.0%", 14)):
        assert report.search(text) == f"Matched {share}"
        assert [row[2] for row in report.rows("#lines")] == [f"app/models/order.rb:{line}"]


def test_blame_charges_the_apps_lines(report_of, page):
    report = report_of(shop(), address="tab=methods&frames=app")
    report.click("#blame")
    assert not page.is_checked("#app-only")
    rows = {row[2]: row[0] for row in report.rows("#methods")}
    assert rows["app/controllers/orders_controller.rb:5, in json"] == "25.0%"
    assert rows["app/models/order.rb:12, in GC"] == "10.0%"
    report.press("b")
    assert report.rows("#methods")[0][2] == "Order#total"


def test_no_name_is_cut_off_in_a_narrow_window(report_of, page):
    report = report_of(many_methods(30), address="tab=methods")
    report.resize(900)
    script = "cells => cells.map(cell => [cell.scrollWidth - cell.clientWidth, cell.clientWidth])"
    sizes = page.eval_on_selector_all("#methods td.name", script)
    assert len(sizes) == 30
    assert all(overflow <= 0 and width > 350 for overflow, width in sizes)


def test_a_very_deep_stack_scrolls_to_its_end(report_of, page):
    report = report_of(add(new_profile(), [MAIN] * 12_000 + [TOTAL]))
    assert report.labels() == ["all", "⋯ 12,000 frames", "Order#total"]
    report.press("f")
    page.eval_on_selector(".shown .flame", "flame => flame.scrollTo(0, 1e7)")
    report.settle()
    assert report.labels()[-1] == "Order#total"


# Keys, and keeping one's place


def test_a_table_is_one_tab_stop_and_keeps_the_focus(report_of, page):
    report = report_of(many_methods(), address="tab=methods")
    page.focus("#methods th button >> text=Method")
    report.press("Enter")
    assert report.focus == ("methods", "Method")
    report.press("Shift+Tab", "Shift+Tab", "Enter", "Tab", "Tab", "Tab", "ArrowDown", "ArrowDown")
    assert "#work2" in report.focus[1] and report.text("#method-detail h2").endswith("#work2")
    report.press("Tab")
    assert report.focus == ("methods", "Show more (60 left)")
    report.press("Enter")
    assert "#work200" in report.focus[1]
    for _ in range(8):
        report.press("Tab")
        if report.focus[0] == "callees":
            break
    assert report.focus[0] == "callees"


def test_keys_walk_the_calls(report_of, page):
    report = report_of(shop(), address="tab=methods&search=index")
    page.focus("#callees tbody tr")
    report.press("ArrowDown", "ArrowDown")
    assert report.focus == ("callees", "13.0%Array#each [c function]")
    report.press("Enter")
    assert report.text("#method-detail h2") == "Array#each [c function]"
    assert report.focus == ("callees", "20.0%Order#total")


def test_a_followed_caller_is_scrolled_to(report_of):
    report = report_of(many_methods(), address="tab=methods")
    report.click("#callers tbody tr")
    assert report.rows("#methods", "[aria-selected]")[0][2].endswith("#work259")
    assert report.is_in_view("#methods [aria-selected]")
    report.back()
    assert report.rows("#methods", "[aria-selected]")[0][2].endswith("#work0")
    assert report.is_in_view("#methods [aria-selected]")


def test_each_tab_stays_where_it_was_scrolled_to(report_of, page):
    report = report_of(add(many_methods(), [MAIN] * 200, 9000), address="fold=off")
    scrollers = {"flame": "#flame-pane .flame", "inverted": "#inverted-pane .flame", "methods": "#methods"}
    for index, (tab, scroller) in enumerate(scrollers.items()):
        report.tab(tab)
        page.eval_on_selector(scroller, "(each, top) => each.scrollTo(0, top)", 500 + index)
    for index, (tab, scroller) in enumerate(scrollers.items()):
        report.press(str(index + 1))
        assert report.focus[0] == "tabs" and page.is_visible(f"#{tab}-pane")
        assert page.eval_on_selector(scroller, "each => each.scrollTop") == 500 + index


def test_the_address_holds_every_choice(report_of, page):
    def seen():
        menus = [page.input_value(f"#{name}") for name in ("mode", "tag", "state", "search")]
        texts = map(report.text, ("#status", "#range", "#threads-clear", "#tabs [aria-selected=true]"))
        detail = page.is_visible("#method-detail") and report.text("#method-detail h2")
        return *menus, *texts, detail, page.is_visible("#flame-pane") and report.labels()

    report = report_of(shop())
    steps = [
        lambda: report.open("Order#total"),
        lambda: page.select_option("#mode", "wall"),
        lambda: page.select_option("#tag", "endpoint=orders"),
        lambda: page.select_option("#state", "running"),
        lambda: page.mouse.click(*report.track(-0.1, WORKER_1)),
        lambda: report.drag(0.2, 0.7),
        lambda: report.click("#app-only"),
        lambda: report.tab("methods"),
        lambda: report.search("order"),
        lambda: report.click("#methods >> text=OrdersController"),
    ]
    views = [seen()]
    for step in steps:
        step()
        assert seen() != views[-1]
        views.append(seen())
    report.reload()
    while len(views) > 1:
        assert seen() == views.pop()
        report.back()
    assert seen() == views[0]


# The timeline


def test_the_timeline_shows_states_and_a_drag_selects_time(report_of):
    report = report_of(shop())
    points = (0.5, IDLE_MAIN), (0.2, WORKER_1), (0.55, WORKER_1), (0.8, WORKER_1)
    states = [report.state(report.track(*point)) for point in points]
    assert states == ["blocked", "running", "GC", "waiting for the GVL"]
    assert report.tooltip(report.track(0.55, WORKER_1))[0] == "(garbage collection: marking)"

    report.drag(0.7, 0.5)
    assert report.samples == 20
    assert {"(garbage collection: marking)", "JSON.generate"} < set(report.labels())
    report.click("#range-zoom", count=2)
    assert (report.samples, report.state(report.track(0.25, WORKER_1))) == (20, "GC")
    report.drag(0.01, 0.26)
    assert report.samples == 5
    report.click("#range-zoom")
    assert report.state(report.track(0.75, WORKER_1)) == "GC"
    report.click("#range-out")
    assert (report.text("#axis span").startswith("0.5"), report.samples) == (True, 5)
    assert report.tooltip(report.track(0.75, WORKER_1))[1].endswith("waiting for the GVL")
    report.click("#range-clear")
    assert (report.samples, report.state(report.track(0.25, WORKER_1))) == (100, "running")


def test_the_timeline_takes_keys(report_of):
    report = report_of(shop())
    report.press("t", "ArrowDown", "ArrowDown", "End", *["Shift+ArrowLeft"] * 5)
    assert report.tooltip()[0] == "memcpy [native]"
    assert (report.text("#range"), report.samples) == ("0.900 s to 1.000 s (100 ms)", 10)
    report.press("+")
    assert report.text("#axis span") == "0.9 s"
    report.press("-", "Escape", " ")
    assert (report.text("#axis span"), report.samples) == ("0 s", 40)
    report.press("ArrowUp", "Shift+ ")
    assert (report.text("#threads-clear"), report.samples) == ("2 threads", 100)


def test_choosing_threads_modes_states_tags_and_the_app(report_of, page):
    report = report_of(shop(), Selection(mode=Mode.WALL))
    assert (page.input_value("#mode"), report.samples) == ("wall", 300)
    page.select_option("#mode", "active")
    page.mouse.click(*report.track(-0.1, IDLE_MAIN))
    assert page.is_visible("#empty")
    page.mouse.click(*report.track(-0.1, WORKER_2))
    assert report.samples == 40
    report.click("#threads-clear")
    for label, samples in (("waiting for the GVL", 40), ("GC", 10), ("blocked", 160), ("any", 300)):
        page.select_option("#state", label=label)
        assert (page.input_value("#mode"), report.samples) == ("wall", samples)
    page.select_option("#tag", label="endpoint=export")
    assert report.samples == 38
    report.click("#app-only")
    assert report.labels()[2] == "(gem rack)"


def test_waiting_for_a_cpu_shows_as_what_it_is(report_of, page):
    report = report_of(
        add(add(new_profile(), [TOTAL], 70), [TOTAL, WAITING_FOR_CPU], 30, status=RUNNING | ACTIVE)
    )
    assert [report.state(report.track(at, 7)) for at in (0.5, 0.9)] == ["running", "waiting for a CPU"]
    assert "Waiting for a CPU300 ms" in report.text("#facts")
    assert report.text("#flame-pane .legend") == "appwaiting for a CPU"
    page.select_option("#state", "cpu-wait")
    assert report.samples == 30


def test_gc_figures_are_drawn_above_the_threads(report_of):
    report = report_of(tagged(server()))
    assert [report.tooltip(report.track(0.9, y))[1] for y in (RESIDENT, LIVE, ALLOCATIONS, IN_GC)] == [
        "process 100: 104 MiB",
        "process 100: 54K, 40K of them old",
        "process 100: 200K",
        "process 100: 5%, 2 minor and 1 major collections",
    ]
    early, late = (report.colour(report.track(at, RESIDENT)) for at in (0.1, 0.9))
    assert early != late


def test_a_ruby_that_does_not_time_its_collections_gets_their_number(report_of):
    profile = tagged(server())
    profile.gc = [reading._replace(gc_time_ns=UNKNOWN) for reading in profile.gc]
    report = report_of(profile)
    assert report.tooltip(report.track(0.9, IN_GC)) == ["minor GCs at 1.800 s", "process 100: 2, and 1 major"]


# Operations


def test_operations_by_name_and_their_instances(report_of):
    profile = tagged(server())
    report = report_of(profile, address="tab=operations")
    assert [row[:5] for row in report.rows("#operations")] == [
        ["ExportJob", "1", "1.00 s", "1.00 s", "1.00 s"],
        ["orders#index", "2", "800 ms", "400 ms", "600 ms"],
        ["orders#show", "1", "200 ms", "200 ms", "200 ms"],
    ]
    assert report.rows("#waits") == [["90.0%", "900 ms", "tcp 10.0.0.9:443"]]
    report.click("#operations >> text=#index")
    assert [row[:4] for row in report.rows("#instances")] == [
        ["#1 GET /orders", "0.00 s", "600 ms", "~120K"],
        ["#2 GET /orders/all", "0.60 s", "200 ms", ""],
    ]
    report.click("#instances tbody tr")
    assert [row[1:] for row in report.rows("#activities")] == [
        ["200 ms", "Ruby"],
        ["300 ms", "database"],
        ["100 ms", "GC"],
    ]
    assert report.rows("#queries") == [["50.0%", "300 ms", QUERY]]
    analysis = OperationAnalysis(profile)
    lines = analysis.costs(each for each in analysis.instances if each.key == 1).lines.most_common()
    assert [row[1:] for row in report.rows("#blamed")] == [[f"{ns // 10**6} ms", line] for line, ns in lines]
    assert "about 120K objects" in report.text("#operation-detail")
    report.click(".draw")
    assert (report.samples, report.share("(garbage")) == (60, 1 / 6)


def test_operations_follow_the_range_and_the_search(report_of):
    report = report_of(tagged(server()), address="tab=operations&range=0.5-0.7")
    assert [row[:3] for row in report.rows("#operations")] == [["orders#index", "2", "200 ms"]]
    assert (report.search("no such"), report.rows("#instances")) == ("No match", [])
    report.reload()
    report.click("#range-clear")
    assert report.search("/orders/all") == "Matched 1 instance"
    assert report.rows("#blamed") == [["100.0%", "200 ms", "app/models/order.rb:12"]]
    report.search("")
    report.click("#operations >> text=#index")
    report.click(".draw")
    assert (report.text("#operation-clear"), report.samples) == ("orders#index", 80)


def test_a_click_or_a_key_on_a_span_selects_its_instance_with_its_waits(report_of, page):
    report = report_of(tagged(server()))
    assert report.tooltip(report.track(0.7, JOBS_SPANS))[2:] == [
        "In ExportJob, #4 jid b4a577 (1.00 s)",
        "waits_on: tcp 10.0.0.9:443",
    ]
    colours = [report.colour(report.track(at, WEB_SPANS)) for at in (0.28, 0.39, 0.49, 0.7)]
    assert colours[0] == colours[1] and len(set(colours)) == 3
    page.mouse.click(*report.track(0.45, WEB_SPANS))
    report.reload()
    assert (report.text("#operation-clear"), report.samples) == ("#3 orders#show, 200 ms", 20)
    report.click("#operation-clear")
    assert (page.input_value("#mode"), report.samples) == ("active", 200)
    report.press("t", "]", "]", "Enter", "+")
    assert (report.text("#operation-clear"), report.text("#axis span")) == (
        "#2 orders#index, 200 ms",
        "0.58 s",
    )


def test_an_instance_from_the_table_is_brought_into_the_timelines_view(report_of):
    report = report_of(tagged(server()), address="tab=operations&window=0.1-0.2")
    report.resize(900)
    report.click("#instances tbody tr", count=2)
    assert (report.text("#axis span"), report.text("#operation-clear")) == ("0 s", "#4 ExportJob, 1.00 s")


def test_waiting_in_an_operation_is_told_from_idling(report_of, page):
    report = report_of(tagged(server()))
    assert [report.state(report.track(0.7, y)) for y in (JOBS, WEB)] == ["waiting in an operation", "idle"]
    page.select_option("#state", "waiting")
    assert report.samples == 90
    page.select_option("#state", "")
    page.select_option("#mode", "busy")
    assert report.samples == 200


def test_an_instance_that_was_seen_in_part_says_so(report_of):
    profile = new_profile()
    with operation(profile, "", "GET /stuck", began_earlier=True, unfinished=True):
        add(profile, [TOTAL], 50)
    report = report_of(tagged(profile), address="tab=operations&instance=1")
    assert report.rows("#instances")[0][:3] == ["#1 GET /stuck", "0.00 s", "> 500 ms"]
    assert report.rows("#operations")[0][0] == "(unnamed request)"
    assert "still under way" in report.text("#operation-detail")


def test_an_instance_that_was_cut_off_says_so(report_of):
    report = report_of(tagged(killed()), address="tab=operations&instance=1")
    assert report.rows("#instances")[0][:3] == ["#1 GET /export (cut off)", "0.00 s", "> 500 ms"]
    name, _, _, median, longest = report.rows("#operations")[0][:5]
    assert (name, median, longest) == ("orders#export (1 cut off)", "> 500 ms", "> 500 ms")
    assert "its process died" in report.text("#operation-detail")


def test_a_search_finds_queries_and_instances(report_of):
    report = report_of(tagged(server()), address="mode=busy")
    expected = {
        QUERY: 15,
        "select * from orders\twhere id = 42;": 15,
        "#4": 50,
        "4": 50,
        "b4a577": 50,
        "orders#show": 10,
    }
    assert {text: report.search(text) for text in expected} == {
        text: f"Matched {share}.0%" for text, share in expected.items()
    }
    report.search(QUERY)
    assert report.labels("match") == ["ActiveRecord::Core.find"]
    report.tab("operations")
    assert [row[0] for row in report.rows("#instances")] == ["#1 GET /orders"]


def test_an_instance_is_shown_whole_and_clearing_it_restores_the_view(report_of, page):
    report = report_of(tagged(server()), address="tab=operations&mode=cpu&state=native&range=0.1-0.4")
    page.select_option("#tag", f"query={QUERY}")
    before = report.text("#status"), report.text("#range")
    assert [row[1:] for row in report.rows("#activities")] == [["100 ms", "Ruby"], ["200 ms", "database"]]
    report.click("#instances tbody tr")
    report.search("ExportJob")
    assert (report.samples, report.rows("#queries")) == (60, [["50.0%", "300 ms", QUERY]])
    page.select_option("#state", "gc")
    assert report.samples == 10
    report.search("")
    report.click("#operation-clear")
    assert (report.text("#status"), report.text("#range")) == before
    assert [page.input_value(menu) for menu in ("#mode", "#state")] == ["cpu", "native"]
    report.click("#instances tbody tr")
    report.click("#range-clear")
    assert page.is_hidden("#operation-clear")


def test_the_states_add_up_to_the_whole(report_of, page):
    report, parts = report_of(tagged(add(server(), [TOTAL, GC, WAITING_FOR_CPU], 7)), address="mode=wall"), []
    whole = report.samples
    for index in range(1, page.locator("#state option").count()):
        page.select_option("#state", index=index)
        parts.append(report.samples)
    assert len(parts) == 7 and sum(parts) == whole


def test_another_names_instances_begin_with_the_slowest(report_of, page):
    profile = new_profile()
    for number in range(120):
        with operation(profile, "ab"[number % 2]):
            add(profile, [TOTAL], 1 + number)
    report = report_of(tagged(profile), address="tab=operations")
    page.eval_on_selector("#instances", "list => list.scrollTo(0, 600)")
    report.click("#operations tbody tr >> nth=1")
    assert report.is_in_view("#instances tbody tr")


@pytest.mark.parametrize("size", [(900, 700), (1280, 800)])
def test_the_cause_of_a_slow_request_is_in_view_and_leads_to_its_source(report_of, size):
    profile = tagged(server())
    profile.notes, profile.sources[TOTAL.path] = ["A note.", "Another."], ["code"] * 30
    report = report_of(profile, address="tab=operations&instance=1", filters="--from 1")
    report.resize(*size)
    assert [row[2] for row in report.rows("#costliest")] == ["app/models/order.rb:12, in ActiveRecord", QUERY]
    assert report.is_in_view("#costliest tr:last-child")
    report.click("#costliest button")
    assert report.rows("#line-detail", ".current") == [["50.0%", "100.0%", "12", "code"]]
    assert report.focus[0] == "lines"


def test_a_request_that_had_no_cpu_blames_no_line_for_that(report_of):
    profile = new_profile()
    with operation(profile, "starved"):
        add(add(profile, [TOTAL], 10), [TOTAL, WAITING_FOR_CPU], 30)
    rows = report_of(tagged(profile), address="tab=operations").rows("#costliest")
    assert rows == [["75.0%", "300 ms", "CPU wait"], ["25.0%", "100 ms", "app/models/order.rb:12"]]


def test_the_gc_tooltip_lists_the_busiest_processes(report_of):
    profile = new_profile(*(Thread(n, 100 + n) for n in range(12)))
    for n in range(12):
        profile.processes[n] = Process(100 + n)
        add(profile, [TOTAL], 100, n)
        profile.gc += (GcReading(at * 10**9, n, 1, 1, 1, 1, at, at, 0, at * n * 10**7) for at in (0, 1))
    report = report_of(profile)
    lines = report.tooltip(report.track(0.5, IN_GC))
    assert (lines[1][:16], lines[-1]) == ("process 111: 11%", "and 4 more")


def test_the_focus_is_never_dropped(report_of, page):
    report = report_of(shop(), address="threads=0")
    report.open("Order#total")
    page.focus(".shown .zoom-source")
    report.press("Enter")
    assert report.focus[0] == "methods" and "Order#total" in report.focus[1]
    report.back()
    assert report.focus[0] == "flame-pane"
    page.focus("#threads-clear")
    report.press("Enter")
    assert report.focus[0] == "flame-pane"


def test_the_focus_stays_in_view_after_a_caller(report_of, page):
    profile = new_profile()
    for line in range(10, 60):
        add(profile, [MAIN, RACK, INDEX._replace(line=line), TOTAL])
    report = report_of(profile, address="tab=methods")
    report.resize(900, 700)
    page.focus("#callers tbody tr")
    report.press("Enter")
    assert report.focus[0] == "callers" and report.is_in_view(":focus")


# The file as a whole


def test_what_is_not_shown_is_not_in_the_file():
    profile = shop()
    profile.sources[TOTAL.path] = ["near"] * 30 + ["far away"]
    profile.sources["/usr/local/lib/ruby/3.4.0/json/common.rb"] = ["unchosen"] * 400
    text = render(profile, "html", Selection(where=(("endpoint", "orders"),))).decode()
    data = zlib.decompress(base64.b64decode(re.search(r'octet-stream">([^<]*)', text)[1]))
    assert b"near" in data
    assert not re.search(rb"far away|unchosen|JSON\.generate|export|worker 2|/srv/shop", data)


def test_operations_that_a_filter_left_out_are_not_in_the_file():
    text = render(tagged(server()), "html", Selection(focus=("JSON|Net::HTTP",))).decode()
    data = zlib.decompress(base64.b64decode(re.search(r'octet-stream">([^<]*)', text)[1]))
    assert b"b4a577" in data
    assert not re.search(rb"GET /orders|SELECT", data)


def test_hostile_names_stay_text(report_of, page):
    profile = hostile()
    profile.sources = {f"/{name}.rb": [name] * 3 for name in HOSTILE_NAMES}
    profile.notes = HOSTILE_NAMES
    profile.threads[99] = Thread(0, 100, "operations")
    for name in HOSTILE_NAMES:
        with operation(profile, name, name, 99, name):
            add(profile, [MAIN], 1, 99, 0, query=name)
    report = report_of(tagged(profile))
    assert report.text("#command") == " ".join(HOSTILE_NAMES)
    assert set(page.locator("#tag option").all_text_contents()) > {f"{name}={name}" for name in HOSTILE_NAMES}
    for tab, detail, code in (
        ("methods", "method", ".source"),
        ("lines", "line", ".source"),
        ("operations", "operation", "#queries"),
    ):
        report.tab(tab)
        page.focus(f"#{tab} tbody tr")
        for _ in range(10):
            assert (
                report.text(f"#{detail}-detail h2")
                == report.rows(f"#{detail}-detail {code}")[0][-1]
                in HOSTILE_NAMES
            )
            report.press("ArrowDown")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_theme_can_be_switched(report_of):
    report = report_of(shop())
    light = report.colour(report.track(0.5, IDLE_MAIN))
    report.click("#theme")
    dark = report.colour(report.track(0.5, IDLE_MAIN))
    assert max(map(int, re.findall(r"\d+", dark))) < 80 < 200 < min(map(int, re.findall(r"\d+", light)))


def test_the_header_tells_the_rate_achieved_the_filters_and_what_was_lost(report_of, page):
    profile = shop()
    profile.counters.update({NATIVE_LOST: 1200, "ticks": 65, "late": 35})
    report = report_of(profile, filters="--where endpoint=orders")
    assert "Rate65.0 Hz of 100" in report.text("#facts")
    assert "1,200 native captures lost" in report.text("#notes")
    assert page.inner_text("#filters") == "Filtered: --where endpoint=orders"
    assert page.title() == "ruby bin/server [--where endpoint=orders] - rbsample"


def test_an_empty_profile(report_of, page):
    assert report_of(new_profile()).samples == 0
    assert page.is_visible("#empty")


def test_collapsed_text_has_counts_and_no_timeline(page, tmp_path):
    assert rbsample("report", "-i", "-", "-o", tmp_path / "x.html", input="a;b 30\na 10\n").returncode == 0
    report = Report(page, tmp_path / "x.html")
    assert not page.is_visible("#timeline")
    assert report.tooltip("b")[-1].startswith("75.0% (30 samples)")


def test_pprof_has_seconds_and_no_timeline(page, tmp_path):
    (tmp_path / "x.pb.gz").write_bytes(render(shop(), "pprof"))
    assert rbsample("report", "-i", tmp_path / "x.pb.gz", "-o", tmp_path / "x.html").returncode == 0
    report = Report(page, tmp_path / "x.html")
    assert not page.is_visible("#timeline")
    assert report.tooltip("Order#total")[-1].startswith("60.0% (600 ms)")


@pytest.fixture(scope="module")
def rails_report(tmp_path_factory):
    tool("puma")
    path = tmp_path_factory.mktemp("rails") / "rails.html"
    with rails_server() as server:
        options = "-s", "--silent", "-d", "3", "-f", path, "--raw-file", path.with_suffix(".raw")
        with subprocess.Popen([*RBSAMPLE, "record", "-p", str(server.pid), *options]) as recording:
            until(lambda: server.get(ARTICLES) and server.get(NAP) and recording.poll() is not None)
    assert recording.returncode == 0
    return path


def test_a_rails_recording(page, rails_report):
    report = Report(page, rails_report)
    assert "Processes3" in report.text("#facts")
    report.tab("operations")
    assert {"articles#index", "naps#show"} <= {row[0] for row in report.rows("#operations")}
    report.click("#operations >> text=naps#show")
    assert "app/controllers/naps_controller.rb:7, in Kernel#sleep" in [
        row[2] for row in report.rows("#blamed")
    ]
    assert re.fullmatch(r"process \d+: \d of 5", report.tooltip(report.track(0.5, 5))[1])
    below_the_server = RESIDENT + 2 * 17
    assert re.fullmatch(r"process \d+: \d+ MiB", report.tooltip(report.track(0.5, below_the_server))[1])
    report.click(".draw")
    report.search("NapsController")
    report.press("Enter")
    assert report.labels("fold") and report.tooltip()[0] == "NapsController#show"
    report.tab("lines")
    assert report.rows("#lines")[0][2:] == ["app/controllers/naps_controller.rb:7", "NapsController#show"]
    assert "sleep SECONDS" in page.inner_text("#line-detail .current")
