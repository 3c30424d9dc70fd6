"""Tells a thread that is on a CPU from one that waits for one. The kernel calls both running.

Twin of part of sample.c.
"""

import time
from functools import partial
from typing import NamedTuple

from rbsample.target.proc.tasks import Tasks

_SAMPLES_PER_WINDOW = 8
_CALM_WINDOWS = 3
_THROTTLE_NS = 200_000_000  # a cgroup that has stopped a thread is likely to do so again this soon
_HELD_UP_NS = 2_000_000
_LATE_NS = 400_000
_UP_TO_DATE_NS = 45_000
_CONTENDED_PERCENT = 8  # of the time in which a thread could run; our own holds take up to 5
_CREDIT_PERIODS = 6
_SHORTEST_PERIOD_NS = 1_000_000


class Watch(NamedTuple):
    """How a thread that holds the GVL was seen over a short pause."""

    has_moved: bool  # which from another CPU is all that shows
    is_exact: bool  # we were on its CPU, which keeps its times up to date
    has_priority: bool


class Lateness(NamedTuple):
    """Of the tick that is due."""

    missed_ns: int = 0  # the periods before it that had no tick, and for which it also stands
    stalled_ns: int = 0  # the part of those in which we were kept from running
    due_ns: int | None = None


ON_TIME = Lateness()


class ThreadTimes:
    def __init__(self, tasks: Tasks, pid: int, tid: int) -> None:
        self.run_ns = 0  # the kernel's totals when they were last read
        self.explained_ns = 0
        self._wait_ns = 0
        self._window = (0, 0)  # and when this window of samples began
        self._credit_ns = 0  # CPU time that the kernel has charged and no sample has
        # The clock less both totals, which stands still while it runs: now, and when it was last seen to run.
        self._unaccounted_ns = self._running_unaccounted_ns = 0
        self._samples = self._contended_windows = 0
        self._read = partial(tasks.times, pid, tid)

    def read(self) -> bool:
        """False on a kernel that keeps no such statistics."""
        if (times := self._read()) is None:
            return False
        self._credit_ns += max(times[0] - self.run_ns, 0) if self.run_ns else 0
        self.run_ns, self._wait_ns = times
        self._unaccounted_ns = time.monotonic_ns() - sum(times)
        return True

    def is_contended(self, period_ns: int, late: Lateness) -> bool:
        """Whether the thread has lately had to wait for a CPU. If so, its times have just been read."""
        self._samples += 1
        is_due = self._samples >= _SAMPLES_PER_WINDOW or not self._window[0] or late.stalled_ns
        if not (self._contended_windows or is_due) or not self.read():
            return False
        if is_due:
            ran, waited = self.run_ns - self._window[0], self._wait_ns - self._window[1]
            sampled = self._samples * period_ns
            ran_unseen = max(ran - sampled, 0)
            has_waited = (
                waited * 100 > (waited + ran) * _CONTENDED_PERCENT
                or ran < sampled // 2  # a wait is counted only when it ends
                or ran_unseen < late.stalled_ns // 2  # in a throttled container we stand still with it
            )
            self._credit_ns = self._credit_ns if self._contended_windows else min(ran_unseen, late.missed_ns)
            windows = max(0 if ran else _THROTTLE_NS // _SAMPLES_PER_WINDOW // period_ns, _CALM_WINDOWS)
            self._contended_windows = max(self._contended_windows - 1, windows if has_waited else 0)
            self._samples, self._window = 0, (self.run_ns, self._wait_ns)
        return self._contended_windows > 0

    def waits_for_cpu(self, period_ns: int, late: Lateness, watch: Watch | None) -> bool:
        """It was on a CPU if it ran while or until it was watched, as far as its charged time allows."""
        slack = _CREDIT_PERIODS * max(period_ns, _SHORTEST_PERIOD_NS)
        has_run = watch is not None and (self._has_been_charged(watch) or watch.has_moved)
        self._credit_ns = min(self._credit_ns, 4 * slack + late.missed_ns)
        credit_ns = self._credit_ns - late.missed_ns
        if has_run:
            is_on_cpu = credit_ns > -slack
        else:
            is_on_cpu = not (watch and watch.is_exact) and credit_ns > (slack if watch else 0)
        # What has held us up may have kept it from running.
        is_late = late.stalled_ns or (late.due_ns and time.monotonic_ns() - late.due_ns > _HELD_UP_NS)
        is_on_cpu &= not is_late or self._credit_ns > late.stalled_ns // 2
        self._credit_ns -= period_ns + late.missed_ns if is_on_cpu else 0
        return not is_on_cpu

    def _has_been_charged(self, watch: Watch) -> bool:
        """Whether it has run since its times were last read, or was running then."""
        run_ns, unaccounted_ns = self.run_ns, self._unaccounted_ns
        # Without priority, we tend to get a crowded CPU late, just when the thread has lost it.
        has_gone_on = self.read() and self.run_ns != run_ns
        has_gone_on &= not (watch.is_exact and self.run_ns - run_ns > _LATE_NS)
        was_running = watch.has_priority and unaccounted_ns - self._running_unaccounted_ns < _UP_TO_DATE_NS
        if watch.is_exact and (has_gone_on or was_running):
            self._running_unaccounted_ns = self._unaccounted_ns if has_gone_on else unaccounted_ns
        return has_gone_on or was_running
