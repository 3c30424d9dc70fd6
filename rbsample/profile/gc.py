"""A process's memory and collector figures at one time, and how they changed between two."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

UNKNOWN = -1  # a figure that this Ruby does not keep, or that could not be read


class GcReading(NamedTuple):
    time_ns: int  # since the start of the profile
    process: int  # key of Profile.processes
    resident_bytes: int
    live_objects: int
    old_objects: int
    malloc_bytes: int  # GC.stat's malloc_increase_bytes, which each collection resets
    # The rest count from the start of the process.
    allocated_objects: int
    minor_collections: int
    major_collections: int
    gc_time_ns: int  # UNKNOWN before Ruby 3.1


class GcInterval(NamedTuple):
    """The time between two readings of one process."""

    before: GcReading
    after: GcReading

    @property
    def duration_ns(self) -> int:
        return self.after.time_ns - self.before.time_ns

    @property
    def allocated_objects(self) -> int:
        return self.after.allocated_objects - self.before.allocated_objects

    @property
    def allocations_per_second(self) -> float:
        return self.allocated_objects * 1e9 / self.duration_ns

    @property
    def minor_collections(self) -> int:
        return self.after.minor_collections - self.before.minor_collections

    @property
    def major_collections(self) -> int:
        return self.after.major_collections - self.before.major_collections

    @property
    def gc_share(self) -> float | None:
        """Of the time, from 0 to 1. Ruby adds a pause to its total when the pause ends, hence the cap."""
        if UNKNOWN in (self.before.gc_time_ns, self.after.gc_time_ns):
            return None
        return min(1.0, (self.after.gc_time_ns - self.before.gc_time_ns) / self.duration_ns)

    def at(self, time_ns: int) -> GcReading:
        """The figures at a time within it, had they changed evenly. Its parts thus keep its rates."""
        part = (time_ns - self.before.time_ns) / self.duration_ns
        figures = (
            UNKNOWN if UNKNOWN in (old, new) else old + round(part * (new - old))
            for old, new in zip(self.before[2:], self.after[2:], strict=True)
        )
        return GcReading(time_ns, self.before.process, *figures)


def readings_between(readings: Iterable[GcReading], from_ns: int, to_ns: int) -> Iterator[GcReading]:
    """Those of a span of time, with one at each of its ends that lies between two readings."""
    latest: dict[int, GcReading] = {}
    for reading in readings:
        before, latest[reading.process] = latest.get(reading.process), reading
        if before and follows(before, reading):
            ends = (end for end in (from_ns, to_ns) if before.time_ns < end < reading.time_ns)
            yield from map(GcInterval(before, reading).at, ends)
        if from_ns <= reading.time_ns <= to_ns:
            yield reading


def gc_intervals(readings: Iterable[GcReading]) -> dict[int, list[GcInterval]]:
    """By process. Where the counters start again, as after an exec, there is no interval."""
    intervals: dict[int, list[GcInterval]] = {}
    latest: dict[int, GcReading] = {}
    for reading in readings:
        before, latest[reading.process] = latest.get(reading.process), reading
        if before and follows(before, reading):
            intervals.setdefault(reading.process, []).append(GcInterval(before, reading))
    return intervals


def follows(before: GcReading, after: GcReading) -> bool:
    return (
        after.time_ns > before.time_ns
        and after.allocated_objects >= before.allocated_objects
        and after.minor_collections >= before.minor_collections
        and after.major_collections >= before.major_collections
        and after.gc_time_ns >= before.gc_time_ns
    )
