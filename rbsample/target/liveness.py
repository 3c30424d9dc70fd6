"""Whether a process is still the one that we attached to."""

import ctypes
import os
import select
import struct

from rbsample.target import procfs

_SYS_PIDFD_OPEN = 434  # on every processor; some builds of Python lack os.pidfd_open

_libc = ctypes.PyDLL(None)  # keeps the GIL, unlike select.poll


def _open_pidfd(pid: int) -> int:
    return int(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


class Liveness:
    """A pidfd names one process for good. Before Linux 5.3 its start time has to tell it from a successor."""

    def __init__(self, pid: int, start_time: int) -> None:
        self._pid = pid
        self._start_time = start_time
        self._descriptor: int | None = None
        if (descriptor := _open_pidfd(pid)) >= 0:
            self._descriptor = descriptor
            self._request = ctypes.create_string_buffer(
                struct.pack("ihh", self._descriptor, select.POLLIN, 0)
            )
        if not self._has_same_start():
            self.close()

    def is_alive(self) -> bool:
        if self._descriptor is not None and (ready := _libc.poll(self._request, 1, 0)) >= 0:
            return not ready
        return self._has_same_start()

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def _has_same_start(self) -> bool:
        stat = procfs.stat(self._pid)
        return stat is not None and not stat.has_exited and stat.start_time == self._start_time
