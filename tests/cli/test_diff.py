import re
from xml.etree import ElementTree

import pytest

from rbsample.formats.viewer.diff_flamegraph import GREY
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TEST
from tests.support.profiles import EACH, MAIN, RACK, SLEEP, add, new_profile, operation, render, save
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
        "before: before.raw, 1,000 samples in 10 s",
        "after:  after.raw, 2,000 samples in 20 s",
        "The second is 10 s longer, so a share can change though its time did not. --seconds compares time.",
        "",
        "------- % ------------",
        "before   after  change  verdict  the app's line",
        " 80.00   51.00  -29.00  less     app/models/user.rb:20",
        " 20.00   49.00  +29.00  more     app/models/user.rb:20, in Kernel#sleep",
        "",
        "------- % self -------  ------- % total ------",
        "before   after  change  before   after  change  verdict  name",
        " 30.00    0.00  -30.00   30.00    0.00  -30.00  less     gone - app/models/user.rb:10",
        " 20.00   49.00  +29.00   20.00   49.00  +29.00  more     Kernel#sleep [c function]",
        "  0.00    0.00   +0.00   20.00   49.00  +29.00  more     wait - app/models/user.rb:20",
        "",
        "Changes within sampling noise are left out, or marked ~.",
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
    assert "No method's share changed beyond" in rbsample("diff", "after.raw", "-", input=collapsed).stdout


def test_filters_apply_to_both_and_rows_are_limited():
    table = rbsample("diff", "before.raw", "after.raw", "--ignore", "gone", "--rows", "1").stdout
    assert "700 samples" in table and "gone - " not in table and "filter: --ignore gone" in table
    assert "2 more methods changed" in table


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("- -", "only one"),
        ("before.raw after.raw --per-operation", "before.raw has no requests"),
        ("before.raw nothing", "can't read nothing"),
        ("before.raw after.raw -o d.html", "SVG"),
    ],
)
def test_refusals(flags, message):
    done = rbsample("diff", *flags.split())
    assert done.returncode != 0
    assert message in done.stderr


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_seconds():
    save("after.raw", deployed(2, 20, {"wait": 200, "steady": 100}))
    lines = rows(rbsample("diff", "before.raw", "after.raw", "--seconds").stdout)
    assert lines[2] == "time: 10 s → 3 s (-70.0%)"
    assert "5.00 1.00 -4.00 5.00 1.00 -4.00 less steady - app/models/user.rb:20" in lines
    assert not any("more" in line for line in lines)


@pytest.mark.parametrize(
    ("after", "status"),
    [
        ({"wait": 200, "steady": 100}, 0),  # faster, though a share grew
        ({"wait": 205, "steady": 540, "gone": 300}, 0),
        ({"wait": 200, "steady": 500, "renamed": 300}, 0),
        ({"wait": 200, "steady": 500, "gone": 300, "new": 150}, 3),
        ({"wait": 500, "steady": 500}, 3),
    ],
)
def test_fail_over(after, status):
    save("after.raw", deployed(2, 20, after))
    done = rbsample("diff", "before.raw", "after.raw", "--fail-over", "10")
    assert done.returncode == status
    assert ("Regression: " if status else "No regression of more than 10%.") in done.stdout


def served(requests, slow_samples):
    profile = new_profile()
    for number in range(requests):
        for name, samples in (("a#slow", slow_samples), ("a#same", 5)):
            with operation(profile, name):
                add(profile, [MAIN, Frame(name, "/app/lib/a.rb", 1)], samples + number % 3 - 1)
    return profile


def test_a_server_is_compared_by_operation(folder):
    save("before.raw", served(30, 5))
    save("same.raw", served(60, 5))
    save("after.raw", served(15, 15))
    flags = "--per-operation", "--fail-over", "20"
    assert rbsample("diff", "before.raw", "same.raw", *flags).returncode == 0
    done = rbsample("diff", "before.raw", "after.raw", *flags, "-o", "diff.md")
    assert done.returncode == 3
    for row in (
        "per op: 50 ms → 100 ms (+100.0%) at the same mix of operations",
        "30 15 50 ms 150 ms +100 ms more a#slow",
        "25.00 75.00 +50.00 25.00 75.00 +50.00 more a#slow - app/lib/a.rb",
    ):
        assert row in rows(done.stdout)
    markdown = (folder / "diff.md").read_text()
    assert "| `a#slow` | 30 → 15 | 50 ms | 150 ms | +100 ms | more |" in markdown
    assert rbsample("diff", "before.raw", "after.raw", *flags, "-f", "markdown").stdout == markdown
    assert "--per-operation compares" in rbsample("diff", "before.raw", "after.raw", "--shares").stdout


def traffic(**endpoints):
    """Each endpoint is its number of requests, and the samples of one."""
    profile, middleware = new_profile(), Frame("Tenant#call", "/app/lib/tenant.rb", 3, first_line=2)
    for name, (requests, samples) in endpoints.items():
        action = Frame(name, f"/srv/lib/{name}.rb", 5, first_line=4)
        for number in range(requests):
            with operation(profile, name):
                add(profile, [RACK, middleware, RACK, action], samples + number % 3 - 1)
    return profile


def test_a_change_of_traffic_is_not_taken_for_one_of_speed(folder):
    save("before.raw", traffic(slower=(90, 10), steady=(12, 10), dropped=(3, 10)))
    save("after.raw", traffic(slower=(12, 30), steady=(150, 10)))
    lines = rows(rbsample("diff", "before.raw", "after.raw", "-o", "diff.svg").stdout)
    assert [line for line in lines if re.search(r"\d.* (more|less|noise|gone) ", line)] == [
        "90 12 100 ms 300 ms +200 ms more slower",
        "3 0 100 ms - - gone dropped",
        "50.00 150.00 +100.00 more lib/slower.rb:5",
        "50.00 150.00 +100.00 50.00 150.00 +100.00 more slower - lib/slower.rb:4",
    ]
    boxes = {box[0].text.split("\n")[0]: box for box in ElementTree.parse("diff.svg").find(f"{SVG}svg")}
    red, _, blue = bytes.fromhex(boxes["slower"][1].get("fill")[1:])
    assert red > blue + 50 and boxes["steady"][1].get("fill") == GREY
    assert "mean duration 100 ms → 300 ms" in boxes["operation=slower"][0].text
    save("after.raw", traffic(slower=(12, 10), steady=(150, 10)))
    assert rbsample("diff", "before.raw", "after.raw", "--fail-over", "5").returncode == 0


def test_a_suite_leads_with_the_test_that_became_too_short_to_see():
    def suite(**tests):
        profile = new_profile()
        for name, samples in tests.items():
            with operation(profile, name, kind=TEST):
                add(
                    profile,
                    [MAIN, EACH, Frame(name, f"/app/test/{name}.rb", 3, first_line=2), SLEEP],
                    samples,
                )
        return profile

    save("before.raw", suite(fixed=94, steady=30, brief=1))
    save("after.raw", suite(steady=31))
    text = rbsample("diff", "before.raw", "after.raw").stdout
    assert rows(text)[6] == "1 0 940 ms - -940 ms less fixed"
    assert rows(text)[10] == "0.94 0.00 -0.94 less test/fixed.rb:3, in Kernel#sleep"
    assert not re.search("<main>|Array#each|steady|brief", text)
