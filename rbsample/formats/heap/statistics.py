"""The lines of `rbsample stat`."""

from rbsample.formats.wording import counted, percent, size
from rbsample.profile.gc import UNKNOWN, GcInterval
from rbsample.profile.heap import Footprint, MallocUse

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
    "m.in-use": 9,
    "m.free": 9,
}
_FOOTPRINT_COLUMNS = {"pss": 9, "private": 9, "swap": 9, "limit": 9}


def _line(*cells: str) -> str:
    return " ".join(map(str.rjust, cells, (_COLUMNS | _FOOTPRINT_COLUMNS).values()))


def header(with_footprints: bool) -> str:
    return _line(*_COLUMNS, *(_FOOTPRINT_COLUMNS if with_footprints else ()))


def total_line(footprints: list[Footprint]) -> str:
    """Resident memory can't be added up, since it has each shared page once for every process."""
    pss, private, swap = (sum(each[at] or 0 for each in footprints) for at in range(3))
    line = f"{counted(len(footprints), 'process', 'processes')} take {size(pss)}"
    line += f", of which {size(private)} is private, and {size(swap)} of swap."
    if len(limits := {each.cgroup_limit_bytes for each in footprints}) == 1 and (limit := limits.pop()):
        line += f" That is {percent(pss, limit)} of their cgroup's limit."
    return line


def stat_line(
    clock: str,
    pid: int,
    interval: GcInterval,
    heap_bytes: int,
    oldmalloc_bytes: int,
    malloc: MallocUse | None,
    footprint: Footprint | None,
) -> str:
    amounts = (malloc.in_use_bytes, malloc.free_bytes) if malloc else (None, None)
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
        *("-" if each is None else size(each) for each in (*amounts, *(footprint or ()))),
    )
