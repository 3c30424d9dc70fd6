# ruff: noqa: F401, F811
import pytest

from rbsample.formats.viewer import svg as drawing
from rbsample.formats.viewer.palette import COLOURS
from rbsample.profile.analysis.origins import Origin
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from tests.support.browser import browser, page
from tests.support.profiles import HOSTILE_NAMES, MAIN, add, hostile, new_profile, render, shop
from tests.support.readers import svg_tooltips

AREA_WIDTH = 1280 - 24


@pytest.fixture
def show(page, tmp_path):
    def show(profile, *selection, **options):
        path = tmp_path / "flame.svg"
        path.write_bytes(render(profile, "flamegraph", *selection, **options))
        page.goto(path.as_uri())
        return page

    return show


def box(page, label):
    return page.locator("#boxes g", has_text=label).first.locator("rect")


def share(page, label):
    return pytest.approx(box(page, label).bounding_box()["width"] / AREA_WIDTH, abs=0.002)


def tooltip(page):
    return page.locator("#tooltip div").all_text_contents()


def names(profile, **options):
    return [lines[0] for lines in svg_tooltips(render(profile, "flamegraph", **options))]


def test_a_box_for_each_method_or_each_line():
    profile = add(add(new_profile(), [MAIN]), [MAIN._replace(line=2)])
    assert names(profile) == ["all", "<main>"]
    assert names(profile, lines=True) == ["all", "<main>", "<main>"]


def test_narrow_boxes_are_left_out():
    assert "(unreadable)" in names(shop(), min_width=2)
    assert "(unreadable)" not in names(shop(), min_width=2.1)


def test_the_number_of_boxes_is_bounded(monkeypatch):
    monkeypatch.setattr(drawing, "MAX_BOXES", 4)
    assert names(shop()) == ["all", "<main>", "Rack::Runtime#call", "(unreadable)"]


def test_the_heading_gives_counts_and_what_was_unreadable(show):
    page = show(shop())
    assert page.title() == "ruby bin/server"
    facts = page.text_content("#facts")
    assert facts.startswith(
        "100 samples in 1 s at 100 Hz · active mode · 2 threads · 2 processes · Ruby 3.4.1"
    )
    assert facts.endswith("2.0% unreadable")
    assert "app 50.0%" in page.text_content("#legend")


def test_a_rate_that_was_not_held_is_told():
    profile = shop()
    profile.counters.update(ticks=60, late=40)
    assert b"at 60 Hz of 100 " in render(profile, "flamegraph")


def test_each_origin_has_its_own_colour(show):
    page = show(shop())
    labels = "Order#total", "Rack::Runtime", "JSON.generate", "Array#each", "memcpy", "(garbage"
    origins = Origin.APP, Origin.GEM, Origin.STDLIB, Origin.C, Origin.NATIVE, Origin.GC
    for label, origin in zip(labels, origins, strict=True):
        fill, base = (
            bytes.fromhex(box(page, label).get_attribute("fill")[1:]),
            bytes.fromhex(COLOURS[origin][1:]),
        )
        whitening = [
            (ours - theirs) / (255 - theirs) for ours, theirs in zip(fill, base, strict=True) if theirs < 230
        ]
        assert max(whitening) - min(whitening) < 0.05


def test_hover(show):
    page = show(shop())
    box(page, "Order#total").hover()
    assert tooltip(page) == [
        "Order#total",
        "app/models/order.rb:10",
        "total 60.0% · 600 ms · 60 samples",
        "self 30.0% · 300 ms · 30 samples",
    ]
    assert (
        page.eval_on_selector("#cursor", "cursor => getComputedStyle(cursor).stroke") != "rgb(255, 255, 255)"
    )
    page.mouse.move(600, 700)
    assert page.is_hidden("#tooltip")


def test_click_zooms_and_the_view_survives_a_reload(show):
    page = show(shop())
    assert share(page, "Order#total") == 0.6
    box(page, "Order#total").click()
    for _ in range(2):
        assert (share(page, "Order#total"), share(page, "<main>"), share(page, "(garbage")) == (1, 1, 1 / 6)
        assert not page.locator("#boxes g", has_text="JSON.generate").is_visible()
        page.reload()
    page.click("#reset")
    assert share(page, "Order#total") == 0.6


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("order#total", "60.0% matches"),  # recursion counts once
        ("each|generate", "58.0% matches"),
        ("json/common.rb", "25.0% matches"),
        ("[c function", "33.0% matches"),
        ("ORDER", "no box matches"),
    ],
)
def test_search(show, query, found):
    page = show(shop())
    page.keyboard.type(f"/{query}")
    assert page.text_content("#found") == found
    page.keyboard.press("Escape")
    assert page.locator(".match").count() == 0


def test_search_admits_that_it_can_not_see_boxes_left_out(show):
    page = show(shop(), min_width=15)
    page.fill("#search", "each")
    assert page.text_content("#found") == "at least 20.0% matches"


def test_keys(show):
    page = show(shop())
    for key in ["ArrowDown"] * 5 + ["ArrowRight"]:
        page.keyboard.press(key)
    assert tooltip(page)[0] == "JSON.generate"
    page.keyboard.press("Enter")
    assert share(page, "JSON.generate") == 1
    page.keyboard.press("Backspace")
    assert share(page, "JSON.generate") == 0.25
    page.keyboard.press("?")
    assert page.is_visible("#help")


def test_a_match_far_down_is_scrolled_to_under_a_header_that_stays(show):
    page = show(add(new_profile(), [Frame(f"level_{depth}") for depth in range(200)]))
    page.keyboard.type("/level_150\n")
    page.wait_for_function(
        "scrollY > 0 && document.getElementById('backdrop').getBoundingClientRect().top == 0"
    )
    assert 84 < box(page, "level_150").bounding_box()["y"] < 780
    assert tooltip(page)[0] == "level_150"


def test_labels_stay_inside_their_boxes_at_any_width(show):
    profile = shop()
    add(profile, [Frame("計算" * 20)], 10)
    page = show(profile)
    for width in (1280, 500):
        page.set_viewport_size({"width": width, "height": 600})
        page.wait_for_function(f"document.getElementById('boxes').getAttribute('width') == {width - 24}")
        overflow = "texts => texts.map(text => text.getBBox().width - text.previousSibling.getBBox().width)"
        assert max(page.eval_on_selector_all("#boxes text", overflow)) < 0


def test_names_stay_text(show):
    page = show(hostile(), Selection(by_process=True))
    for index, name in enumerate(sorted(HOSTILE_NAMES)):
        page.locator("#boxes g rect").nth(3 + index).hover()
        assert tooltip(page)[0] == name
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
