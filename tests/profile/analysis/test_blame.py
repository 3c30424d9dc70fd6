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


def gem(name, library):
    return Frame(name, f"/gems/{library}-1.0/lib/{library}.rb", 3, first_line=1)


def app(name, line=6):
    return Frame(name, "/srv/shop/lib/own.rb", line, first_line=1)


PUMA, ENGINE = gem("Puma::Request#handle_request", "puma"), gem("Rails::Engine#call", "railties")
TENANT, LOCALE = app("Tenant#call"), gem("I18n.with_locale", "i18n")
CALLBACKS = gem("Callbacks#run_callbacks", "activesupport")
ACTION = CALLBACKS._replace(name="block in Callbacks#run_callbacks")
CHAIN = gem("Sidekiq::Middleware::Chain#traverse", "sidekiq")
CONTRACT = gem("Contract#call", "dry-validation")


@pytest.mark.parametrize(
    ("frames", "charged"),
    [
        ([PUMA, TENANT, ENGINE, FIND], "(gem activerecord)"),
        ([RACK, TENANT, app("Audit#call"), gem("Warden::Manager#call", "warden")], "(gem warden)"),
        ([RACK, TENANT, LOCALE, app("block in Tenant#call"), app("Tenant#pass"), ENGINE], "(gem railties)"),
        ([CALLBACKS, app("Base#switch_locale"), LOCALE, ACTION], "(gem activesupport)"),
        ([CHAIN, app("Audit#call"), CHAIN._replace(name=f"block in {CHAIN.name}")], "(gem sidekiq)"),
        (
            [INDEX, CALLBACKS, app("Order#around_save"), ACTION, FIND],
            "app/controllers/orders_controller.rb:5, in ActiveSupport",
        ),
        # What middleware does itself is its own, and not every `call` or block passes anything on.
        ([PUMA, TENANT], "lib/own.rb:6"),
        ([PUMA, TENANT, FIND, CONTRACT], "lib/own.rb:6, in ActiveRecord"),
        ([PUMA, TENANT, ENGINE, INDEX, app("Checkout#call", 9), CONTRACT], "lib/own.rb:9, in dry-validation"),
        ([app("test_index"), gem("Rack::Test#get", "rack-test"), ENGINE], "lib/own.rb:6, in rack-test"),
        ([TOTAL, gem("block in Named#scope", "activerecord")], "app/models/order.rb:12, in ActiveRecord"),
    ],
)
def test_a_line_that_only_passes_control_on_is_not_charged(frames, charged):
    (blamed,) = counts(select(add(new_profile(), frames), BLAME))
    assert blamed.split(";")[-1] == charged
