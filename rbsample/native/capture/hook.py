"""Captures a thread's C stack along with its Ruby stack, in the best way allowed.

A blocked thread holds still, and /proc says where. A running thread holds still while we are on its CPU.
If we may sample the kernel, a perf event records the registers with which it makes way for us. If not,
a timer samples it and wakes us, which stops it at much the same place.
"""

import mmap
import time
from typing import NamedTuple, Protocol

from rbsample.native.capture.blocked import blocked_registers, run_count
from rbsample.native.capture.event_pool import EventPool
from rbsample.native.capture.registers import SP, WORD_MASK, Registers
from rbsample.native.capture.stack import COPY_SIZE, Capture, Timing
from rbsample.native.capture.switch_event import SP_AT, SwitchEvent, switched_out_registers
from rbsample.native.capture.timer_event import Miss, TimerEvent
from rbsample.native.markers import IN_KERNEL
from rbsample.profile.frames import Frame
from rbsample.target.process import LiveProcess

_ATTEMPTS = 3
_RECORD_BYTES = 256  # that the core puts before a C stack
_STEP_ASIDE_SECONDS = 30e-6


class CoreCalls(Protocol):
    """What the sampler can do to the thread that it is reading."""

    def move_to_thread(self) -> bool:
        """Moves us to its CPU, at normal priority."""

    def recopy(self) -> bool:
        """Copies it again. False if that failed, or the thread has taken or left the GVL."""

    def displace(self, ring: int, page_size: int, sp_at: int, stack_size: int, limit: int, /) -> bytes | None:
        """Copies it again from its CPU. Gives the newest records of a perf ring, and then its C stack.

        The ring is one page, written backward, at an address of ours. The stack pointer is at `sp_at` in it.
        A core that stays on the CPU between ticks may repeat this in place of calling the hook, while fewer
        than `limit` bytes have been written. Unless that is 0, the ring must last until the hook is next
        called or the run ends.
        """


class Subject(NamedTuple):
    """The thread that the core is reading."""

    core: CoreCalls
    process: LiveProcess
    tid: int
    vm_stack: int  # where its Ruby stack begins

    def c_stack(self, registers: Registers) -> bytes:
        """A thread's Ruby stack can be a megabyte within its C stack, and the copy stops short of that."""
        sp = registers[SP] or 0
        return self.process.memory.read_prefix(sp, min((self.vm_stack - sp) & WORD_MASK, COPY_SIZE))


def capture_blocked(subject: Subject) -> Capture | None:
    pid, tid = subject.process.pid, subject.tid
    before = run_count(pid, tid)
    registers = blocked_registers(pid, tid)
    if not (registers and subject.core.recopy()):
        return None
    stack = subject.c_stack(registers)
    return Capture(registers, stack, Timing.EXACT) if run_count(pid, tid) == before else None


def capture_running(subject: Subject, pool: EventPool) -> Capture | Frame | None:
    """Of a thread that is on a CPU or queued for one. A marker says why there is no capture."""
    with pool.capturing(subject.process.pid, subject.tid) as events:
        if events is None:
            return None
        if switches := pool.switches(events):
            limit = switches.renewal_due_at() if events.are_kept else 0
            for _ in range(_ATTEMPTS):
                copied = subject.core.displace(switches.address, mmap.PAGESIZE, SP_AT, COPY_SIZE, limit)
                if copied is None:
                    break
                if (captured := parse_displaced(copied)) and switches.is_on():
                    return captured
                time.sleep(_STEP_ASIDE_SECONDS)
            else:  # it has been queued since before the event was opened, so a timer would not fire either
                return None
            if captured := _while_switched_out(subject, switches):
                return captured
        timer = pool.timer(events)
        return _by_timer(subject, timer, pool) if timer else None


def parse_displaced(copied: bytes) -> Capture | None:
    registers = switched_out_registers(copied[:_RECORD_BYTES])
    return Capture(registers, copied[_RECORD_BYTES:], Timing.EXACT) if registers else None


def _while_switched_out(subject: Subject, event: SwitchEvent) -> Capture | None:
    """From any CPU, of a thread that happens to be off its own."""
    head = event.head()
    registers = switched_out_registers(event.newest(head))
    if not (registers and event.is_on() and subject.core.recopy()):
        return None
    stack = subject.c_stack(registers)
    return Capture(registers, stack, Timing.EXACT) if event.head() == head else None


def _by_timer(subject: Subject, event: TimerEvent, pool: EventPool) -> Capture | Frame | None:
    is_there = subject.core.move_to_thread()
    with event.firing() as is_prompt:
        is_copied = subject.core.recopy()
    sample = event.result()
    pool.lost_records += event.take_lost()
    if not is_copied:
        return None
    if isinstance(sample, Miss):
        return IN_KERNEL if sample is Miss.IN_KERNEL else None
    registers, stack = sample
    # This also maps any untouched page, at which the kernel's copy would stop next time.
    now = subject.c_stack(registers)
    if is_prompt and is_there and stack and now and now.startswith(stack[: len(now)]):
        return Capture(registers, now, Timing.SAME_STACK)
    return Capture(registers, stack, Timing.EARLIER)
