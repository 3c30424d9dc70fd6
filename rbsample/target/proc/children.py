"""A process's children. psutil would read every process of the system to find them."""

import os

from rbsample.target.proc import procfs


def children_of(pid: int) -> list[int]:
    if not _kernel_lists_children():
        return _search_all_processes(pid)
    lists = (procfs.read(f"/proc/{pid}/task/{tid}/children") for tid in procfs.task_ids(pid))
    return [int(child) for text in lists for child in text.split()]


def newest_pid() -> int:
    """The last that the system has handed out, or 0."""
    return int(procfs.read("/proc/loadavg").rpartition(b" ")[2] or 0)


def parent_of(pid: int) -> int:
    """0 if there is no such process."""
    fields = procfs.read(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=2)
    return int(fields[1]) if fields else 0


def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _search_all_processes(pid: int) -> list[int]:
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.Error:
        return []
