"""One sample of a running thread on request. This needs no privilege, but sees nothing of the kernel."""

import ctypes
import os
import random
import select
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

from rbsample.native.capture import perf_events as perf
from rbsample.native.capture.registers import Registers

_RING_SIZE = 64 << 10
_STACK_SIZE = 63 << 10
_RESET, _SET_PERIOD = 0x2403, 0x40082404

# We tend to get a thread's CPU just as it leaves the kernel. A random delay gets the sample away from that.
_DELAY_NS = (150_000, 450_000)
# If the timer finds the thread in the kernel, only our own timeout wakes us. The sooner after, the likelier
# that the Ruby stack is still that of the system call. So it is kept just long enough for most samples.
_FIRST_PATIENCE_NS, _MAX_PATIENCE_NS, _LESS_PATIENCE_NS, _MORE_PATIENCE_NS = 30_000, 100_000, 100, 8_000
_PROMPT_NS = 150_000
_SWITCH_NS = 12_000  # if we wake too early, the timer may fire while the thread is making way for us


class Miss(Enum):
    """Why there is no sample."""

    IN_KERNEL = auto()
    NOT_RUNNING = auto()


class TimerEvent(perf.Event):
    def __init__(self, tid: int) -> None:
        flags = perf.DISABLED | perf.USER_ONLY
        super().__init__(tid, perf.TASK_CLOCK, _DELAY_NS[1], flags, _RING_SIZE, _STACK_SIZE)
        self._poll = ctypes.create_string_buffer(struct.pack("<ihh", self.descriptor, select.POLLIN, 0))
        self._patience_ns = _FIRST_PATIENCE_NS
        self._delay_ns = self._tail = self._lost = 0
        self._is_loaded = False

    @contextmanager
    def firing(self) -> Iterator[bool]:
        """Begins when the timer has fired, or should have, and tells whether we woke in time for that."""
        self._delay_ns = random.randrange(*_DELAY_NS)
        timeout = struct.pack("<qq", 0, self._delay_ns + self._patience_ns)
        self.control(_SET_PERIOD, struct.pack("<Q", self._delay_ns))
        self.control(_RESET)
        perf.libc.ppoll(self._poll, 1, bytes(16), None)  # takes a wake-up that came too late last time
        # REFRESH allows one more sample, and the allowance stays until it is used.
        self.control(perf.ENABLE if self._is_loaded else perf.REFRESH, 1)
        self._is_loaded = True
        try:
            due_ns = time.monotonic_ns() + self._delay_ns
            perf.libc.ppoll(self._poll, 1, timeout, None)
            yield time.monotonic_ns() < due_ns + _PROMPT_NS
        finally:
            self.control(perf.DISABLE)

    def result(self) -> tuple[Registers, bytes] | Miss:
        """The registers and the stack of the last firing."""
        self._is_loaded = self.head() == self._tail
        if sample := self._drain():
            self._patience_ns = max(self._patience_ns - _LESS_PATIENCE_NS, 0)
            return sample
        ran_ns = int.from_bytes(os.read(self.descriptor, 8), "little")
        if ran_ns >= self._delay_ns + _SWITCH_NS:
            return Miss.IN_KERNEL
        if ran_ns > self._delay_ns - _MAX_PATIENCE_NS:
            self._patience_ns = min(self._patience_ns + _MORE_PATIENCE_NS, _MAX_PATIENCE_NS)
        return Miss.NOT_RUNNING

    def take_lost(self) -> int:
        """The records that the kernel has had no room for since the last call."""
        lost, self._lost = self._lost, 0
        return lost

    def _drain(self) -> tuple[Registers, bytes] | None:
        sample, head = None, self.head()
        while self._tail < head:
            kind, _, size = self.header(self._tail)
            if kind == perf.SAMPLE:
                sample = perf.parse_sample(self.body(self._tail, size))
            elif kind == perf.LOST:
                self._lost += perf.parse_lost(self.body(self._tail, size))
            self._tail += size or head - self._tail
        self.release(self._tail)
        return sample
