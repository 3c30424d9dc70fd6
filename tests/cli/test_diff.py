from xml.etree import ElementTree

import pytest

from rbsample.profile.frames import Frame
from tests.support.profiles import MAIN, SLEEP, add, new_profile, render, save
from tests.support.readers import SVG
from tests.support.tools import rbsample


def deployed(release, line, samples):
    layers = [Frame(f"Layer{n}#call", f"/gems/rack-3.{release}/lib/layer{n}.rb", line) for n in range(30)]
    profile = new_profile()
    for name, count in samples.items():
        method = Frame(name, f"/srv/releases/{release}/app/models/user.rb", line, first_line=line)
        add(profile, [MAIN, *layers, method, SLEEP] if name == "wait" else [MAIN, method], count)
    return profile


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("before.raw", deployed(1, 10, {"wait": 200, "steady": 500, "gone": 300}))
    save("after.raw", deployed(2, 20, {"wait": 980, "steady": 1020}))
    return tmp_path


def test_the_table():
    assert rbsample("diff", "before.raw", "after.raw").stdout.splitlines() == [
        "before: before.raw, 1,000 samples",
        "after:  after.raw, 2,000 samples",
        "",
        "------- % self -------  ------- % total ------",
        "before   after  change  before   after  change  verdict  name",
        " 30.00    0.00  -30.00   30.00    0.00  -30.00  less     gone - app/models/user.rb:10",
        " 20.00   49.00  +29.00   20.00   49.00  +29.00  more     Kernel#sleep [c function]",
        "  0.00    0.00   +0.00   20.00   49.00  +29.00  more     wait - app/models/user.rb:20",
        " 50.00   51.00   +1.00~  50.00   51.00   +1.00~ noise    steady - app/models/user.rb:20",
        "",
        "~ is within sampling noise.",
    ]


def test_the_flamegraph_is_red_blue_and_grey(folder):
    assert rbsample("diff", "before.raw", "after.raw", "-o", "diff.svg").returncode == 0
    boxes = ElementTree.parse(folder / "diff.svg").find(f"{SVG}svg")
    rects = {box[0].text.split("\n")[0]: box[1] for box in boxes}
    redness = {name: int(r.get("fill")[1:3], 16) - int(r.get("fill")[5:], 16) for name, r in rects.items()}
    assert redness["wait"] > 50 and redness["gone"] < -50 and abs(redness["steady"]) < 10
    assert rects["gone"].get("width") == "15%"


def test_a_recording_equals_its_own_collapsed_text_on_standard_input():
    collapsed = render(deployed(2, 20, {"wait": 980, "steady": 1020}), "collapsed").decode()
    assert "No method's share changed." in rbsample("diff", "after.raw", "-", input=collapsed).stdout


def test_filters_apply_to_both_and_rows_are_limited():
    table = rbsample("diff", "before.raw", "after.raw", "--ignore", "gone", "--rows", "1").stdout
    assert "700 samples" in table and "gone" not in table
    assert "2 more methods changed" in table


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("- -", "only one"),
        ("before.raw nothing", "can't read nothing"),
        ("before.raw after.raw -o d.html", "SVG"),
    ],
)
def test_refusals(flags, message):
    done = rbsample("diff", *flags.split())
    assert done.returncode != 0
    assert message in done.stderr
