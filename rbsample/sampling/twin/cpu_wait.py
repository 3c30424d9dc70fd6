"""Tells a thread that is on a CPU from one that waits for one. The kernel calls both running.

Twin of part of sample.c.
"""

from functools import partial

from rbsample.target.tasks import Tasks

_SAMPLES_PER_READ = 16
_CONTENDED_PERCENT = 8  # of the time in which a thread could run; our own holds take up to 5
_CREDIT_PERIODS = 6
_SHORTEST_PERIOD_NS = 1_000_000


class ThreadTimes:
    def __init__(self, tasks: Tasks, pid: int, tid: int) -> None:
        self.run_ns = 0  # the kernel's totals when they were last read
        self.explained_ns = 0
        self._wait_ns = 0
        self._window = (0, 0)  # and when it was last decided whether the thread is contended
        self._credit_ns = 0  # CPU time that the kernel has charged and no sample has
        self._samples_to_next_read = 0
        self._is_contended = False
        self._read = partial(tasks.times, pid, tid)

    def read(self) -> bool:
        """False on a kernel that keeps no such statistics."""
        if (times := self._read()) is None:
            return False
        self._credit_ns += max(times[0] - self.run_ns, 0) if self.run_ns else 0
        self.run_ns, self._wait_ns = times
        return True

    def is_contended(self) -> bool:
        """Whether the thread has lately had to wait for a CPU. If so, its times have just been read."""
        self._samples_to_next_read -= 1
        is_due = self._samples_to_next_read <= 0
        if not (self._is_contended or is_due) or not self.read():
            return False
        if is_due:
            ran, waited = self.run_ns - self._window[0], self._wait_ns - self._window[1]
            self._credit_ns = self._credit_ns if self._is_contended else 0
            self._is_contended = waited * 100 > (waited + ran) * _CONTENDED_PERCENT
            self._samples_to_next_read = _SAMPLES_PER_READ if self._window[0] else 2
            self._window = self.run_ns, self._wait_ns
        return self._is_contended

    def waits_for_cpu(self, period_ns: int, was_watched: bool, has_moved: bool, is_exact: bool) -> bool:
        """It was on a CPU if it ran while it was watched, as far as the time that it was charged allows.

        Our arrival on its CPU brings its time up to date. From elsewhere, only a change in its stack shows.
        """
        before, slack = self.run_ns, _CREDIT_PERIODS * max(period_ns, _SHORTEST_PERIOD_NS)
        has_run = was_watched and (has_moved or (self.read() and self.run_ns != before))
        self._credit_ns = min(self._credit_ns, 4 * slack)
        if has_run:
            is_on_cpu = self._credit_ns > -slack
        else:
            is_on_cpu = not (was_watched and is_exact) and self._credit_ns > (slack if was_watched else 0)
        self._credit_ns -= period_ns if is_on_cpu else 0
        return not is_on_cpu
