"""The sampling loop: sleep, copy, interpret, hand on."""

import time
from collections.abc import Callable
from enum import Enum

from rbsample.profile.model import LATE, Batch, Header
from rbsample.ruby.vm import Vm
from rbsample.sampling.clock import Clock, Tick
from rbsample.sampling.collector import Collector
from rbsample.sampling.member import Member
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.seat import NOWHERE, Seat
from rbsample.sampling.tree import ProcessTree

_BATCH_NS = 500_000_000
_LONGEST_SLEEP_NS = 50_000_000
_DESCRIBE_EVERY = 4  # batches

# Staying on a thread's CPU between ticks saves moving there and back, but the thread then waits for all of
# our work and not just for the copy. So we stay while that is little, or is less than the moves would be.
_SHARE_WORTH_STAYING_FOR = 0.01
_COST_OF_MOVING_NS = 100_000
_MAX_SHARE = 0.25


class Ending(Enum):
    DURATION = "duration"
    STOPPED = "stopped"
    TARGET_EXITED = "target exited"


class Loop:
    """Made and run on the sampling thread."""

    def __init__(
        self, root: Member, vm: Vm | None, options: SamplerOptions, emit: Callable[[Batch], None]
    ) -> None:
        self.seat = Seat()
        self.seat.ask_for_prompt_wakes()
        self.tree = ProcessTree(root, options, self.seat)
        self._options = options
        self._emit = emit
        self._clock = Clock(round(1e9 / options.rate))
        self._start_unix_ns = time.time_ns()
        self._start_ns = time.monotonic_ns()
        self.collector = self.new_collector(Header(self._start_unix_ns, self._clock.period_ns), 0)
        self._batches = 0
        self._work_ns = 0.0  # of a tick, on average, without the copying
        if vm:
            root.adopt(vm, self.seat, self.collector)

    def run(self, should_stop: Callable[[], bool]) -> Ending:
        try:
            return self._run(should_stop)
        finally:
            self.seat.leave()
            self.hand_on()
            self.tree.close()

    def take_tick(self, tick: Tick) -> None:
        collector, seat = self.collector, self.seat
        seat.is_wanted = False
        looks = [(member, member.look(collector)) for member in self.tree.members]
        if seat.cpu != NOWHERE and not self._is_worth_staying():
            seat.leave()
        started = time.thread_time_ns() if seat.is_wanted else 0
        for member, sightings in looks:
            member.record(sightings, collector)
        collector.tick(tick)
        if started:
            self._work_ns += (time.thread_time_ns() - started - self._work_ns) / 16
        if seat.cpu != NOWHERE and not self._is_worth_staying():
            seat.leave()

    def new_collector(self, header: Header, origin_ns: int) -> Collector:
        return Collector(header, origin_ns)

    def hand_on(self) -> None:
        self._emit(self.collector.take_batch())

    def begin_profile(self, origin_ns: int) -> None:
        header = Header(self._start_unix_ns + origin_ns, self._clock.period_ns)
        self.collector = self.new_collector(header, origin_ns)
        for member in self.tree.members:
            member.report_to(self.collector)

    def _run(self, should_stop: Callable[[], bool]) -> Ending:
        options, tree = self._options, self.tree
        end_ns = None if options.duration is None else round(options.duration * 1e9)
        rotate_ns = round(options.rotate * 1e9) if options.rotate else 0
        batch_at = _BATCH_NS
        profile_number = covered_ns = 0
        while True:
            tick = self._clock.next_tick(self._now())
            slot_ns = tick.end_ns - self._clock.period_ns
            is_last = end_ns is not None and slot_ns >= end_ns - self._clock.period_ns // 2 and covered_ns > 0
            if is_last and tick.missed:
                self._count_missed_to(end_ns, covered_ns)
            now = self._now()
            due_ns = (end_ns or 0) if is_last else tick.due_ns
            while True:
                if should_stop():
                    return Ending.STOPPED
                if now >= batch_at:
                    batch_at = now + _BATCH_NS
                    self._finish_batch()
                if now < due_ns:
                    wake_ns = min(due_ns, now + _LONGEST_SLEEP_NS)
                    time.sleep((wake_ns - now) / 1e9)
                    now = self._now()
                    self.seat.note_wake(now - wake_ns)
                if now >= tree.due_ns:
                    tree.update(now, self.collector)
                    if tree.is_over:
                        return Ending.TARGET_EXITED
                if now >= due_ns:
                    break
            if is_last:
                return Ending.DURATION
            if rotate_ns and slot_ns // rotate_ns > profile_number:
                profile_number = slot_ns // rotate_ns
                self.hand_on()
                self.begin_profile(max(covered_ns, tick.start_ns))
            self.take_tick(tick)
            covered_ns = tick.end_ns

    def _count_missed_to(self, end_ns: int | None, covered_ns: int) -> None:
        self.collector.count(LATE, max((end_ns or 0) - covered_ns, 0) // self._clock.period_ns)

    def _finish_batch(self) -> None:
        self._batches += 1
        if self._batches % _DESCRIBE_EVERY == 1:
            for member in self.tree.members:
                member.describe(self.collector)
        self.hand_on()

    def _now(self) -> int:
        return time.monotonic_ns() - self._start_ns

    def _is_worth_staying(self) -> bool:
        seat = self.seat
        if not (seat.is_wanted and seat.wakes_promptly):
            return False
        share = self._work_ns / self._clock.period_ns
        is_little = share < _SHARE_WORTH_STAYING_FOR or self._work_ns < _COST_OF_MOVING_NS
        # Without priority a move can take milliseconds, which only a low rate has room for.
        can_come_back = seat.moves_promptly or self._clock.period_ns >= 4_000_000
        return share < _MAX_SHARE and (is_little or not can_come_back)
