"""How much memory we can take without putting the target at risk."""

from contextlib import suppress
from pathlib import Path

import psutil

from rbsample.target.proc import procfs

_CGROUPS = Path("/sys/fs/cgroup")
# The folder under the mount, the limit, the usage, and the key in memory.stat of cache that can be dropped.
_VERSION_2 = ("", "memory.max", "memory.current", "inactive_file")
_VERSION_1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def free_memory() -> int:
    """Of the machine, and within our cgroup: there the kernel would kill the target for our excess."""
    free = psutil.virtual_memory().available
    for line in procfs.read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, usage, cache = _VERSION_1 if controllers else _VERSION_2
        group = Path(path.lstrip("/"))
        for folder in (_CGROUPS / mount / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError, KeyError):  # no such group here, or no limit
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                used = int((folder / usage).read_text()) - int(stat[cache])
                free = min(free, int((folder / limit).read_text()) - used)
    return max(free, 0)
