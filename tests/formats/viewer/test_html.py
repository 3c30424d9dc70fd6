# ruff: noqa: F401, F811
"""The HTML report, clicked through in Chromium."""

import base64
import random
import re
import zlib

import pytest

from ci.benchmarks.rails import ARTICLES, NAP, rails_server
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.analysis.tables import Table
from rbsample.profile.frames import Frame
from rbsample.profile.model import NATIVE_LOST
from rbsample.profile.modes import Mode
from rbsample.profile.samples import Run
from tests.support.browser import browser, page
from tests.support.profiles import (
    BUSY,
    HOSTILE_NAMES,
    MAIN,
    PERIOD_NS,
    TOTAL,
    add,
    hostile,
    new_profile,
    render,
    shop,
)
from tests.support.recording import until
from tests.support.tools import RBSAMPLE, rbsample, tool

BOX_HEIGHT, TRACK_HEIGHT, NAME_WIDTH = 18, 15, 230


class Report:
    def __init__(self, page, path):
        self.page = page
        page.goto(path.as_uri())
        page.locator("#status", has_text="samples").wait_for()

    @property
    def samples(self):
        return int(self.page.inner_text("#status").split()[0].replace(",", ""))

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def rows(self, holder):
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self.page.eval_on_selector_all(f"{holder} tbody tr", cells)

    def box(self, across, depth):
        """The point in the flamegraph at a fraction of its width."""
        width = self.page.locator("#flame canvas").bounding_box()["width"]
        area = self.page.locator("#flame > div").bounding_box()
        return area["x"] + across * width, area["y"] + (depth + 0.5) * BOX_HEIGHT

    def track(self, across, index):
        """The point in a thread's track at a fraction of the time; left of 0 is its name."""
        area = self.page.locator("#tracks canvas").bounding_box()
        x = area["x"] + NAME_WIDTH + across * (area["width"] - NAME_WIDTH)
        return x, area["y"] + (index + 0.5) * TRACK_HEIGHT

    def tooltip(self, point):
        self.page.mouse.move(*point)
        tooltip = self.page.locator("#tooltip")
        return tooltip.locator("div").all_text_contents() if tooltip.is_visible() else None

    def drag(self, start, end):
        self.page.mouse.move(*self.track(start, 0))
        self.page.mouse.down()
        self.page.mouse.move(*self.track(end, 0))
        self.page.mouse.up()

    def colour(self, canvas, point):
        script = """(canvas, [x, y]) => {
            const { left, top } = canvas.getBoundingClientRect();
            return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data.slice(0, 3)];
        }"""
        return "#" + bytes(self.page.eval_on_selector(f"{canvas} canvas", script, list(point))).hex()

    def theme_colour(self, name):
        return self.page.evaluate(
            "name => getComputedStyle(document.body).getPropertyValue(name)", f"--{name}"
        )


@pytest.fixture
def report_of(page, tmp_path):
    def report_of(profile, selection=None):
        (tmp_path / "report.html").write_bytes(render(profile, "html", selection))
        return Report(page, tmp_path / "report.html")

    return report_of


def test_the_flamegraph_hovers_zooms_and_searches(report_of, page):
    report = report_of(shop())
    assert report.samples == 100
    assert report.tooltip(report.box(0.5, 4)) == [
        "Order#total",
        "app/models/order.rb:10",
        "60.0% (600 ms), self 30.0% (300 ms)",
    ]
    assert report.tooltip(report.box(0.99, 1))[0] == "(unreadable)"
    assert report.tooltip(report.box(0.5, 5)) is None

    page.mouse.click(*report.box(0.7, 4))
    assert page.inner_text("#flame-hint") == "JSON.generate: 25.0% (250 ms)"
    assert report.tooltip(report.box(0.01, 4))[0] == "JSON.generate"
    page.keyboard.press("Escape")
    assert report.tooltip(report.box(0.01, 4))[0] == "Order#total"

    page.keyboard.type("/total|memcpy")
    assert page.inner_text("#matched") == "Matched 73.0%"
    assert report.colour("#flame", report.box(0.5, 4)) == report.theme_colour("match")
    assert report.colour("#flame", report.box(0.8, 4)) != report.theme_colour("match")
    page.fill("#search", "each [c")
    assert page.inner_text("#matched") == "Matched 33.0%"


def test_the_inverted_flamegraph_starts_where_samples_end(report_of):
    report = report_of(shop())
    report.tab("Inverted")
    seen = [report.tooltip(report.box(*at)) for at in ((0.1, 1), (0.1, 2), (0.4, 2), (0.6, 1), (0.6, 5))]
    assert [lines and (lines[0], lines[-1].split()[0]) for lines in seen] == [
        ("Order#total", "50.0%"),
        ("OrdersController#index", "30.0%"),
        ("Array#each [c function]", "20.0%"),
        ("JSON.generate", "25.0%"),
        None,
    ]


def test_the_table_sorts_filters_and_names_callers(report_of, page):
    report = report_of(shop())
    report.tab("Methods")
    assert report.rows("#methods")[0] == ["50.0%", "60.0%", "Order#total", "app/models/order.rb:10"]
    assert report.rows("#callers") == [
        ["60.0%", "OrdersController#index"],
        ["20.0%", "Array#each [c function]"],
    ]
    page.click("#callers >> text=OrdersController#index")
    assert [share for share, _ in report.rows("#callees")] == ["60.0%", "25.0%", "13.0%"]
    page.click("#methods th >> text=Total")
    assert report.rows("#methods")[0][1] == "98.0%"
    for reverse in (False, True):
        page.click("#methods th >> text=Method")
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
    report.tab("Methods")
    assert {row[2]: row[:2] for row in report.rows("#methods")} == {
        row.frame.name: [f"{row.self_samples / 10:.1f}%", f"{row.total_samples / 10:.1f}%"]
        for row in Table(profile.stacks, profile.runs).rows()
    }


def test_the_timeline_shows_states_and_a_drag_selects_time(report_of, page):
    report = report_of(shop())
    for across, track, state in (
        (0.5, 2, "blocked"),
        (0.2, 0, "running"),
        (0.55, 0, "gc"),
        (0.8, 0, "gvl-wait"),
    ):
        assert report.colour("#tracks", report.track(across, track)) == report.theme_colour(state)
    assert report.tooltip(report.track(0.55, 0))[0] == "(garbage collection: marking)"

    report.drag(0.7, 0.5)
    assert report.samples == 20
    report.tab("Methods")
    assert {row[2] for row in report.rows("#methods")[:2]} == {
        "(garbage collection: marking)",
        "JSON.generate",
    }
    page.click("#range-zoom")
    assert report.colour("#tracks", report.track(0.25, 0)) == report.theme_colour("gc")
    report.drag(0.0, 0.25)
    assert report.samples == 5
    page.click("#range-clear")
    assert report.samples == 100


def test_choosing_threads_modes_tags_and_the_app(report_of, page):
    report = report_of(shop(), Selection(mode=Mode.WALL))
    assert (page.input_value("#mode"), report.samples) == ("wall", 300)
    page.select_option("#mode", "active")
    page.mouse.click(*report.track(-0.1, 2))
    assert page.is_visible("#empty")
    page.mouse.click(*report.track(-0.1, 1))
    assert report.samples == 40
    page.click("#threads-clear")
    page.select_option("#tag", label="endpoint=export")
    assert report.samples == 38
    page.check("#app-only")
    assert report.tooltip(report.box(0.5, 2))[0] == "(gem rack)"


def test_hot_lines_stand_beside_their_source(report_of, page):
    profile = shop()
    profile.sources[TOTAL.path] = [f"code {n}" for n in range(1, 100)]
    report = report_of(profile)
    report.tab("Hot lines")
    assert report.rows("#lines")[0] == ["40.0%", "60.0%", "app/models/order.rb:12", "Order#total"]
    source = report.rows("#line-detail")
    assert [row for row in source if row[1]] == [
        ["40.0%", "60.0%", "12", "code 12"],
        ["20.0%", "20.0%", "14", "code 14"],
    ]
    assert (source[0][3], source[-1][3]) == ("code 4", "code 22")
    page.click("#lines >> text=json/common.rb:310")
    assert "could not be read" in page.inner_text("#line-detail")


def test_what_is_not_shown_is_not_in_the_file():
    profile = shop()
    profile.sources[TOTAL.path] = ["near"] * 30 + ["far away"]
    profile.sources["/usr/local/lib/ruby/3.4.0/json/common.rb"] = ["unchosen"] * 400
    text = render(profile, "html", Selection(where=(("endpoint", "orders"),))).decode()
    data = zlib.decompress(base64.b64decode(re.search(r'octet-stream">([^<]*)', text)[1]))
    assert b"near" in data
    assert not re.search(rb"far away|unchosen|JSON\.generate|export|worker 2|/srv/shop", data)


def test_hostile_names_stay_text(report_of, page):
    profile = hostile()
    profile.sources = {f"/{name}.rb": [name] * 3 for name in HOSTILE_NAMES}
    profile.notes = HOSTILE_NAMES
    report = report_of(profile)
    assert page.text_content("#command") == " ".join(HOSTILE_NAMES)
    assert set(page.locator("#tag option").all_text_contents()) > {f"{name}={name}" for name in HOSTILE_NAMES}
    assert {report.tooltip(report.box((n + 0.5) / 10, 2))[0] for n in range(10)} == set(HOSTILE_NAMES)
    for tab, table, detail in (
        ("Methods", "#methods", "#method-detail"),
        ("Hot lines", "#lines", "#line-detail"),
    ):
        report.tab(tab)
        for index in range(10):
            page.locator(f"{table} tbody tr").nth(index).dispatch_event("click")
            assert (
                page.text_content(f"{detail} h2") == report.rows(f"{detail} .source")[0][3] in HOSTILE_NAMES
            )
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_it_follows_the_systems_theme_until_told_otherwise(report_of, page):
    page.emulate_media(color_scheme="dark")
    report = report_of(shop())
    dark = report.colour("#tracks", report.track(0.5, 2))
    page.click("#theme")
    assert dark < "#444444" < "#cccccc" < report.colour("#tracks", report.track(0.5, 2))


def test_a_very_deep_stack_scrolls_to_its_end(report_of, page):
    report = report_of(add(new_profile(), [MAIN] * 12_000 + [TOTAL]))
    page.eval_on_selector("#flame", "flame => flame.scrollTo(0, 1e9)")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert report.tooltip(report.box(0.5, 12_001))[0] == "Order#total"
    assert report.colour("#flame", report.box(0.5, 12_001)) != "#000000"


def test_boxes_too_narrow_to_draw_are_not_left_looking_like_self_time(report_of):
    profile = add(new_profile(), [MAIN, TOTAL], 2000)
    for n in range(2000):
        stack = profile.stacks.intern([MAIN, Frame(f"rare{n}")])
        profile.runs.append(Run((2000 + n) * PERIOD_NS, PERIOD_NS, 1, 0, stack, BUSY, 0))
    report = report_of(profile)
    assert report.tooltip(report.box(0.75, 2)) == ["2,000 narrow boxes", "50.0% (20.00 s)"]


def test_what_was_lost_is_told(report_of, page):
    profile = shop()
    profile.counters[NATIVE_LOST] = 1200
    report_of(profile)
    assert page.inner_text("#notes") == "1,200 native captures lost"


def test_an_empty_profile(report_of, page):
    assert report_of(new_profile()).samples == 0
    assert page.is_visible("#empty")


def test_collapsed_text_has_counts_and_no_timeline(page, tmp_path):
    assert rbsample("report", "-i", "-", "-o", tmp_path / "x.html", input="a;b 30\na 10\n").returncode == 0
    report = Report(page, tmp_path / "x.html")
    assert not page.is_visible("#timeline")
    assert report.tooltip(report.box(0.5, 2))[-1].startswith("75.0% (30 samples)")


def test_a_rails_recording(page, start, tmp_path):
    tool("puma")
    path, raw = tmp_path / "rails.html", tmp_path / "rails.raw"
    with rails_server() as server:
        options = "-s", "--tag", "endpoint", "--silent", "-d", 3, "-f", path, "--raw-file", raw
        recording = start(*RBSAMPLE, "record", "-p", server.pid, *options).process
        until(lambda: server.get(ARTICLES) and server.get(NAP) and recording.poll() is not None)
    assert recording.returncode == 0
    report = Report(page, path)
    assert re.search(r"Processes\s+3", page.inner_text("#facts"))
    page.select_option("#mode", "wall")
    page.select_option("#tag", label="endpoint=naps#show")
    report.tab("Hot lines")
    page.fill("#search", "NapsController")
    assert report.rows("#lines")[0][2:] == ["app/controllers/naps_controller.rb:7", "NapsController#show"]
    assert "sleep SECONDS" in page.inner_text("#line-detail .current")
