"""What the kernel's scheduler says of a process's threads."""

import os

from rbsample.target import procfs

NOT_RUNNING = -1

_MAX_OPEN_FILES = 16
_FIELDS_AFTER_CPU = 13


class Tasks:
    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}/task"
        self._files: dict[int, int] = {}  # opening one costs more than reading it

    def running_on(self, tid: int) -> int:
        """The CPU that the thread is on or is queued for, or else NOT_RUNNING."""
        try:
            stat = os.pread(self._files.get(tid) or self._open(tid), 1024, 0)
            if stat[stat.rindex(b")") + 2] != ord("R"):
                return NOT_RUNNING
            return int(stat.rsplit(None, _FIELDS_AFTER_CPU + 1)[1])
        except (OSError, ValueError, IndexError):
            self._forget(tid)
            return NOT_RUNNING

    def first_argument(self, tid: int) -> int:
        """Of the system call that the thread is blocked in, or 0."""
        fields = procfs.read(f"{self._folder}/{tid}/syscall").split()
        return int(fields[1], 16) if len(fields) > 3 else 0

    def close(self) -> None:
        for tid in list(self._files):
            self._forget(tid)

    def _open(self, tid: int) -> int:
        if len(self._files) >= _MAX_OPEN_FILES:
            self._forget(next(iter(self._files)))
        file = self._files[tid] = os.open(f"{self._folder}/{tid}/stat", os.O_RDONLY)
        return file

    def _forget(self, tid: int) -> None:
        if tid in self._files:
            os.close(self._files.pop(tid))
