"""One sample of a running thread on request. This needs no privilege, but sees nothing of the kernel."""

import ctypes
import os
import select
import struct
from enum import Enum, auto

from rbsample.native import perf_events as perf
from rbsample.native.registers import Registers

_RING_SIZE = 64 << 10
_STACK_SIZE = 63 << 10
_ENABLE, _DISABLE, _RESET, _SET_PERIOD = 0x2400, 0x2401, 0x2403, 0x40082404


class Miss(Enum):
    """Why there is no sample."""

    IN_KERNEL = auto()
    JUST_SHORT = auto()  # the thread ran for nearly all of the delay
    NOT_RUNNING = auto()


class TimerEvent(perf.Event):
    def __init__(self, tid: int) -> None:
        flags = perf.DISABLED | perf.EXCLUDE_KERNEL | perf.EXCLUDE_HYPERVISOR
        super().__init__(tid, perf.TASK_CLOCK, 1_000_000, flags, _RING_SIZE, _STACK_SIZE)
        self.lost = 0
        self._tail = 0
        self._poll = ctypes.create_string_buffer(struct.pack("<ihh", self.descriptor, select.POLLIN, 0))

    def wait(self, delay_ns: int, patience_ns: int) -> None:
        """Sleeps until the thread has run for `delay_ns` and is sampled, or for `patience_ns` longer.

        On the thread's own CPU, waking stops it where it was sampled.
        """
        timeout = struct.pack("<qq", 0, delay_ns + patience_ns)
        self._control(_SET_PERIOD, struct.pack("<Q", delay_ns))
        self._control(_RESET)
        perf.libc.ppoll(self._poll, 1, bytes(16), None)  # takes a wake-up that came too late last time
        self._control(_ENABLE)
        perf.libc.ppoll(self._poll, 1, timeout, None)

    def finish(self, delay_ns: int) -> tuple[Registers, bytes] | Miss:
        """The registers and the stack that `wait` waited for."""
        self._control(_DISABLE)
        sample, head = None, self.head()
        while self._tail < head:
            kind, _, size = self.header(self._tail)
            if kind == perf.SAMPLE:
                sample = perf.parse_sample(self.body(self._tail, size))
            elif kind == perf.LOST:
                self.lost += perf.parse_lost(self.body(self._tail, size))
            self._tail += size or head - self._tail
        self.release(self._tail)
        if sample:
            return sample
        ran_ns = int.from_bytes(os.read(self.descriptor, 8), "little")
        if ran_ns >= delay_ns:
            return Miss.IN_KERNEL
        return Miss.JUST_SHORT if ran_ns > delay_ns * 0.8 else Miss.NOT_RUNNING

    def _control(self, request: int, argument: bytes | None = None) -> None:
        perf.libc.ioctl(self.descriptor, ctypes.c_ulong(request), argument)
