"""Reading a thread from its own CPU, so that it can't move, within a budget of its time and that CPU's.

Ruby pushes a frame in nanoseconds. Seen from another CPU such a stack tears, and retrying until it holds
still favours the frames that hold still. While we run on its CPU it merely waits its turn. Only this
thread's own scheduling is ever changed. Twin of affinity.c, which can also afford to stay between ticks.
"""

import ctypes
import gc
import os
import struct
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress

from rbsample.sampling.interface import Settings
from rbsample.target.proc.tasks import NOT_RUNNING

# What a second pays off, the largest debt and one more hold come to less than 5% of that second.
_WAIT_PER_HOLD = 22
_MAX_DEBT_NS = 3_500_000
_PACED_DEBT_NS = 2_000_000  # above this the next tick waits, so that the rest is left for use within a tick
_MAX_BUDGETS = 512
_MOVE_NS = 21_000  # the kernel's work to move us there and back, beyond what our CPU clock is charged
_QUEUE_DISCOUNT = 12  # waiting for our turn on a CPU costs the target nothing, but makes ticks late
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NS = 300_000  # shorter than the target's, which is at least 700 µs
_PR_SET_TIMERSLACK = 29

_libc = ctypes.PyDLL(None)


def current_cpu() -> int:
    return int(_libc.sched_getcpu())


class Affinity:
    """Belongs to the thread that made it."""

    def __init__(self, settings: Settings, counters: Counter[str]) -> None:
        self.next_tick_ns = 0  # the earliest that the budget allows
        self._counters = counters
        self._keeps_off = settings.keeps_off
        self._allowed = os.sched_getaffinity(0)
        self._cpu = self._avoided = NOT_RUNNING
        self._may_raise = _libc.sched_getscheduler(0) == os.SCHED_OTHER and not settings.keeps_off
        self.is_raised = self._has_paused_gc = False
        self._since_ns = 0  # by our CPU clock, which stands still while we wait for Python's GIL
        self._held: tuple[Hashable, ...] = ()  # the CPU, the thread, and its GVL if it has one
        self._paid_off_ns: Counter[Hashable] = Counter()  # when each will have earned all that we have taken
        if self._may_raise and settings.has_own_thread:
            _ask_for_prompt_wakes()

    def enter(self, cpu: int, waiters: list[Hashable], may_raise: bool) -> bool:
        """False if that CPU is not ours to use, or not now. `waiters` take their budgets from CPU to CPU."""
        if cpu == self._cpu:
            return True
        self.leave()
        if cpu not in self._allowed:
            return False
        now, self._held = time.monotonic_ns(), (cpu, *waiters)
        if self._keeps_off or self._all_paid_off_ns() - now > _MAX_DEBT_NS * _WAIT_PER_HOLD:
            if self._avoided != cpu:
                self._avoid(cpu)
            return False
        if may_raise and self._may_raise:
            self._raise_priority()
        self._cpu, self._since_ns = cpu, time.thread_time_ns()
        try:
            os.sched_setaffinity(0, (cpu,))
        except OSError:
            self._allowed.discard(cpu)
            self.leave()
            return False
        if not self.is_raised:
            self._charge((time.monotonic_ns() - now) // _QUEUE_DISCOUNT)
        self._counters["cpu_moves"] += 1
        return True

    def leave(self) -> None:
        if self._cpu == NOT_RUNNING:
            return
        self._avoid(self._cpu)
        self._end_hold()
        self._cpu = NOT_RUNNING
        if self.is_raised:
            self.is_raised = False
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        if self._has_paused_gc:
            self._has_paused_gc = False
            gc.enable()

    def pause(self, nanoseconds: int) -> None:
        """Lets the thread run."""
        if self._cpu != NOT_RUNNING:
            self._end_hold()
        self._since_ns = time.thread_time_ns()
        time.sleep(nanoseconds / 1e9)

    def close(self) -> None:
        self.leave()
        if self._avoided != NOT_RUNNING:
            self._avoid(NOT_RUNNING)

    def _raise_priority(self) -> None:
        """Without it, arriving on a busy CPU can mean waiting out the thread's time slice."""
        try:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        except OSError:
            self._may_raise = False
            return
        self.is_raised, self._has_paused_gc = True, gc.isenabled()
        gc.disable()  # one of Python's own collections would outlast a hold many times over

    def _avoid(self, cpu: int) -> None:
        self._avoided = cpu
        with suppress(OSError):
            os.sched_setaffinity(0, self._allowed - {cpu} or self._allowed)

    def _end_hold(self) -> None:
        held = time.thread_time_ns() - self._since_ns + _MOVE_NS
        if self.is_raised:
            self._counters["held_ns"] += held
            self._counters["longest_hold_ns"] = max(self._counters["longest_hold_ns"], held)
        self._charge(held)

    def _all_paid_off_ns(self) -> int:
        return max(self._paid_off_ns[each] for each in self._held)

    def _charge(self, cost_ns: int) -> None:
        """Each nanosecond of a hold must be paid off by waiting."""
        now, wait_ns = time.monotonic_ns(), min(cost_ns, _MAX_DEBT_NS) * _WAIT_PER_HOLD
        if len(self._paid_off_ns) > _MAX_BUDGETS:
            self._paid_off_ns = Counter({each: at for each, at in self._paid_off_ns.items() if at > now})
        for each in self._held:
            self._paid_off_ns[each] = max(self._paid_off_ns[each], now) + wait_ns
        self.next_tick_ns = max(self.next_tick_ns, self._all_paid_off_ns() - _PACED_DEBT_NS * _WAIT_PER_HOLD)


def _ask_for_prompt_wakes() -> None:
    """Since Linux 6.12 a thread with a short time slice runs as soon as it wakes. Anyone may ask for one."""
    _libc.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1000), 0, 0, 0)
    if number := _SCHED_SETATTR.get(os.uname().machine):
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SLICE_NS, 0, 0)
        _libc.syscall(ctypes.c_long(number), ctypes.c_long(0), attributes, ctypes.c_long(0))
