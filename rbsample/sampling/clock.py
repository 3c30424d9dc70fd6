"""When to take each tick."""

import random
from typing import NamedTuple

_LONGEST_GAP_NS = 1_000_000_000


class Tick(NamedTuple):
    """Times count from the start of sampling."""

    due_ns: int
    start_ns: int  # it stands for the time from here
    end_ns: int
    missed: int  # the ticks before it that were not taken


class Clock:
    """One tick at a random moment in each period, so that no rhythm of the target's is in step with ours."""

    def __init__(self, period_ns: int) -> None:
        self.period_ns = period_ns
        self._slot = 0
        self._random = random.Random().random

    @property
    def reached_ns(self) -> int:
        """Where the last tick ends."""
        return self._slot * self.period_ns

    def next_tick(self, now_ns: int) -> Tick:
        period = self.period_ns
        first = self._slot
        # A tick may be taken until the end of the period after its own.
        slot = max(first, now_ns // period - 1)
        self._slot = slot + 1
        # A tick also stands for those that it follows, unless we were away too long to speak for them.
        start = first if (slot - first) * period < max(_LONGEST_GAP_NS, 4 * period) else slot
        return Tick(int((slot + self._random()) * period), start * period, self._slot * period, slot - first)

    def coming_moments(self, until_ns: int) -> list[float]:
        """When the ticks that end by `until_ns` are due. They stay to come until they are taken."""
        period, chance = self.period_ns, self._random
        return [(slot + chance()) * period for slot in range(self._slot, until_ns // period)]

    def take(self, count: int) -> Tick:
        """The next few ticks as one, when they have been taken on time."""
        start_ns = self.reached_ns
        self._slot += count
        return Tick(start_ns, start_ns, self.reached_ns, 0)
