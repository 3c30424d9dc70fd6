"""A process's children, cheaply enough to ask many times a second."""

import os
import time

from rbsample.target import procfs

_FULL_SCAN_SECONDS = 1.0


class Children:
    """The kernel lists children by thread. Until a pid is handed out, only known parents are read."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._is_listed = os.path.exists("/proc/thread-self/children")
        self._parents: list[int] = []
        self._newest_pids = [b"", b""]
        self._next_full_scan = 0.0
        self._found: list[int] = []

    def current(self) -> list[int]:
        may_have_grown = self._may_have_grown()
        if not self._is_listed:
            if may_have_grown:
                self._found = self._search_all_processes()
            return self._found
        threads = procfs.task_ids(self._pid) if may_have_grown else self._parents
        lists = {tid: procfs.read(f"/proc/{self._pid}/task/{tid}/children").split() for tid in threads}
        self._parents = [tid for tid, pids in lists.items() if pids or tid == self._pid]
        return [int(pid) for pids in lists.values() for pid in pids]

    def _may_have_grown(self) -> bool:
        newest = procfs.read("/proc/loadavg").rpartition(b" ")[2]
        # A child has its pid a moment before it is listed, so each change is good for two scans.
        self._newest_pids.append(newest)
        is_unchanged = self._newest_pids.pop(0) == newest != b""
        now = time.monotonic()
        if is_unchanged and now < self._next_full_scan:
            return False
        self._next_full_scan = now + _FULL_SCAN_SECONDS
        return True

    def _search_all_processes(self) -> list[int]:
        import psutil

        try:
            return [child.pid for child in psutil.Process(self._pid).children()]
        except psutil.Error:
            return []
