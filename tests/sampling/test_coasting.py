"""The short way of taking ticks must lose neither a tick nor a change."""

import time

from rbsample.profile.model import LATE, TICKS
from rbsample.sampling import loop
from rbsample.sampling.coasting import coast
from tests.support.sampling import sample_until, share, stack_times
from tests.support.scripts import script

BRIEF_EXCURSIONS = """
def long()  i = 0; i += 1 while i < 4_700_000 end
def brief() i = 0; i += 1 while i < 300_000 end
puts "ready"
while true do long; brief end
"""


def test_every_tick_is_counted_and_excursions_keep_their_share(start, ruby, monkeypatch):
    coasts = []
    monkeypatch.setattr(loop, "coast", lambda *args: coasts.append(coast(*args)) or coasts[-1])

    def has_coasted_into_excursions(_):
        return sum(each.ticks for each in coasts) > 300 and sum(each.is_news for each in coasts) > 15

    profile = sample_until(script(start, ruby, BRIEF_EXCURSIONS).pid, has_coasted_into_excursions)
    ticks, late = profile.counters[TICKS], profile.counters[LATE]
    assert sum(profile.runs.samples) == ticks == profile.duration_ns // profile.header.period_ns - late
    assert 1 < share(stack_times(profile), lambda stack: "Object#brief" in stack) < 25


def test_it_gives_up_when_it_is_late_or_told_to():
    now = time.monotonic()
    assert coast([now] * 3, 600, lambda: True, lambda: False) == (3, False)
    assert coast([now] * 3, 600, iter([True, False]).__next__, lambda: False) == (1, True)
    assert coast([now, now - 601], 600, lambda: True, lambda: False) == (1, False)
    assert coast([now], 600, lambda: True, lambda: True) == (0, False)
