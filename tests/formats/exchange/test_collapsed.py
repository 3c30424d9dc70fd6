from rbsample.profile.frames import Frame
from tests.support.profiles import (
    EACH,
    INLINED,
    MAIN,
    MEMCPY,
    OUTER,
    add,
    new_profile,
    render,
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
