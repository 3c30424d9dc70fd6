"""From what is seen at each tick to weighted runs."""

import pytest

from rbsample.profile.frames import UNREADABLE, Frame
from rbsample.profile.model import LATE, TAGS_LEFT_OUT, TICKS, UNREADABLE_SAMPLES, Header, Profile, Thread
from rbsample.profile.samples import BLOCKED, RUNNING
from rbsample.sampling.collector import Collector, Seen, Tick


class Collecting(Collector):
    def __init__(self):
        super().__init__(Header(period_ns=10))
        self.changes = []


@pytest.fixture
def collector():
    return Collecting()


def see(collector, thread, frame, status=RUNNING, labels=()):
    stack = collector.stacks.intern([Frame(frame) if isinstance(frame, str) else frame])
    collector.changes.append(Seen(thread, stack, status, labels, Thread(process=1)))


def tick(collector, start, end, missed=0):
    collector.tick(Tick(start, end, missed), collector.changes)
    collector.changes.clear()


def profile_of(*batches):
    profile = Profile()
    for batch in batches:
        profile.add(batch)
    return profile


def rows(*batches):
    """The name, start, duration and samples of each run."""
    profile = profile_of(*batches)
    return sorted((profile.stacks.frames_of(run.stack)[-1].name, *run[:3]) for run in profile.runs)


def test_a_tick_carries_the_time_of_those_missed_before_it(collector):
    see(collector, 1, "a")
    see(collector, 2, "idle", BLOCKED)
    tick(collector, 0, 10)
    see(collector, 1, "b")
    tick(collector, 10, 50, missed=3)
    tick(collector, 50, 60)
    batch = collector.take_batch()
    assert rows(batch) == [("a", 0, 10, 1), ("b", 10, 50, 2), ("idle", 0, 60, 3)]
    assert (batch.counters, batch.end_ns) == ({TICKS: 3, LATE: 3}, 60)


def test_a_gap_belongs_to_no_stack(collector):
    see(collector, 1, "a")
    tick(collector, 0, 10)
    tick(collector, 500, 510, missed=49)
    assert rows(collector.take_batch()) == [("a", 0, 10, 1), ("a", 500, 10, 1)]


def test_a_thread_goes_on_across_batches_until_it_is_forgotten(collector):
    see(collector, 1, "a")
    tick(collector, 0, 10)
    first, empty = collector.take_batch(), collector.take_batch()
    see(collector, 2, "b")
    tick(collector, 10, 20)
    collector.forget(1)
    tick(collector, 20, 30)
    last = collector.take_batch()
    assert rows(first, empty, last) == [("a", 0, 10, 1), ("a", 10, 10, 1), ("b", 10, 20, 2)]
    assert [batch.counters[TICKS] for batch in (first, empty, last)] == [1, 0, 2]
    assert (last.header, last.frames) == (None, [Frame("b")])


def test_times_count_from_the_origin(collector):
    collector.begin_profile(Header(period_ns=10), origin_ns=100)
    see(collector, 1, "a")
    tick(collector, 80, 110, missed=2)
    assert rows(collector.take_batch()) == [("a", 0, 10, 1)]


def test_unreadable_samples_are_counted(collector):
    see(collector, 1, UNREADABLE)
    see(collector, 2, "a")
    tick(collector, 0, 10)
    tick(collector, 10, 20)
    assert collector.take_batch().counters[UNREADABLE_SAMPLES] == 2


def test_tags_without_end_are_lumped_together(collector):
    for now, value in enumerate([*range(100_001), 0]):
        see(collector, 1, "work", labels=(("id", str(value)),))
        tick(collector, now, now + 1)
    profile = profile_of(collector.take_batch())
    values = [(profile.labels[run.labels][0][1], run.samples) for run in profile.runs]
    assert values[-3:] == [("99998", 1), ("(too many values)", 2), ("0", 1)]
    assert profile.counters[TAGS_LEFT_OUT] == 2
    collector.begin_profile(Header(period_ns=10), origin_ns=now + 1)
    see(collector, 1, "work", labels=(("id", "in the next period"),))
    tick(collector, now + 1, now + 2)
    profile = profile_of(collector.take_batch())
    assert [profile.labels[run.labels] for run in profile.runs] == [(("id", "in the next period"),)]
