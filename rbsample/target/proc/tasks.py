"""What the kernel's scheduler says of threads.

psutil has neither a thread's CPU nor its times to the nanosecond.
"""

import os
import time

NOT_RUNNING = -1

_CPUCLOCK_SCHED = 2
_MAX_OPEN_FILES = 32
_FIELDS_TO_CPU = 36  # after the name


def process_cpu_ns(pid: int) -> int:
    """The sum of its threads' times, to the nanosecond; 0 if that is not known."""
    try:
        return pid and time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)
    except OSError:
        return 0


class Tasks:
    """For a pid or a thread id of 0, nothing is known."""

    def __init__(self) -> None:
        self._files: dict[str, int] = {}  # opening one costs more than reading it

    def running_on(self, pid: int, tid: int) -> int:
        """The CPU that the thread is on or is queued for, or else NOT_RUNNING."""
        fields = self._read_task(pid, tid, "stat").rpartition(b")")[2].split()
        return int(fields[_FIELDS_TO_CPU]) if fields[:1] == [b"R"] else NOT_RUNNING

    def times(self, pid: int, tid: int) -> tuple[int, int] | None:
        """The nanoseconds for which it has run, and has waited for a CPU."""
        run_ns, wait_ns, *_ = map(int, self._read_task(pid, tid, "schedstat").split() or (0, 0))
        return (run_ns, wait_ns) if run_ns else None

    def first_argument(self, pid: int, tid: int) -> int:
        """Of the system call that the thread is blocked in, or 0."""
        fields = self._read_task(pid, tid, "syscall").split()
        return int(fields[1], 16) if len(fields) > 1 else 0

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _read_task(self, pid: int, tid: int, name: str) -> bytes:
        return self._read(f"/proc/{pid}/task/{tid}/{name}") if pid and tid else b""

    def _read(self, path: str) -> bytes:
        """Empty if the thread has gone."""
        files = self._files
        try:
            if path not in files:
                if len(files) >= _MAX_OPEN_FILES:
                    os.close(files.pop(next(iter(files))))
                files[path] = os.open(path, os.O_RDONLY)
            return os.pread(files[path], 1024, 0)
        except OSError:
            if path in files:
                os.close(files.pop(path))
            return b""
