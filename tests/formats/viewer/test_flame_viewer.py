"""The viewer that the SVG files and the HTML report share, and what it does in SVG files alone."""

import re
from itertools import groupby

import pytest

from rbsample.formats.viewer import diff_flamegraph, size_flamegraph, svg
from rbsample.formats.viewer.size_flamegraph import PathSize
from rbsample.profile.analysis.diff.comparison import Comparison, Measure
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from tests.formats.viewer.pages import View
from tests.support.profiles import (
    EACH,
    GC,
    GENERATE,
    HOSTILE_NAMES,
    INDEX,
    MAIN,
    RACK,
    SLEEP,
    TOTAL,
    add,
    hostile,
    new_profile,
    shop,
)

MIDDLEWARE = [RACK._replace(name=f"Middleware{n}#call") for n in range(60)]


def behind_middleware():
    profile = add(new_profile(), [*MIDDLEWARE, INDEX, TOTAL], 58)
    add(profile, [*MIDDLEWARE, INDEX, GENERATE], 40)
    return add(profile, [*MIDDLEWARE[:20], Frame("Logger#info", RACK.path, 3)], 2)


def staircase(steps=150):
    """Each level has too much self time to be folded."""
    profile = add(new_profile(), [Frame("elsewhere")], 100)
    for depth in range(1, steps):
        add(profile, [Frame(f"level_{n}", RACK.path if n % 2 else "x.rb") for n in range(depth)], 1)
    return add(profile, [Frame(f"level_{n}", RACK.path if n % 2 else "x.rb") for n in range(steps)], 200)


def test_hover_and_zoom_and_the_address_keeps_the_view(view_of):
    view = view_of(shop())
    name, place, *figures = view.tooltip("Order#total")
    assert (name, place) == ("Order#total", "app/models/order.rb:10")
    assert re.search(r"60\.0%.*600 ms.*self 30\.0%.*300 ms", " ".join(figures))
    assert view.tooltip((600, 760)) is None
    assert view.share("Order#total") == 0.6

    view.open("Order#total")
    view.page.keyboard.type("/garbage")
    for _ in range(2):
        assert (view.share("Order#total"), view.share("<main>"), view.share("(garbage")) == (1, 1, 1 / 6)
        assert "JSON.generate" not in view.labels()
        assert view.labels("match") == ["(garbage collection: marking)"]
        view.reload()
    view.back()  # all the letters of a search are one step
    assert (view.labels("match"), view.text("#matched")) == ([], "")
    view.back()
    assert view.share("Order#total") == 0.6


def test_zooming_out_by_steps(view_of):
    view = view_of(shop())
    view.open("(garbage")
    view.click(".zoom-out")
    assert view.share("(garbage") == 1 / 6
    view.press("-")
    assert view.share("Order#total") == 60 / 98
    view.press("Backspace")
    assert view.share("Order#total") == 1
    view.click(".zoom-reset")
    assert view.share("Order#total") == 0.6
    view.page.mouse.dblclick(*view.point("JSON.generate"))
    assert view.share("JSON.generate") == 1


def test_keys(view_of):
    view = view_of(shop())
    view.press(*["ArrowDown"] * 5, "ArrowRight")
    assert view.tooltip()[0] == "JSON.generate"
    view.press("Enter")
    assert (view.share("JSON.generate"), view.tooltip()[0]) == (1, "JSON.generate")
    view.press("?")
    assert view.page.is_visible("#help")
    view.press("Escape", "Escape", "ArrowLeft", "ArrowUp")
    assert view.page.is_hidden("#help")
    assert (view.share("JSON.generate"), view.tooltip()[0]) == (0.25, "OrdersController#index")


def test_long_chains_are_folded_so_that_the_first_screen_shows_where_time_splits(view_of):
    view = view_of(behind_middleware())
    folded = view.labels()
    assert [label for label in folded if label[:1].isalpha() or "frames" in label] == [
        *("all", "Middleware0#call", "⋯ 59 frames"),
        *("OrdersController#index", "Order#total", "JSON.generate"),
    ]
    assert view.cell("⋯ 59")["text"].endswith("rack")
    (aside,) = (cell for cell in view.cells() if "aside" in cell["classes"])
    assert view.tooltip((aside["x"], aside["y"]))[0] == "1 other call"

    view.open("⋯ 59")
    assert view.labels()[2:4] == ["Middleware1#call", "Middleware2#call"]
    view.back()
    assert view.labels() == folded
    view.press("f")
    view.reload()
    assert not view.labels("fold") and "Order#total" not in view.labels()


def test_what_a_search_matches(view_of):
    view = view_of(shop())
    expected = {
        "order#total": "Matched 60.0%",  # recursion counts once
        "each|generate": "Matched 58.0%",
        "json/common.rb": "Matched 25.0%",
        "[c function": "Matched 33.0%",
        "app/models/order.rb:10": "Matched 60.0%",  # as Methods has it
        "app/models/order.rb:14": "Matched 20.0%",  # as Hot lines has it
        " /srv/shop/app/models/order.rb:14 ": "Matched 20.0%",
        "Order#total - app/models/order.rb:14": "Matched 20.0%",
        "\tfrom /srv/shop/app/models/order.rb:14:in 'Order#total'": "Matched 20.0%",
        "# ./app/models/order.rb:14:in `total'": "Matched 20.0%",
        "rack (3.1.8) lib/rack/runtime.rb:24:in `call'": "Matched 98.0%",
        "/usr/local/lib/ruby/3.4.0/json/common.rb": "Matched 25.0%",
        "app/models/order.rb:1": "No match",
        "ORDER": "No match",
        "order(": "Not a valid pattern, and no name has this text",
    }
    assert {text: view.search(text) for text in expected} == expected
    view.search("each")
    assert view.labels("match") == ["Array#each [c function]"] * 2
    view.open("Order#total")
    assert view.text("#matched") == "Matched 33.0% of all, 33.3% of the zoomed box"
    view.press("Escape")
    assert (view.labels("match"), view.share("Order#total")) == ([], 1)


def test_a_search_brings_a_match_into_view(view_of):
    view = view_of(staircase())
    view.search("level_140")
    assert view.labels("match") == ["level_140"]
    view.search("elsewhere")
    view.open("elsewhere")
    assert view.search("level_120").endswith(", 0.0% of the zoomed box")
    view.press("Enter")
    assert (view.labels("match"), view.tooltip()[0]) == (["level_120"], "level_120")


def test_matches_are_reached_in_folds_and_among_narrow_boxes(view_of):
    profile = add(behind_middleware(), [MAIN], 3000)
    view = view_of(add(profile, [*MIDDLEWARE, INDEX, TOTAL, Frame("needle")]), min_width=0)
    view.page.keyboard.type("/needle|<main>\n")
    assert view.tooltip()[0] == "<main>"
    view.press("n")
    assert view.tooltip()[0] == "needle" and view.cell("needle")
    view.press("n")
    assert view.share("<main>") == 3000 / 3101
    view.search("Middleware30")
    assert len([cell for cell in view.cells() if {"box", "match"} <= set(cell["classes"])]) == 1


def test_narrow_callees_are_not_left_looking_like_self_time(view_of):
    profile = add(add(new_profile(), [GENERATE], 3000), [MAIN, TOTAL], 100)
    for n in range(100):
        add(profile, [MAIN, Frame(f"rare{n}")])
    view = view_of(profile)
    (narrow,) = (cell for cell in view.cells() if "narrow" in cell["classes"])
    assert view.tooltip((narrow["x"], narrow["y"]))[0] == "100 narrow boxes"
    view.open("<main>")
    *_, last_row = (list(row) for _, row in groupby(view.cells(), lambda cell: cell["y"]))
    assert sum(cell["share"] for cell in last_row) > 0.99


def test_names_stay_text(view_of):
    view = view_of(hostile(), Selection(by_process=True), filters=HOSTILE_NAMES[3])
    assert {view.tooltip((cell["x"], cell["y"]))[0] for cell in view.cells()[3:]} == set(HOSTILE_NAMES)
    assert view.text(".filters") == f"Filtered: {HOSTILE_NAMES[3]}"
    assert view.page.locator("img").count() == 0


def test_allocations_are_called_an_estimate_and_given_no_times(view_of):
    selection = Selection(allocations=True)
    sweeping = GC._replace(name="(garbage collection: sweeping)")
    profile = add(add(shop(), [MAIN, TOTAL, sweeping], 30), [MAIN, GENERATE, sweeping], 10)
    view = view_of(profile, selection, filters=selection.description)
    figures = view.tooltip("Order#total")[2]
    assert re.fullmatch(r"\D*75\.0%\W+30 samples.*", figures) and "ms" not in figures
    assert "an estimate" in view.text(".filters")
    assert not view.page.is_visible("#timeline")


def test_any_address_opens(view_of):
    view = view_of(
        shop(), address="zoom=77-999999999&open=x,9.9&threads=7-999999999&range=5-x&tab=toString&mode=valueOf"
    )
    assert view.share("Order#total") == 0.6


def test_labels_follow_the_width(view_of):
    view = view_of(
        add(new_profile(), [Frame("ActiveRecord::ConnectionAdapters::SQLite3::DatabaseStatements#query")])
    )
    assert view.labels()[1].startswith("ActiveRecord::")
    view.resize(420)
    assert (view.labels()[1], view.share("Database")) == ("DatabaseStatements#query", 1)


@pytest.mark.parametrize("window", ["chromium"], indirect=True)  # Firefox can't be told to pretend
def test_it_follows_the_systems_theme(view_of, page):
    view_of(shop())
    backgrounds = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.append(page.eval_on_selector("#page", "each => getComputedStyle(each).backgroundColor"))
    assert backgrounds == ["rgb(20, 23, 27)", "rgb(255, 255, 255)"]


def test_the_heading_of_an_svg(svg_of):
    view = svg_of(shop(), filters="--focus Order")
    assert view.page.title() == "ruby bin/server [--focus Order]"
    assert view.text(".filters") == "Filtered: --focus Order"
    assert view.text(".facts").startswith(
        "100 samples in 1 s at 100 Hz · active mode · 2 threads · 2 processes"
    )
    assert view.text(".warning") == "2.0% unreadable"
    assert view.text(".legend").startswith("Self time:app 50.0%")


def test_an_svg_searches_the_boxes_that_its_still_picture_leaves_out(svg_of, monkeypatch):
    view = svg_of(shop(), min_width=15)
    assert (view.search("each"), view.search("memcpy")) == ("Matched 33.0%", "Matched 13.0%")
    assert view.share("memcpy") == 0.13
    monkeypatch.setattr(svg, "MAX_UNDRAWN", 2)
    view = svg_of(shop(), min_width=15)
    assert view.search("each") == "Matched at least 20.0%"
    assert view.search("memcpy").startswith("No match, unless")
    assert "--flame-min-width" in view.tooltip("1 narrow box")[-1]


def diff_of(page, path, before, after):
    with open(path, "wb") as out:
        diff_flamegraph.write(Comparison(before, after, Measure.SECONDS), ("a", "b"), out, 0.1)
    return View(page, path)


def test_a_line_in_a_diff_has_its_own_time_on_each_side(page, tmp_path):
    before = add(add(new_profile(), [TOTAL], 300), [TOTAL._replace(line=14)], 100)
    moved = TOTAL._replace(line=22, first_line=20)
    after = add(add(new_profile(), [moved], 50), [moved._replace(line=24)], 400)
    view = diff_of(page, tmp_path / "diff.svg", before, after)
    assert view.search("order.rb:22") == "Matched 3.00 s → 500 ms"
    assert view.search("order.rb:24") == "Matched 1.00 s → 4.00 s"


def test_a_fold_in_a_diff_has_its_colour_and_both_amounts(page, tmp_path):
    before, after = (add(new_profile(), [*MIDDLEWARE, INDEX], samples) for samples in (100, 400))
    view = diff_of(page, tmp_path / "diff.svg", before, after)
    assert view.cell("⋯ 59")["colour"] == view.cell("OrdersC")["colour"] != "rgb(228, 230, 233)"
    assert view.tooltip("⋯ 59")[1] == "total 1 s → 4 s (+3 s)"


def test_text_that_is_a_name_matches_that_name(view_of):
    profile = new_profile()
    for name, samples in (("Array#|", 1), ("String#+", 2), ("String#+@", 3), ("String#split", 94)):
        add(profile, [MAIN, EACH._replace(name=name)], samples)
    view = view_of(add(profile, [Frame("a_long_name_of_a_method_" * 4)], 100))
    expected = {
        "Array#|": "Matched 0.5%",
        "String#+": "Matched 1.0%",
        "String#*": "No match",
        "split|": "Matched 47.0%",
        r"^(?:arr|str)\w{2,3}#(?!s)": "Matched 3.0%",
        r"(?<=#)[a-z]+ \[": "Matched 47.0%",
        r"(\w+_?)+#x": "No match",
        "((.*){9999}){9999}#x": "Too complex a pattern, and no name has this text",
        r"(a)\1": "Not a valid pattern, and no name has this text",
    }
    assert {text: view.search(text) for text in expected} == expected


def test_narrow_boxes_open_as_a_list(view_of):
    profile = add(new_profile(), [MAIN, TOTAL], 3000)
    for n in range(547):
        add(profile, [MAIN, Frame(f"rare{n:03}")])
    view = view_of(profile)
    view.open("547 narrow boxes")
    assert view.page.locator(".listing button").count() == 547
    view.press("ArrowDown", "Escape")
    assert view.page.is_hidden(".listing >> nth=0")
    view.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter", "End", "Enter")
    assert (view.share("rare546"), view.tooltip()[0]) == (1, "rare546")


def test_backspace_after_back_goes_on_outwards(view_of):
    view = view_of(shop())
    for label in ("OrdersC", "Order#total", "(garbage"):
        view.open(label)
    view.back()
    view.back()
    view.press("Backspace")
    assert view.share("Order#total") == 0.6


def test_the_zoomed_box_or_the_match_stays_in_view_when_folds_open(view_of):
    view = view_of(behind_middleware())
    view.open("Order#total")
    for _ in range(2):
        view.press("f")
        assert view.share("Order#total") == 1
    view.press("Escape")
    view.search("JSON.generate")
    view.click(".folding")
    assert view.labels("match") == ["JSON.generate"]


def test_a_search_in_a_diff_gives_both_shares_and_keeps_the_colours(page, tmp_path):
    before = add(add(new_profile(), [MAIN, TOTAL], 300), [MAIN, GENERATE], 700)
    after = add(add(new_profile(), [MAIN, INDEX], 500), [MAIN, GENERATE], 500)
    with open(tmp_path / "diff.svg", "wb") as out:
        diff_flamegraph.write(Comparison(before, after), ("a", "b"), out, 0.1, "--app-only")
    view = View(page, tmp_path / "diff.svg")
    colours = {cell["label"]: cell["colour"] for cell in view.cells()}
    assert view.search("Order#total") == "Matched 30.0% → 0.0%"
    assert view.search("Order") == "Matched 30.0% → 50.0%"
    kept = [cell["label"] for cell in view.cells() if cell["colour"] == colours[cell["label"]]]
    assert kept == ["OrdersController#index", "Order#total"]
    assert view.text(".filters") == "Filtered: --app-only"


def test_a_diff_in_seconds_leaves_an_unchanged_sleep_grey(page, tmp_path):
    before = add(add(new_profile(), [MAIN, TOTAL], 1190), [MAIN, SLEEP], 100)
    after = add(add(new_profile(), [MAIN, TOTAL], 400), [MAIN, SLEEP], 100)
    with open(tmp_path / "diff.svg", "wb") as out:
        diff_flamegraph.write(Comparison(before, after, Measure.SECONDS), ("a", "b"), out, 0.1)
    view = View(page, tmp_path / "diff.svg")
    assert view.text(".facts").startswith("1,290 samples in 12.9 s before · 500 samples in 5 s after")
    assert (view.share("Kernel#sleep"), view.cell("Kernel#sleep")["colour"]) == (
        2 / 17.9,
        "rgb(228, 230, 233)",
    )
    assert view.tooltip("Order#total")[2] == "total 11.9 s → 4 s (-7.9 s)"
    assert view.search("Order#total") == "Matched 11.90 s → 4.00 s"


def test_a_flamegraph_of_sizes(page, tmp_path):
    steps = ["Cache::STORE", "Hash value", "Array[]", "@user", "@sessions", "Session"]
    with open(tmp_path / "heap.svg", "wb") as out:
        paths = [PathSize(steps, 3_000_000, 31_204), PathSize(["(no path found)"], 1_000_000, 9)]
        size_flamegraph.write(paths, out, "What holds Session")
    view = View(page, tmp_path / "heap.svg")
    assert view.tooltip("Session")[1] == "total 75.0% · 2.86 MiB · 31,204 objects"
    assert set(view.labels()) == {"all", "(no path found)", *steps}
