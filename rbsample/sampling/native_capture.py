"""Captures a thread's C stack at the moment at which its Ruby stack is copied, in the best way allowed.

A blocked thread holds still, and /proc says where. A running thread holds still while we are on its CPU.
If we may sample the kernel, a perf event has recorded the registers with which it made way for us. If not,
a timer samples it and wakes us, which stops it at much the same place.
"""

import time
from collections.abc import Callable

from rbsample.native.capture.blocked import blocked_registers, run_count
from rbsample.native.capture.event_pool import EventPool
from rbsample.native.capture.registers import RSP, Registers
from rbsample.native.capture.stack import Capture, CStackCopier, Timing
from rbsample.native.capture.switch_event import SwitchEvent
from rbsample.native.capture.timer_event import Miss
from rbsample.native.merge import IN_KERNEL, NOT_CAPTURED
from rbsample.profile.frames import Frame
from rbsample.sampling.seat import NOWHERE, Seat
from rbsample.sampling.sighting import Sighting
from rbsample.target.process import LiveProcess
from rbsample.target.tasks import NOT_RUNNING, Tasks

_ATTEMPTS = 3
_STEP_ASIDE_SECONDS = 30e-6

Mark = tuple[SwitchEvent | None, object]  # the same for as long as a thread that is off its CPU stays off
Captured = tuple[Capture | Frame, Mark | None]  # a marker if there is no capture; no mark if it runs on


class Capturer:
    def __init__(
        self,
        process: LiveProcess,
        tasks: Tasks,
        events: EventPool,
        seat: Seat,
        sight: Callable[[Sighting], None],
    ) -> None:
        """`sight` copies a thread's Ruby stack and finds its CPU."""
        self._process = process
        self._copier = CStackCopier(process.memory)
        self._events = events
        self._seat = seat
        self._sight = sight
        self._tasks = tasks
        self._displaced: tuple[int, SwitchEvent, int] | None = None  # a tid, its event and the head of that

    def mark(self, tid: int) -> Mark:
        event = self._events.switches(tid)
        return (event, event.head()) if event else (None, run_count(self._process.pid, tid))

    def approach(self, sighting: Sighting) -> Mark:
        """Before a thread is sighted. One that ran last time likely runs still, and in the same place."""
        self._displaced = None
        event = self._events.switches(sighting.tid)
        may_move = (
            sighting.cpu != NOT_RUNNING and self._events.may_sample_kernel and self._seat.moves_promptly
        )
        if not (event and may_move and self._seat.take(sighting.cpu)):
            return self.mark(sighting.tid)
        if event.is_preempted(head := event.head()):
            self._displaced = sighting.tid, event, head
        return event, head

    def running_on(self, tid: int) -> int:
        """Asking /proc would keep a thread that we have displaced waiting for longer."""
        if self._displaced and self._seat.cpu != NOWHERE:
            displaced, event, head = self._displaced
            if tid == displaced and event.head() == head:
                return self._seat.cpu
        return self._tasks.running_on(tid)

    def capture(self, sighting: Sighting, before: Mark | None) -> Captured:
        """For a thread that was sighted just now, and approached before that. It may be sighted again."""
        first = sighting.copy, sighting.cpu, sighting.status, sighting.is_exact
        if before and (captured := self._as_switched_out(sighting, before)):
            return captured
        if sighting.cpu == NOT_RUNNING:
            captured = self._as_blocked(sighting)
        else:
            captured = self._by_displacing(sighting) or self._by_timer(sighting)
        if captured:
            return captured
        # If it has blocked meanwhile, taking that would undercount short bursts.
        sighting.copy, sighting.cpu, sighting.status, sighting.is_exact = first
        return NOT_CAPTURED, None

    def _as_blocked(self, sighting: Sighting) -> Captured | None:
        mark = self.mark(sighting.tid)
        registers = blocked_registers(self._process.pid, sighting.tid)
        self._sight(sighting)
        return (
            self._if_still(sighting, registers, mark) if registers else self._as_switched_out(sighting, mark)
        )

    def _by_displacing(self, sighting: Sighting) -> Captured | None:
        event = self._events.switches(sighting.tid)
        for _ in range(_ATTEMPTS if self._events.may_sample_kernel else 0):
            if not (event and self._seat.take(sighting.cpu)):
                break
            if not event.registers(event.head()):  # it has moved on, or left before the event was open
                time.sleep(_STEP_ASIDE_SECONDS)
            mark = self.mark(sighting.tid)
            self._sight(sighting)
            if sighting.cpu == NOT_RUNNING:
                break
            if captured := self._as_switched_out(sighting, mark):
                return captured
        return None

    def _as_switched_out(self, sighting: Sighting, mark: Mark) -> Captured | None:
        event, head = mark
        registers = event.registers(head) if event and isinstance(head, int) else None
        return self._if_still(sighting, registers, mark) if registers else None

    def _if_still(self, sighting: Sighting, registers: Registers, mark: Mark) -> Captured | None:
        stack = self._copier.copy(registers[RSP] or 0)
        if mark != self.mark(sighting.tid):
            return None
        sighting.is_exact = True
        return Capture(registers, stack, Timing.SAME_MOMENT), mark

    def _by_timer(self, sighting: Sighting) -> Captured | None:
        event = self._events.timer(sighting.tid) if sighting.cpu != NOT_RUNNING else None
        if event is None:
            return None
        self._seat.take(sighting.cpu)
        with event.firing() as is_prompt:
            self._sight(sighting)
        sample = event.result()
        self._events.lost_records += event.take_lost()
        if isinstance(sample, Miss):
            return (IN_KERNEL, None) if sample is Miss.IN_KERNEL and sighting.cpu != NOT_RUNNING else None
        registers, stack = sample
        # This also maps any untouched page, at which the kernel's copy would stop next time.
        now = self._copier.copy(registers[RSP] or 0)
        if is_prompt and sighting.cpu == self._seat.cpu and stack and now.startswith(stack):
            return Capture(registers, now, Timing.SAME_STACK), None
        return Capture(registers, stack, Timing.EARLIER), None
