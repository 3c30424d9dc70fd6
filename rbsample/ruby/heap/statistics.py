"""A process's GC.stat beside its resident memory."""

import os

from rbsample.profile.gc import UNKNOWN, GcReading
from rbsample.ruby.heap.objspace import GcState
from rbsample.target.base import Target
from rbsample.target.proc import procfs
from rbsample.target.process import LiveProcess

_PAGE = os.sysconf("SC_PAGESIZE")


def resident_bytes(target: Target) -> int:
    """UNKNOWN for a core."""
    fields = procfs.read(f"/proc/{target.pid}/statm").split() if isinstance(target, LiveProcess) else []
    return int(fields[1]) * _PAGE if fields else UNKNOWN


def gc_reading(state: GcState, resident: int, time_ns: int, process: int) -> GcReading:
    stat = state.stat
    return GcReading(
        time_ns=time_ns,
        process=process,
        resident_bytes=resident,
        live_objects=stat["heap_live_slots"],
        old_objects=stat["old_objects"],
        malloc_bytes=stat["malloc_increase_bytes"],
        allocated_objects=stat["total_allocated_objects"],
        minor_collections=stat["minor_gc_count"],
        major_collections=stat["major_gc_count"],
        gc_time_ns=UNKNOWN if state.time_ns is None else state.time_ns,
    )
