"""Whether a process is still the one that we attached to."""

import ctypes
import os
import select
import struct
from contextlib import suppress

from rbsample.target import procfs

_poll = ctypes.PyDLL(None).poll  # keeps the GIL, unlike select.poll


class Liveness:
    """A pidfd names one process for good. Before Linux 5.3 its start time has to tell it from a successor."""

    def __init__(self, pid: int, start_time: int) -> None:
        self._pid = pid
        self._start_time = start_time
        self._descriptor: int | None = None
        with suppress(OSError, AttributeError):
            self._descriptor = os.pidfd_open(pid)
            self._request = ctypes.create_string_buffer(
                struct.pack("ihh", self._descriptor, select.POLLIN, 0)
            )
        if not self._has_same_start():
            self.close()

    def is_alive(self) -> bool:
        if self._descriptor is not None and (ready := _poll(self._request, 1, 0)) >= 0:
            return not ready
        return self._has_same_start()

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def _has_same_start(self) -> bool:
        stat = procfs.stat(self._pid)
        return stat is not None and not stat.has_exited and stat.start_time == self._start_time
