"""Reading from the CPU that a thread runs on, so that it can't move while it is read.

Ruby pushes a frame in nanoseconds. Seen from another CPU such a stack tears, and retrying until it holds
still favours the frames that hold still. While we run on its CPU it merely waits its turn, as for any
other program. Only this thread's own scheduling is ever changed.
"""

import ctypes
import os
import struct
import time
from contextlib import suppress

NOWHERE = -1

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NS = 300_000  # shorter than the target's, which is at least 700 µs, yet long enough for a tick
_PR_SET_TIMERSLACK = 29
_WAITING_SHARE = 0.25  # of all time, at most
_MAX_CREDIT_NS = 20_000_000


class Seat:
    """Belongs to the thread that made it."""

    def __init__(self) -> None:
        self.cpu = NOWHERE
        self.is_wanted = False  # since the caller last cleared this
        self.refusals = 0
        self._allowed = os.sched_getaffinity(0)
        self._policy = os.sched_getscheduler(0)
        self._may_go_first = self._policy == os.SCHED_OTHER
        self._goes_first = False
        self._credit_ns = float(_MAX_CREDIT_NS)
        self._credited_at = time.monotonic_ns()

    def ask_for_prompt_wakes(self) -> None:
        """Since Linux 6.12 a thread with a short time slice runs as soon as it wakes. Anyone may ask."""
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1000), 0, 0, 0)
        number = _SCHED_SETATTR.get(os.uname().machine)
        if number and self._policy == os.SCHED_OTHER:
            nice = os.getpriority(os.PRIO_PROCESS, 0)
            attributes = struct.pack("IIQiIQQQ", 48, self._policy, 0, nice, 0, _SLICE_NS, 0, 0)
            libc.syscall(ctypes.c_long(number), ctypes.c_long(0), attributes, ctypes.c_long(0))

    @property
    def moves_promptly(self) -> bool:
        return self._may_go_first

    def take(self, cpu: int) -> bool:
        """False if that CPU is not ours to use, or if moving has lately meant too much waiting."""
        self.is_wanted = True
        if cpu == self.cpu:
            return True
        now = time.monotonic_ns()
        self._credit_ns = min(self._credit_ns + (now - self._credited_at) * _WAITING_SHARE, _MAX_CREDIT_NS)
        self._credited_at = now
        if cpu not in self._allowed or self._credit_ns < 0:
            self.refusals += 1
            return False
        self._go_first()
        try:
            os.sched_setaffinity(0, (cpu,))
        except OSError:
            self._allowed.discard(cpu)
            self.leave()  # or we would keep the priority
            return False
        self.cpu = cpu
        self._credit_ns -= time.monotonic_ns() - now
        return True

    def leave(self) -> None:
        with suppress(OSError):
            if self.cpu != NOWHERE:
                if others := self._allowed - {self.cpu}:
                    os.sched_setaffinity(0, others)
                os.sched_setaffinity(0, self._allowed)
        self.cpu = NOWHERE
        if self._goes_first:
            self._goes_first = False
            with suppress(OSError):
                os.sched_setscheduler(0, self._policy, os.sched_param(0))

    def _go_first(self) -> None:
        """Without real-time priority, arriving on a busy CPU can mean waiting out the thread's time slice."""
        if self._may_go_first and not self._goes_first:
            try:
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
                self._goes_first = True
            except OSError:
                self._may_go_first = False
