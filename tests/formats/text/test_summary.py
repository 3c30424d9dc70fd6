from rbsample.profile.samples import Run
from tests.support.profiles import (
    BUSY,
    MAIN,
    SLEEP,
    add,
    new_profile,
    render,
    shop,
)


def lines(profile, format_name):
    return render(profile, format_name).decode().splitlines()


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


def test_rows_and_sort():
    rows = render(shop(), "summary", rows=2, by_total=True).decode().splitlines()
    assert [row.split()[1:3] for row in rows[1:]] == [
        ["98.00", "<main>"],
        ["98.00", "OrdersController#index"],
    ]
