"""GC readings as figures over time, which timelines draw."""

from collections.abc import Sequence

from rbsample.profile.gc import UNKNOWN, GcReading, gc_intervals

RESIDENT = "Resident bytes"

Series = list[tuple[int, float]]  # times, and the value from each on


def gc_series(readings: Sequence[GcReading]) -> dict[int, dict[str, Series]]:
    """By process, and then by the figure's name. Figures that were not read are left out."""
    found: dict[int, dict[str, Series]] = {}

    def add(at: GcReading, name: str, value: float | None) -> None:
        if value is not None and value != UNKNOWN:
            found.setdefault(at.process, {}).setdefault(name, []).append((at.time_ns, value))

    for reading in readings:
        add(reading, RESIDENT, reading.resident_bytes)
        add(reading, "Live objects", reading.live_objects)
        add(reading, "Old objects", reading.old_objects)
    for intervals in gc_intervals(readings).values():
        for each in intervals:
            if each.before.allocated_objects != UNKNOWN:
                add(each.before, "Allocations a second", round(each.allocations_per_second))
            add(each.before, "Percent of time in GC", each.gc_share and round(100 * each.gc_share, 1))
    return found
