"""How near a process is to its cgroup's limit, and whether the kernel has killed for want of memory."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rbsample.target.proc import procfs
from rbsample.target.proc.limits import _cgroups, _read

NEAR_LIMIT = 0.9

_NO_LIMIT = 1 << 62  # version 1 writes a huge number


class _Files(NamedTuple):
    limit: str
    usage: str
    pinned: tuple[str, ...]  # the keys in memory.stat of what the kernel can't drop
    events: str


_VERSIONS = (
    _Files("memory.max", "memory.current", ("anon", "shmem"), "memory.events"),
    _Files(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_rss", "total_shmem"), "memory.oom_control"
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


def memory_folders(pid: int) -> list[Path]:
    """Innermost first."""
    target = Path(f"/proc/{pid}")
    return list(_cgroups(target, seen_by=Path("/proc/self"))) or list(_cgroups(target, seen_by=target))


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
