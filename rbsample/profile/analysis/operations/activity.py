"""What time was spent on: Ruby, a database, a pool, other I/O, the GVL or the collector."""

import re
from collections import Counter
from enum import Enum
from functools import cache

from rbsample.profile.analysis.rewriting.folding import StackPattern
from rbsample.profile.frames import WAITING_FOR_CPU, Kind
from rbsample.profile.model import Profile
from rbsample.profile.operations import POOL, QUERY_TAG, WAITS_ON_TAG
from rbsample.profile.samples import BLOCKED, GVL_WAIT, STATE_MASK, Runs, is_idle

_DRIVERS = r"^(?:PG|Mysql2|Trilogy|SQLite3|TinyTds|OCI8|RedisClient|Redis|Mongo)(?:::[\w:]+)?[#.]"
# The usual addresses of PostgreSQL, PgBouncer, MySQL, Redis, MongoDB and SQL Server.
_SERVERS = re.compile(
    r"^tcp \S+:(?:5432|6432|3306|6379|27017|1433)\b|\.s\.PGSQL\.\d+|(?:mysqld?|redis)\.sock"
)


class Activity(Enum):
    """The values are the words that reports use."""

    __hash__ = object.__hash__  # Enum's own is slow, and these are keys in sums over millions of runs

    RUBY = "Ruby"  # with the C that it calls
    DATABASE = "database"
    POOL = "pool wait"  # for a connection that other threads are using
    IO = "other I/O"  # any other wait, such as a sleep or a lock
    GVL = "GVL wait"
    GC = "GC"
    CPU_WAIT = "CPU wait"
    IDLE = "idle"  # blocked outside any operation, in a profile that has some


class Activities:
    """Tells the activity of runs of `profile`, which may go on growing."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._in_driver = StackPattern(profile.stacks, [_DRIVERS])

    def of(self, runs: Runs) -> list[Activity]:
        stacks, in_driver = self._profile.stacks, self._in_driver.matches()
        tops = map(stacks.leaves.__getitem__, runs.stacks)
        drivers = map(in_driver.__getitem__, runs.stacks)
        return list(map(cache(self._classify), tops, runs.statuses, runs.labels, drivers))

    def times(self, runs: Runs) -> Counter[Activity]:
        """The nanoseconds of each."""
        times: Counter[Activity] = Counter()
        for activity, ns in zip(self.of(runs), runs.durations, strict=True):
            times[activity] += ns
        return times

    def _classify(self, top_frame: int, status: int, labels: int, in_driver: int) -> Activity:
        profile = self._profile
        top, tags = profile.stacks.frames[top_frame], dict(profile.labels[labels])
        if top == WAITING_FOR_CPU:
            return Activity.CPU_WAIT
        if top.kind is Kind.GC:
            return Activity.GC
        if status & STATE_MASK == GVL_WAIT:
            return Activity.GVL
        if is_idle(status) and profile.operations:
            return Activity.IDLE
        if tags.get(WAITS_ON_TAG) == POOL:
            return Activity.POOL
        if in_driver or QUERY_TAG in tags or _SERVERS.search(tags.get(WAITS_ON_TAG, "")):
            return Activity.DATABASE
        return Activity.IO if status & STATE_MASK == BLOCKED else Activity.RUBY
