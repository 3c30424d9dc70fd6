import pytest

from rbsample.formats.registry import FORMATS, find_format, format_of_path
from rbsample.formats.wording import duration
from rbsample.profile.frames import Frame
from rbsample.profile.samples import Run
from tests.support.profiles import (
    BUSY,
    EACH,
    INLINED,
    MAIN,
    MEMCPY,
    OUTER,
    SLEEP,
    add,
    new_profile,
    render,
    shop,
)


def lines(profile, format_name):
    return render(profile, format_name).decode().splitlines()


def test_collapsed_spells_frames_as_rbspy_does():
    profile = add(new_profile(), [MAIN, Frame("a;b", "x.erb", 0), EACH, OUTER, INLINED, MEMCPY], 3)
    frames = [
        "<main> - /srv/shop/bin/server:9",
        r"a\x3bb - x.erb:0",
        "Array#each [c function] - (unknown)",
        "hot_outer [native] - ext.c:30",
        "hot_leaf [native] - ext.c:12",
        "memcpy [native] - libc.so.6",
    ]
    assert lines(profile, "collapsed") == [";".join(frames) + " 3"]


def test_collapsed_joins_addresses_that_read_the_same():
    elsewhere = MEMCPY._replace(code=MEMCPY.code._replace(offset=0xA0))
    profile = add(add(new_profile(), [MEMCPY], 2), [elsewhere], 5)
    assert lines(profile, "collapsed") == ["memcpy [native] - libc.so.6 7"]


def test_summary_counts_recursion_once():
    assert lines(shop(), "summary")[:4] == [
        "% self  % total  name",
        " 50.00    60.00  Order#total - app/models/order.rb:10",
        " 25.00    25.00  JSON.generate - json/common.rb:300",
        " 13.00    13.00  memcpy [native] - libc.so.6",
    ]


def test_summary_by_line_splits_a_method():
    assert [line for line in lines(shop(), "summary-by-line") if "Order#total" in line] == [
        " 30.00    60.00  Order#total - app/models/order.rb:12",
        " 20.00    20.00  Order#total - app/models/order.rb:14",
    ]


def test_shares_come_from_time_when_ticks_were_missed():
    profile = add(new_profile(), [MAIN], 1)
    profile.runs.append(Run(10_000_000, 30_000_000, 1, 0, profile.stacks.intern([SLEEP]), BUSY, 0))
    assert lines(profile, "summary")[1] == " 75.00    75.00  Kernel#sleep [c function]"


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_a_format_is_found_by_name_and_by_each_extension(format):
    assert find_format(format.name.replace("-", "_").upper()) is format
    assert {format_of_path(f"out.d/Profile{extension.upper()}") for extension in format.extensions} == {
        format
    }


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.0101, "10.1 ms"), (0.9999, "1 s"), (59.96, "60 s"), (900, "15 min"), (9000, "2.5 h")],
)
def test_durations(seconds, words):
    assert duration(round(seconds * 1e9)) == words
