"""How much memory the target may take, and how much we can without putting it at risk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

import psutil

from rbsample.target.files import open_regular
from rbsample.target.proc import procfs

_PROC = Path("/proc")
_MAX_FILE_SIZE = 1 << 16
_NO_LIMIT = 1 << 62  # version 1 writes a huge number
# The limit, the usage, and the key in memory.stat of cache that can be dropped.
_VERSION_2 = ("memory.max", "memory.current", "inactive_file")
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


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
        for limit, usage, cache in (_VERSION_2, _VERSION_1):
            with suppress(OSError, ValueError, KeyError):  # the other version, or no limit
                stat = dict(map(str.split, _read(group / "memory.stat").splitlines()))
                used = int(_read(group / usage)) - int(stat[cache])
                free = min(free, int(_read(group / limit)) - used)
    return max(free, 0)


def memory_limit(pid: int) -> int | None:
    """The lowest limit of a process's cgroup and of those above it that can be seen."""
    target, limits = _PROC / str(pid), []
    for group in list(_cgroups(target, seen_by=_PROC / "self")) or _cgroups(target, seen_by=target):
        for name, _, _ in (_VERSION_2, _VERSION_1):
            with suppress(OSError, ValueError):  # the other version, or no limit
                limits.append(int(_read(group / name)))
    return min((limit for limit in limits if limit < _NO_LIMIT), default=None)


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
