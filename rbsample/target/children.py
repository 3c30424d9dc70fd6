"""A process's children, and whether it is worth asking for them again."""

import os
import time

from rbsample.target import procfs

_LONGEST_QUIET_SECONDS = 1.0  # an orphan can become a child with no pid being handed out


def children_of(pid: int) -> list[int]:
    if not _kernel_lists_children():
        return _search_all_processes(pid)
    lists = (procfs.read(f"/proc/{pid}/task/{tid}/children") for tid in procfs.task_ids(pid))
    return [int(child) for text in lists for child in text.split()]


class Births:
    """Watches the newest pid of the whole system, which is cheap enough to do many times a second."""

    def __init__(self) -> None:
        self._newest_pids = [b"", b""]
        self._quiet_until = 0.0

    def may_have_happened(self) -> bool:
        newest = procfs.read("/proc/loadavg").rpartition(b" ")[2]
        # A child has its pid a moment before it is listed, so each change counts twice.
        self._newest_pids.append(newest)
        is_unchanged = self._newest_pids.pop(0) == newest != b""
        now = time.monotonic()
        if is_unchanged and now < self._quiet_until:
            return False
        self._quiet_until = now + _LONGEST_QUIET_SECONDS
        return True


def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _search_all_processes(pid: int) -> list[int]:
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.Error:
        return []
