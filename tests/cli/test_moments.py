"""Times, ages and sizes as people type them, and a folder that is read by them."""

import time
from argparse import ArgumentTypeError
from datetime import datetime, timedelta

import pytest

from rbsample.cli import values
from rbsample.cli.main import build_parser
from rbsample.cli.moments import moment
from rbsample.cli.options import selection_from
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.model import Header
from tests.support.profiles import save, shop

START = 1_893_456_000  # of 2030


@pytest.mark.parametrize(
    ("text", "ago"),
    [("10m ago", 600), ("1h30m ago", 5400), (" 2 Hours  ago", 7200), ("90s ago", 90), ("now", 0)],
)
def test_so_long_ago(text, ago):
    assert moment(text).unix_ns / 1e9 == pytest.approx(time.time() - ago, abs=5)


@pytest.mark.parametrize(
    "text", ["2030-01-01T00:00Z", "2030-01-01 01:00:00+01:00", "2030-01-01 00:00 UTC", str(START)]
)
def test_dates(text):
    assert moment(text).unix_ns == START * 10**9


def test_a_time_of_day_is_the_last_such_unless_it_ends_a_span():
    start, end = ((datetime.now() + timedelta(minutes=each)).strftime("%H:%M") for each in (-5, 5))
    assert time.time() - moment(end).unix_ns / 1e9 > 22 * 3600
    selection = selection_from(build_parser().parse_args(["report", "-i", "x", "--from", start, "--to", end]))
    assert selection.to_unix_ns - selection.from_unix_ns == 600 * 10**9


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *(
            (moment, each)
            for each in ("", "25:00", "yesterday", "5s", "10 parsecs ago", "999999999w ago", "9999-01-01")
        ),
        *((values.age, each) for each in ("0", "-1h", "soon")),
        *((values.size, each) for each in ("1K", "1X", "")),
        *((values.address, each) for each in ("65536", "localhost", "²")),
    ],
)
def test_nonsense_is_refused(parse, text):
    with pytest.raises(ArgumentTypeError):
        parse(text)


def test_sizes_ages_and_addresses():
    assert list(map(values.size, ("64k", "500", "1.5GiB", "2 MB"))) == [64 << 10, 500 << 20, 3 << 29, 2 << 20]
    assert list(map(values.age, ("90", "36h", "7 days"))) == [90, 129_600, 604_800]
    addresses = [("127.0.0.1", 9464), ("0.0.0.0", 9464), ("::1", 9464)]
    assert list(map(values.address, ("9464", ":9464", "[::1]:9464"))) == addresses


def test_a_folder_keeps_its_gaps_and_outlives_a_damaged_period(tmp_path):
    for minute in range(3):
        profile = shop()
        profile.header = Header((START + 60 * minute) * 10**9, profile.header.period_ns, f"run {minute}")
        save(tmp_path / f"20300101T000{minute}00Z.raw", profile)
    (tmp_path / "20300101T000300Z.raw").touch()  # as a kill -9 may leave
    with open(tmp_path / "20300101T000100Z.raw", "ab") as file:
        file.write(bytes(100))  # and a power cut
    whole = load([tmp_path])
    assert whole.duration_ns == 120 * 10**9 + profile.duration_ns
    assert sum(whole.runs.samples) == 3 * sum(profile.runs.samples) and "is damaged" in whole.notes[-1]
    late = load([tmp_path], Selection(from_unix_ns=(START + 100) * 10**9))
    assert (late.header.start_unix_ns, min(late.runs.starts)) == ((START + 100) * 10**9, 20 * 10**9)
