"""What the kernel's scheduler says of a process's threads."""

import os
import time
from collections.abc import Iterable

from rbsample.target import procfs

NOT_RUNNING = -1

_CPUCLOCK_SCHED = 2
_MAX_OPEN_FILES = 16
_FIELDS_AFTER_CPU = 13


class Tasks:
    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}/task"
        self._files: dict[tuple[int, str], int] = {}  # opening one costs more than reading it
        self._cpu_clock = ~pid << 3 | _CPUCLOCK_SCHED
        self._run_times: dict[int, int] = {}
        self._total_run_time = 0

    def running_on(self, tid: int) -> int:
        """The CPU that the thread is on or is queued for, or else NOT_RUNNING."""
        stat = self._read(tid, "stat")
        if not stat.startswith(b") R", stat.rfind(b")")):
            return NOT_RUNNING
        return int(stat.rsplit(None, _FIELDS_AFTER_CPU + 1)[1])

    def others_have_run(self, tids: Iterable[int]) -> bool:
        """Whether, since the last call, any thread but these may have been on a CPU.

        The process's CPU time is the sum of its threads', to the nanosecond.
        """
        before, total_before = self._run_times, self._total_run_time
        try:
            self._total_run_time = time.clock_gettime_ns(self._cpu_clock)
            self._run_times = {tid: int(self._read(tid, "schedstat").partition(b" ")[0]) for tid in tids}
            explained = sum(run_time - before[tid] for tid, run_time in self._run_times.items())
        except (OSError, ValueError, KeyError):
            return True
        return self._total_run_time - total_before != explained

    def first_argument(self, tid: int) -> int:
        """Of the system call that the thread is blocked in, or 0."""
        fields = procfs.read(f"{self._folder}/{tid}/syscall").split()
        return int(fields[1], 16) if len(fields) > 3 else 0

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _read(self, tid: int, name: str) -> bytes:
        """Empty if the thread has gone."""
        files, key = self._files, (tid, name)
        try:
            if key not in files:
                if len(files) >= _MAX_OPEN_FILES:
                    os.close(files.pop(next(iter(files))))
                files[key] = os.open(f"{self._folder}/{tid}/{name}", os.O_RDONLY)
            return os.pread(files[key], 1024, 0)
        except OSError:
            if key in files:
                os.close(files.pop(key))
            return b""
