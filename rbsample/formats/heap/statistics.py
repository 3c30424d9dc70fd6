"""The lines of `rbsample stat`."""

from rbsample.formats.wording import size
from rbsample.profile.gc import UNKNOWN, GcInterval

_COLUMNS = {
    "time": 8,
    "pid": 7,
    "resident": 9,
    "heap": 9,
    "live": 11,
    "old": 11,
    "alloc/s": 11,
    "minor": 5,
    "major": 5,
    "in GC": 6,
    "malloc": 9,
    "oldmalloc": 9,
}


def _line(*cells: str) -> str:
    return " ".join(map(str.rjust, cells, _COLUMNS.values()))


HEADER = _line(*_COLUMNS)


def stat_line(clock: str, pid: int, interval: GcInterval, heap_bytes: int, oldmalloc_bytes: int) -> str:
    now, share = interval.after, interval.gc_share
    return _line(
        clock,
        str(pid),
        "-" if now.resident_bytes == UNKNOWN else size(now.resident_bytes),
        size(heap_bytes),
        f"{now.live_objects:,}",
        f"{now.old_objects:,}",
        f"{interval.allocations_per_second:,.0f}",
        str(interval.minor_collections),
        str(interval.major_collections),
        "-" if share is None else f"{share:.1%}",
        size(now.malloc_bytes),
        size(oldmalloc_bytes),
    )
