"""Captures a thread's C stack at the moment at which its Ruby stack is copied, in the best way allowed.

A blocked thread holds still, and /proc says where. A running thread holds still while we are on its CPU.
If we may sample the kernel, a perf event records the registers with which it makes way for us. If not,
a timer samples it and wakes us, which stops it at much the same place.
"""

import mmap
import time
from typing import Protocol

from rbsample.native.capture.blocked import blocked_registers, run_count
from rbsample.native.capture.event_pool import EventPool
from rbsample.native.capture.registers import RSP
from rbsample.native.capture.stack import COPY_SIZE, Capture, Timing
from rbsample.native.capture.switch_event import SP_AT
from rbsample.native.capture.timer_event import Miss
from rbsample.native.merge import IN_KERNEL
from rbsample.profile.frames import Frame
from rbsample.target.process import LiveProcess
from rbsample.target.tasks import NOT_RUNNING

_ATTEMPTS = 3
_STEP_ASIDE_SECONDS = 30e-6


class Tick(Protocol):
    """What the sampler's core can do to the thread that it is reading. Its interface explains them."""

    def move_to_thread(self) -> bool: ...

    def recopy(self) -> bool: ...

    def displace(
        self, ring: int, page_size: int, sp_at: int, stack_size: int, /
    ) -> tuple[bytes, bytes] | None: ...


def capture(
    events: EventPool, tick: Tick, process: LiveProcess, tid: int, cpu: int
) -> Capture | Frame | None:
    """A marker says why there is no capture."""
    if cpu == NOT_RUNNING:
        return _as_blocked(tick, process, tid)
    return _by_displacing(events, tick, tid) or _by_timer(events, tick, process, tid)


def _as_blocked(tick: Tick, process: LiveProcess, tid: int) -> Capture | None:
    before = run_count(process.pid, tid)
    registers = blocked_registers(process.pid, tid)
    if not (registers and tick.recopy()):
        return None
    stack = process.memory.read_prefix(registers[RSP] or 0, COPY_SIZE)
    return Capture(registers, stack, Timing.SAME_MOMENT) if run_count(process.pid, tid) == before else None


def _by_displacing(events: EventPool, tick: Tick, tid: int) -> Capture | None:
    event = events.switches(tid)
    if not (event and events.may_sample_kernel):
        return None
    with event.enabled():
        for attempt in range(_ATTEMPTS):
            if attempt:
                time.sleep(_STEP_ASIDE_SECONDS)
            copied = tick.displace(event.address, mmap.PAGESIZE, SP_AT, COPY_SIZE)
            if copied and (registers := event.registers(copied[0])):
                return Capture(registers, copied[1], Timing.SAME_MOMENT)
    return None


def _by_timer(events: EventPool, tick: Tick, process: LiveProcess, tid: int) -> Capture | Frame | None:
    if (event := events.timer(tid)) is None:
        return None
    is_there = tick.move_to_thread()
    with event.firing() as is_prompt:
        is_copied = tick.recopy()
    sample = event.result()
    events.lost_records += event.take_lost()
    if not is_copied:
        return None
    if isinstance(sample, Miss):
        return IN_KERNEL if sample is Miss.IN_KERNEL else None
    registers, stack = sample
    # This also maps any untouched page, at which the kernel's copy would stop next time.
    now = process.memory.read_prefix(registers[RSP] or 0, COPY_SIZE)
    if is_prompt and is_there and stack and now.startswith(stack):
        return Capture(registers, now, Timing.SAME_STACK)
    return Capture(registers, stack, Timing.EARLIER)
