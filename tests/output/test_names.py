import os
import time
from pathlib import Path

import pytest

from rbsample.errors import UsageError
from rbsample.output.names import Series

NOON = time.mktime((2030, 1, 2, 12, 0, 5, 0, 0, -1))


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_next(series, when):
    name = series.reserve(when)
    Path(name).touch()
    series.release(name)
    return name


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("app-%H%M.svg", "app-1200.svg"),
        ("app.svg", "app-20300102-120005.svg"),
        ("app.pb.gz", "app-20300102-120005.pb.gz"),
        ("app.summary-by-line.txt", "app-20300102-120005.summary-by-line.txt"),
        ("app-1.2", "app-1.2-20300102-120005"),
        ("100%%.svg", "100%-20300102-120005.svg"),
        ("%Y/%m/%FT%T.svg", "2030/01/2030-01-02T12:00:05.svg"),
    ],
)
def test_names_carry_the_time(pattern, name):
    assert write_next(Series(pattern), NOON) == name


def test_no_period_takes_the_name_of_another():
    series = Series("app-%H.svg")
    assert write_next(series, NOON) == "app-12.svg"
    assert [series.reserve(NOON), series.reserve(NOON)] == ["app-12_2.svg", "app-12_3.svg"]


def test_keep_counts_what_an_earlier_run_left_and_spares_all_else():
    earlier = ["app[1]-1100.svg", "app[1]-0900_2.svg"]
    others = ["app[1]-best.svg", "app[1]-0900.svg.bak", "app[1]-09000.svg"]
    for age, name in enumerate(earlier + others):
        Path(name).touch()
        os.utime(name, (0, NOON - age))
    series = Series("app[1]-%H%M.svg", keep=2)
    first = write_next(series, NOON)
    assert sorted(os.listdir()) == sorted([*others, earlier[0], first])
    second = write_next(series, NOON + 60)
    assert sorted(os.listdir()) == sorted([*others, first, second])


def test_a_period_that_failed_costs_no_good_one():
    series = Series("app.svg", keep=1)
    good = write_next(series, NOON)
    series.release(series.reserve(NOON + 1))
    assert os.listdir() == [good]


def test_an_unknown_field_is_refused():
    with pytest.raises(UsageError, match=r"%q in app-%q\.svg is not a time field"):
        Series("app-%q.svg")
