import pytest

from rbsample.errors import UsageError
from rbsample.profile.analysis.selection import Selection, Selector, select
from rbsample.profile.frames import Frame
from rbsample.profile.model import Thread
from rbsample.profile.modes import Mode
from rbsample.profile.samples import ACTIVE, BLOCKED, NATIVE, ON_CPU, RUNNING, Runs
from tests.support.profiles import (
    EACH,
    GC,
    GENERATE,
    INDEX,
    MAIN,
    MEMCPY,
    RACK,
    SLEEP,
    TOTAL,
    add,
    counts,
    new_profile,
    shop,
)

FIND = Frame("find", "/gems/activerecord-8.0.1/lib/active_record/core.rb", 3)
TIMES = Frame("Integer#times", "<internal:numeric>", 238)


def selected(profile, **fields):
    return counts(select(profile, Selection(**fields)))


@pytest.mark.parametrize(
    ("mode", "samples"), [(Mode.ACTIVE, 1 + 2 + 4), (Mode.WALL, 31), (Mode.CPU, 1 + 8), (Mode.GVL, 1 + 2)]
)
def test_modes(mode, samples):
    profile = new_profile()
    statuses = RUNNING | ACTIVE | ON_CPU, RUNNING | ACTIVE, BLOCKED | ACTIVE, NATIVE | ON_CPU, BLOCKED
    for power, status in enumerate(statuses):
        add(profile, [MAIN], 2**power, status=status)
    assert selected(profile, mode=mode) == {"<main>": samples}


@pytest.mark.parametrize(
    ("fields", "samples"),
    [
        ({"thread": ("worker 1",)}, 60),
        ({"thread": ("worker",)}, 0),
        ({"thread": ("worker*",)}, 100),
        ({"thread": ("200",)}, 40),
        ({"process": (200,)}, 40),
        ({"process": (200,), "thread": ("worker 1",)}, 0),
        ({"where": (("endpoint", "export"),)}, 38),
        ({"where": (("endpoint", "export"), ("endpoint", "orders"))}, 98),
        ({"where": (("endpoint", "export"), ("user", "1"))}, 0),
        ({"focus": ("Order#",)}, 60),
        ({"focus": ("^Array#each$",)}, 33),
        ({"focus": (r"json/common\.rb", "libc")}, 38),
        ({"ignore": ("garbage",)}, 90),
        ({"focus": ("Order#",), "ignore": ("each",)}, 40),
        ({"focus": ("each",), "hide": ("each",)}, 33),
        ({"from_seconds": 0.25, "to_seconds": 0.65}, 35 + 5),
        ({"from_seconds": 0.255, "to_seconds": 0.259}, 0),
        ({"from_seconds": 9}, 0),
    ],
)
def test_filters(fields, samples):
    assert sum(selected(shop(), **fields).values()) == samples


@pytest.mark.parametrize("cut", [0.005, 0.1, 0.333, 0.6])
def test_two_sides_of_a_time_make_the_whole(cut):
    parts = [select(shop(), Selection(to_seconds=cut)), select(shop(), Selection(from_seconds=cut))]
    assert sum(sum(part.runs.samples) for part in parts) == 100
    assert sum(sum(part.runs.durations) for part in parts) == sum(part.duration_ns for part in parts) == 10**9
    assert min(parts[1].runs.starts) < 10_000_000


def test_focus_tells_of_the_unreadable_samples_that_it_drops():
    assert "unreadable samples (2)" in select(shop(), Selection(focus=("Order",))).notes[0]


def test_hiding_keeps_every_sample():
    assert selected(shop(), hide=("Rack|each|native|Controller|garbage",)) == {
        "<main>;Order#total": 40,
        "<main>;Order#total;Order#total": 20,
        "<main>;JSON.generate": 25,
        "<main>": 13,
        "(unreadable)": 2,
    }
    assert selected(shop(), hide=(".",)) == {"(hidden)": 98, "(unreadable)": 2}


@pytest.mark.parametrize(
    ("frames", "folded"),
    [
        ([MAIN, RACK, EACH, FIND, RACK, INDEX], "<main>;(gem rack);OrdersController#index"),
        ([INDEX, FIND, GENERATE, SLEEP, MEMCPY], "OrdersController#index;(gem activerecord)"),
        ([INDEX, GENERATE, EACH], "OrdersController#index;(stdlib json)"),
        ([INDEX, GENERATE, FIND, RACK], "OrdersController#index;(gem activerecord)"),
        ([RACK, TOTAL, RACK, GC], f"(gem rack);Order#total;(gem rack);{GC.name}"),
        ([TOTAL, TIMES, TOTAL, SLEEP], "Order#total;Integer#times;Order#total;Kernel#sleep"),
        ([RACK, TIMES, RACK], "(gem rack)"),
    ],
)
def test_app_only(frames, folded):
    assert selected(add(new_profile(), frames), app_only=True) == {folded: 1}


def test_roots():
    found = selected(shop(), by_process=True, by_thread=True, by_tag=("endpoint",), hide=("[a-z]",))
    assert found == {
        "process 100 (ruby bin/server);thread worker 1 (tid 101);endpoint=orders;(hidden)": 60,
        "process 200 (ruby bin/worker);thread worker 2 (tid 200);endpoint=export;(hidden)": 38,
        "process 200 (ruby bin/worker);thread worker 2 (tid 200);(no endpoint);(unreadable)": 2,
    }


def test_threads_that_share_an_os_thread_stay_apart():
    profile = add(add(new_profile(Thread(0, 7), Thread(0, 7)), [MAIN]), [MAIN], 2, thread=1)
    assert selected(profile, by_thread=True) == {"thread (tid 7);<main>": 1, "thread (tid 7) #2;<main>": 2}


def test_a_selector_follows_a_growing_profile():
    selection = Selection(focus=("Order",), app_only=True, by_thread=True)
    whole, growing = shop(), shop()
    growing.stacks, growing.runs = new_profile().stacks, Runs()
    selector, gathered = Selector(growing, selection), Runs()
    for run in whole.runs:
        run = run._replace(stack=growing.stacks.intern(whole.stacks.frames_of(run.stack)))
        latest = selector.select(Runs([run]))
        gathered.extend(latest.runs)
    latest.runs = gathered
    assert counts(latest) == counts(select(whole, selection))


@pytest.mark.parametrize(
    "fields",
    [
        {"hide": ("(",)},
        {"from_seconds": -1},
        {"to_seconds": float("nan")},
        {"from_seconds": 2, "to_seconds": 1},
    ],
)
def test_refusals(fields):
    with pytest.raises(UsageError):
        Selection(**fields)
