import pytest

from rbsample.formats.registry import FORMATS
from rbsample.profile.analysis.selection import Selection, select
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU, Frame, Kind
from tests.support.profiles import (
    EACH,
    FIND,
    GC,
    GENERATE,
    HTTP,
    INDEX,
    MAIN,
    POP,
    RACK,
    SLEEP,
    TOTAL,
    add,
    counts,
    new_profile,
    render,
    shop,
)

BLAME = Selection(blame=True)
LOAD = Frame("Kernel#load", kind=Kind.C_METHOD)
LINE = "Order#total;app/models/order.rb:12"


@pytest.mark.parametrize(
    ("frames", "blamed"),
    [
        ([RACK, INDEX, RACK, TOTAL], f"OrdersController#index;{LINE}"),
        ([TOTAL, FIND, RACK, EACH], f"{LINE}, in ActiveRecord"),
        ([TOTAL, EACH, GENERATE, RACK], f"{LINE}, in rack"),
        ([TOTAL, HTTP, SLEEP], f"{LINE}, in net/http"),
        ([TOTAL, SLEEP], f"{LINE}, in Kernel#sleep"),
        ([TOTAL, FIND, GC], f"{LINE}, in GC"),
        ([TOTAL, FIND, WAITING_FOR_CPU], f"{LINE}, in ActiveRecord;(waiting for a CPU)"),
        ([RACK, FIND, GENERATE, EACH], "(gem activerecord)"),
        ([RACK, GC], f"(gem rack);{GC.name}"),
        ([POP], POP.name),
        ([UNREADABLE], UNREADABLE.name),
        ([MAIN, LOAD, RACK], "(gem rack)"),
        ([MAIN._replace(path="/usr/bin/puma"), RACK], "(gem rack)"),
        ([MAIN, RACK], "<main>;bin/server:9, in rack"),
    ],
)
def test_time_goes_to_the_innermost_line_of_the_app(frames, blamed):
    once = select(add(new_profile(), frames), BLAME)
    assert counts(once) == {blamed: 1}
    assert counts(select(once, BLAME)) == {blamed: 1}


def test_a_hidden_line_passes_the_blame_to_its_caller():
    profile = select(add(new_profile(), [INDEX, TOTAL, FIND]), Selection(blame=True, hide=("order.rb",)))
    assert counts(profile) == {
        "OrdersController#index;app/controllers/orders_controller.rb:5, in ActiveRecord": 1
    }


def test_the_summary_names_each_line_once():
    rows = render(shop(), "summary", BLAME).decode().splitlines()
    assert rows[1:3] == [
        " 30.00    30.00  app/models/order.rb:12",
        " 25.00    25.00  app/controllers/orders_controller.rb:5, in json",
    ]


@pytest.mark.parametrize("name", ["flamegraph", "speedscope", "firefox", "callgrind"])
def test_titles_tell_the_filters(name):
    selection = Selection(blame=True, where=(("endpoint", "export"),), to_seconds=0.9)
    text = render(shop(), name, selection, filters=selection.description).decode()
    assert "--where endpoint=export --to 0.9 --blame" in text
    assert "orders_controller.rb:5, in json" in text
    assert not FORMATS[name].needs_whole_stacks
