"""States add up to the whole, and a span of time tells only of itself."""

from collections import Counter

import pytest

from rbsample.formats.advice import warnings_of
from rbsample.profile.analysis.selection import Selection, select
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU
from rbsample.profile.gc import gc_intervals
from rbsample.profile.io.loading import load
from rbsample.profile.model import CPU_WAIT_NS, LATE, TICKS, UNREADABLE_SAMPLES
from rbsample.profile.modes import SAMPLE_STATES, Mode
from rbsample.profile.samples import NATIVE
from tests.support.profiles import GC, TOTAL, add, new_profile, save, server, tagged


def test_each_sample_is_in_one_state():
    profile = add(add(server(), [TOTAL, GC, WAITING_FOR_CPU], 7), [TOTAL, WAITING_FOR_CPU], 3, status=NATIVE)
    profile = tagged(profile)

    def samples(*states):
        return sum(select(profile, Selection(Mode.WALL, state=states)).runs.samples)

    assert [samples(state) for state in SAMPLE_STATES] == [10, 10, 60, 30, 10, 90, 400]
    assert (samples(), samples("blocked")) == (610, 490)


@pytest.mark.parametrize("keep_times", [True, False])
def test_the_warnings_of_a_span_are_its_own(tmp_path, keep_times):
    calm, troubled = add(new_profile(), [TOTAL], 200), add(new_profile(), [TOTAL, WAITING_FOR_CPU], 150)
    add(troubled, [UNREADABLE], 50)
    calm.counters[TICKS] = 200
    troubled.counters.update({TICKS: 100, LATE: 100, CPU_WAIT_NS: 15 * 10**8, UNREADABLE_SAMPLES: 50})
    path = save(tmp_path / "x.raw", calm, troubled)
    assert warnings_of(load([path], Selection(to_seconds=2), keep_times), 200) == []
    late = load([path], Selection(from_seconds=3, to_seconds=3.75), keep_times)
    assert late.counters == Counter({TICKS: 38, LATE: 38, CPU_WAIT_NS: 5 * 10**8, UNREADABLE_SAMPLES: 25})


@pytest.mark.parametrize(("start", "end"), [(0.3, 1.2), (0.6, 0.9), (0.5, 1.5)])
def test_memory_figures_cover_all_of_a_span(start, end):
    profile = select(server(), Selection(from_seconds=start, to_seconds=end))
    (intervals,) = gc_intervals(profile.gc).values()
    assert sum(each.duration_ns for each in intervals) == profile.duration_ns
    assert {(each.allocations_per_second, each.gc_share) for each in intervals} == {(200_000, 0.05)}
