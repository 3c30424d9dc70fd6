"""The time as a process sees it."""

import time

from rbsample.target.proc import procfs


def monotonic_seconds(pid: int) -> float:
    """A time namespace moves this clock, as in a container that was restored from a checkpoint."""
    return time.monotonic() - _offset("self") + _offset(pid)


def _offset(process: int | str) -> float:
    fields = procfs.read(f"/proc/{process}/timens_offsets").split()
    return int(fields[1]) + int(fields[2]) / 1e9 if fields else 0
