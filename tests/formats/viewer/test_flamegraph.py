"""The SVG flamegraph as a still picture, which is what shows where scripts don't run."""

from xml.etree import ElementTree

from rbsample.formats.viewer.palette import COLOURS, CPU_WAIT
from rbsample.formats.viewer.svg import MAX_BOXES
from rbsample.profile.analysis.origins import Origin
from rbsample.profile.frames import WAITING_FOR_CPU, Frame
from tests.support.profiles import MAIN, TOTAL, add, new_profile, render, shop
from tests.support.readers import SVG, svg_tooltips


def names(profile, **options):
    return [lines[0] for lines in svg_tooltips(render(profile, "flamegraph", **options))]


def picture(profile, **options):
    """The lines of the heading by id, and the boxes by name."""
    root = ElementTree.fromstring(render(profile, "flamegraph", **options))
    heading = {text.get("id"): "".join(text.itertext()) for text in root.findall(f"{SVG}text")}
    return heading, {box[0].text.split("\n")[0]: box for box in root.find(f"{SVG}svg")}


def test_a_box_for_each_method_or_each_line():
    profile = add(add(new_profile(), [MAIN]), [MAIN._replace(line=2)])
    assert names(profile) == ["all", "<main>"]
    assert names(profile, lines=True) == ["all", "<main>", "<main>"]


def test_one_box_stands_for_those_that_are_too_narrow():
    assert "(unreadable)" in names(shop(), min_width=2)
    _, boxes = picture(shop(), min_width=2.1)
    assert "(unreadable)" not in boxes
    assert (boxes["1 narrow box"][1].get("x"), boxes["1 narrow box"][1].get("width")) == ("98%", "2%")


def test_the_number_of_boxes_is_bounded():
    written = render(add(new_profile(), [Frame("f")] * (MAX_BOXES + 100)), "flamegraph")
    assert written.count(b"</g>") == MAX_BOXES + 1


def test_the_heading_gives_counts_filters_and_what_was_unreadable():
    heading, _ = picture(shop(), title="x" * 200, filters="--where a=b")
    assert heading["facts"].startswith("100 samples in 1 s at 100 Hz · active mode · 2 threads · 2 processes")
    assert (heading["filters"], heading["warning"]) == ("Filtered: --where a=b", "2.0% unreadable")
    assert "app 50.0%" in heading["legend"]


def test_a_rate_that_was_not_held_is_told():
    profile = shop()
    profile.counters.update(ticks=60, late=40)
    assert b"at 60 Hz of 100 " in render(profile, "flamegraph")


def test_waiting_for_a_cpu_shows_as_what_it_is():
    heading, boxes = picture(add(add(new_profile(), [TOTAL], 7), [TOTAL, WAITING_FOR_CPU], 3))
    assert heading["warning"] == "30.0% waiting for a CPU"
    assert "waiting for a CPU 30.0%" in heading["legend"] and "unknown" not in heading["legend"]
    assert boxes[WAITING_FOR_CPU.name][1].get("fill") == CPU_WAIT.colour


def test_each_origin_has_its_own_colour():
    _, boxes = picture(shop())
    labels = "Order#total", "Rack::Runtime", "JSON.generate", "Array#each", "memcpy", "(garbage"
    origins = Origin.APP, Origin.GEM, Origin.STDLIB, Origin.C, Origin.NATIVE, Origin.GC
    for label, origin in zip(labels, origins, strict=True):
        box = next(box for name, box in boxes.items() if name.startswith(label))
        pairs = zip(bytes.fromhex(box[1].get("fill")[1:]), bytes.fromhex(COLOURS[origin][1:]), strict=True)
        whitening = [(ours - theirs) / (255 - theirs) for ours, theirs in pairs if theirs < 230]
        assert max(whitening) - min(whitening) < 0.05


def test_labels_are_cut_to_their_boxes():
    profile = add(add(new_profile(), [Frame("計算" * 20)]), [Frame("Very::Long::Module::Name#call")])
    _, boxes = picture(add(profile, [MAIN], 8))
    assert boxes["計算" * 20][2].text == "計算計算計算計…"
    assert boxes["Very::Long::Module::Name#call"][2].text == "Name#call"
