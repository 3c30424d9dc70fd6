"""How much memory the target may take, and how much we can without putting it at risk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import psutil

from rbsample.target.files import open_regular
from rbsample.target.proc import procfs

NEAR_LIMIT = 0.9

_PROC = Path("/proc")
_MAX_FILE_SIZE = 1 << 16
_NO_LIMIT = 1 << 62  # version 1 writes a huge number


class _Files(NamedTuple):
    limit: str
    usage: str
    pinned: tuple[str, ...]  # the keys in memory.stat of what the kernel can't drop
    cache: str  # and of what it would drop first
    events: str


_VERSIONS = (
    _Files("memory.max", "memory.current", ("anon", "shmem"), "inactive_file", "memory.events"),
    _Files(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_rss", "total_shmem"),
        "total_inactive_file",
        "memory.oom_control",
    ),
)


class MemoryGroup(NamedTuple):
    """The cgroup with the lowest limit, of a process's own and those above it."""

    folder: Path
    limit: int
    files: _Files
    identity: tuple[int, int]  # the same for all of its processes, by whatever path they see it

    def used(self, at_least: float = 0) -> int:
        """Bytes, without the cache of files. 0 if unknown, or if a quick look shows less than `at_least`."""
        with suppress(OSError, ValueError, KeyError):
            if not at_least or int(_read(self.folder / self.files.usage)) >= at_least:
                figures = _figures(_read(self.folder / "memory.stat"))
                return sum(figures[key] for key in self.files.pinned)
        return 0


def free_memory(pid: int | None) -> int:
    """Of the machine, and of each cgroup in which the kernel might kill process `pid` for our excess.

    A container sees neither the target's cgroup nor the pod's, which holds both. The pod's limit is the
    sum of its containers' limits, so there we also stay within what the target's own container has left.
    """
    ours = _PROC / "self"
    groups = list(_cgroups(ours, seen_by=ours))
    if pid is not None and not any(_cgroups(target := _PROC / str(pid), seen_by=ours)):
        groups += _cgroups(target, seen_by=target)
    free = psutil.virtual_memory().available
    for group in groups:
        for files in _VERSIONS:
            with suppress(OSError, ValueError, KeyError):  # the other version, or no limit
                used = int(_read(group / files.usage)) - _figures(_read(group / "memory.stat"))[files.cache]
                free = min(free, int(_read(group / files.limit)) - used)
    return max(free, 0)


def memory_limit(pid: int) -> int | None:
    """The lowest limit of a process's cgroup and of those above it that can be seen."""
    group = limiting_group(memory_folders(pid))
    return group.limit if group else None


def memory_folders(pid: int) -> list[Path]:
    """Innermost first."""
    target = _PROC / str(pid)
    return list(_cgroups(target, seen_by=_PROC / "self")) or list(_cgroups(target, seen_by=target))


def limiting_group(folders: list[Path]) -> MemoryGroup | None:
    groups = []
    for folder in folders:
        for files in _VERSIONS:
            with suppress(OSError, ValueError):  # the other version, or no limit
                if 0 < (limit := int(_read(folder / files.limit))) < _NO_LIMIT:
                    status = folder.stat()
                    groups.append(MemoryGroup(folder, limit, files, (status.st_dev, status.st_ino)))
    return min(reversed(groups), key=lambda group: group.limit, default=None)


def oom_kills_in(folder: Path) -> int | None:
    for files in _VERSIONS:
        with suppress(OSError, ValueError, KeyError):
            return _figures(_read(folder / files.events))["oom_kill"]
    return None


def oom_kills() -> int:
    """On the whole machine. A container's own count goes with its last process."""
    return int(procfs.read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)


def _figures(text: str) -> dict[str, int]:
    return {key: int(value) for key, value in map(str.split, text.splitlines())}


def _cgroups(process: Path, seen_by: Path) -> Iterator[Path]:
    """The folders of a process's memory cgroup and of those above it, among the mounts of `seen_by`."""
    paths = {
        controller: path
        for _, controllers, path in (line.split(":", 2) for line in _lines(process / "cgroup"))
        for controller in controllers.split(",")
    }
    is_version_1 = "memory" in paths
    path = PurePath(paths.get("memory" if is_version_1 else "", ""))
    for line in _lines(seen_by / "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        is_memory = kind == "cgroup" and "memory" in options.split(",") if is_version_1 else kind == "cgroup2"
        # The kernel gives both paths from the root of our cgroup namespace, with ".." if they lie outside it.
        if is_memory and path.is_relative_to(root) and ".." not in (group := path.relative_to(root)).parts:
            yield from (seen_by / f"root{mount_point}" / each for each in (group, *group.parents))
            return


def _lines(path: Path) -> list[str]:
    return os.fsdecode(procfs.read(str(path))).split("\n")[:-1]


def _read(path: Path) -> str:
    """The target may have mounted anything over its cgroup."""
    if file := open_regular(str(path), _MAX_FILE_SIZE):
        with file:
            return file.read(_MAX_FILE_SIZE).decode()
    return ""
