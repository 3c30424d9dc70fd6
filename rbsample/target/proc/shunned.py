"""The processes that blocked a read before we last started anew, and so are not to be touched again."""

import os

from rbsample.target.proc import procfs

_VARIABLE = "RBSAMPLE_SHUNNED"  # the environment outlasts an exec
_START_FIELD = 19  # of /proc/PID/stat, after the name


def shun(pid: int) -> None:
    living = (entry for entry in _entries() if entry == _entry_of(entry.partition(":")[0]))
    os.environ[_VARIABLE] = " ".join([*living, _entry_of(pid)])


def is_shunned(pid: int) -> bool:
    return bool(entries := _entries()) and _entry_of(pid) in entries


def _entries() -> list[str]:
    return os.environ.get(_VARIABLE, "").split()


def _entry_of(pid: int | str) -> str:
    """Its start tells it from a later process with the same pid."""
    fields = procfs.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return f"{pid}:{int(fields[_START_FIELD]) if fields else ''}"
