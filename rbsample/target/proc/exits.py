"""How a process ended that need not be our child."""

import fcntl
import os
import struct
from contextlib import suppress

from rbsample.target.proc import procfs

_FLAGS, _EXIT_STATUS = 6, 49  # among the fields of /proc/PID/stat that follow the name
_PF_EXITING = 4

_PIDFD_INFO = struct.Struct("=Q52xi")  # the mask of what is asked for or given, and the exit status
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8


def exit_code(pid: int, pidfd: int | None) -> int | None:
    """Negative for a signal. None while it runs, and before Linux 6.15 once its parent has waited for it."""
    status = _until_reaped(pid)
    if pidfd is not None:
        with suppress(OSError):
            info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            mask, final_status = _PIDFD_INFO.unpack(info)
            status = final_status if mask & _PIDFD_INFO_EXIT else status
    return None if status is None else -os.WTERMSIG(status) or os.WEXITSTATUS(status)


def _until_reaped(pid: int) -> int | None:
    fields = procfs.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    is_exiting = len(fields) > _EXIT_STATUS and int(fields[_FLAGS]) & _PF_EXITING
    return int(fields[_EXIT_STATUS]) if is_exiting else None
