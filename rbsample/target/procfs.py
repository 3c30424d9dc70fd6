"""Small files of /proc, for what psutil does not tell. One that is gone or forbidden reads as empty."""

import os
import time
from typing import NamedTuple

_PF_KTHREAD = 0x00200000


class Stat(NamedTuple):
    state: str
    parent_pid: int
    is_kernel_thread: bool
    start_time: int

    @property
    def has_exited(self) -> bool:
        return self.state in "ZX"

    @property
    def age_seconds(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.start_time / os.sysconf("SC_CLK_TCK")


def read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def read_link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def stat(pid: int) -> Stat | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()  # the name before it may hold anything
    if not fields:
        return None
    return Stat(fields[0].decode(), int(fields[1]), bool(int(fields[6]) & _PF_KTHREAD), int(fields[19]))


def status(folder: str) -> dict[str, list[str]]:
    """The words of each line of the status file of a process or thread."""
    lines = read(f"{folder}/status").decode("latin-1").split("\n")
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines) if key}


def task_ids(pid: int) -> list[int]:
    """psutil would also open a file for each thread."""
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []
