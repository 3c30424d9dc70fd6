"""Every report that can tell of an operation that was cut off, or of a limit that was met, does so."""

import pytest

from rbsample.formats.advice import advice_on
from rbsample.output.totals import Totals
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.model import PATHS_LEFT_OUT, TAGS_LEFT_OUT
from rbsample.profile.modes import Mode
from rbsample.ui.top.app import Top
from rbsample.ui.top.history import RecordedHistory
from tests.support.profiles import as_batch, killed, render, shop, tagged
from tests.ui.top.test_screens import words


def text_of(format_name, *selection):
    return " ".join(render(tagged(killed()), format_name, *selection).decode().split())


def test_the_list_of_operations():
    text = text_of("operations")
    assert "1 500 ms > 500 ms > 500 ms 100% - - - - orders#export (1 cut off)" in text
    assert "> 500 ms orders#export GET /export at 22:13:20 UTC (cut off)" in text
    assert "its process died" in text


@pytest.mark.parametrize("format_name", ["operations", "markdown", "chrome", "firefox"])
def test_it_is_cut_off_only_in_a_span_of_time_that_holds_its_end(format_name):
    assert "(cut off)" in text_of(format_name)
    assert "cut off" not in text_of(format_name, Selection(to_seconds=0.3))


def test_top():
    top = Top(RecordedHistory(tagged(killed())), Selection(), None)
    assert "1 500 ms > 500 ms > 500 ms 100% - - - - orders#export (1 cut off)" in words(top, "e")


@pytest.mark.parametrize(
    ("counter", "said"),
    [(PATHS_LEFT_OUT, "(other paths) was given to 7 requests"), (TAGS_LEFT_OUT, "stands for 7 sets")],
)
def test_a_limit_that_was_met(counter, said):
    profile, totals = shop(), Totals()
    assert "limit" not in render(profile, "markdown").decode()
    profile.counters[counter] = 7
    totals.add(as_batch(profile))
    assert said in " ".join(totals.describe(100, with_notes=False))
    assert said in " ".join(advice_on(profile, Mode.WALL))
    assert said in render(profile, "markdown").decode().replace("\\", "")
