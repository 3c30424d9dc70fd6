"""When ticks are due, and how much time each stands for."""

import random
from collections import Counter

from rbsample.sampling.clock import Clock

PERIOD = 10_000_000


def test_one_tick_falls_anywhere_in_each_period():
    clock, now, tenths = Clock(PERIOD), 0, Counter()
    for slot in range(5000):
        tick = clock.next_tick(now)
        assert (tick.start_ns, tick.end_ns, tick.missed) == (slot * PERIOD, (slot + 1) * PERIOD, 0)
        assert tick.start_ns <= tick.due_ns < tick.end_ns
        now = tick.due_ns
        tenths[now % PERIOD * 10 // PERIOD] += 1
    assert len(tenths) == 10
    assert min(tenths.values()) > 350


def test_a_tick_that_is_a_little_late_is_still_taken():
    clock = Clock(PERIOD)
    clock.next_tick(0)
    assert clock.next_tick(3 * PERIOD - 1)[1:] == (PERIOD, 2 * PERIOD, 0)


def test_a_slow_sampler_accounts_for_all_time_and_every_tick():
    clock, chance = Clock(PERIOD), random.Random(1)
    now = end = slots = 0
    for _ in range(1000):
        tick = clock.next_tick(now)
        assert tick.start_ns == end
        end, slots = tick.end_ns, slots + 1 + tick.missed
        now = max(now, tick.due_ns) + chance.randrange(8 * PERIOD)
    assert end == slots * PERIOD > 3000 * PERIOD


def test_no_tick_speaks_for_a_long_absence():
    clock = Clock(PERIOD)
    clock.next_tick(0)
    assert clock.next_tick(500 * PERIOD)[1:] == (499 * PERIOD, 500 * PERIOD, 498)


def test_at_a_low_rate_a_missed_tick_is_no_long_absence():
    second = 1_000_000_000
    assert Clock(second).next_tick(3 * second)[1:] == (0, 3 * second, 2)
