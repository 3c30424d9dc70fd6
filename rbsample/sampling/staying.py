"""Whether to stay on a thread's CPU from one tick to the next.

The thread then waits for all of our work, and not just for the copy. That pays only at a high rate: when the
work is less than moving there and back, or when, without priority, a move could take longer than a period.
"""

import time
from collections.abc import Callable

from rbsample.sampling.seat import NOWHERE, Seat

_SHORT_PERIOD_NS = 4_000_000
_COST_OF_MOVING_NS = 100_000
_MAX_SHARE = 0.25  # of the thread's time
_SLOW_WAKE_NS = 1_000_000
_SLOW_WAKES_TO_GIVE_UP = 4.0


class Staying:
    def __init__(self, seat: Seat, period_ns: int) -> None:
        self._seat = seat
        self._period_ns = period_ns
        self._work_ns = 0.0  # of a tick, on average, without the copying
        self._slow_wakes = 0.0

    def do_after_copying(self, work: Callable[[], None]) -> None:
        """Does `work` here or elsewhere. It may take the seat again."""
        self._leave_unless_worth_it()
        # Not our CPU time: asking for that makes the scheduler see that our slice is over, and end it.
        started = time.monotonic_ns()
        work()
        if self._seat.is_wanted:
            work_ns = min(time.monotonic_ns() - started, self._period_ns / 2)  # more is likely a wait
            self._work_ns += (work_ns - self._work_ns) / 16
        self._leave_unless_worth_it()

    def note_wake(self, lateness_ns: int) -> None:
        self._slow_wakes = self._slow_wakes * 0.95 + (lateness_ns > _SLOW_WAKE_NS)

    def forgive(self) -> None:
        """Called now and then, so that staying is tried again."""
        self._slow_wakes *= 0.98

    def _leave_unless_worth_it(self) -> None:
        if self._seat.cpu != NOWHERE and not self._is_worth_it():
            self._seat.leave()

    def _is_worth_it(self) -> bool:
        if self._period_ns >= _SHORT_PERIOD_NS or not self._seat.is_wanted:
            return False
        if self._slow_wakes >= _SLOW_WAKES_TO_GIVE_UP:
            return False  # we would mostly wake when the thread blocks, and see too much of that
        affordable_ns = _COST_OF_MOVING_NS if self._seat.moves_promptly else _MAX_SHARE * self._period_ns
        return self._work_ns < affordable_ns
