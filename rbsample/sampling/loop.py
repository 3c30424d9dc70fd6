"""The sampling loop: sleep, copy, interpret, hand on."""

import time
from collections.abc import Callable
from enum import Enum

from rbsample.profile.model import LATE, Batch, Header
from rbsample.ruby.vm import Vm
from rbsample.sampling.clock import Clock, Tick
from rbsample.sampling.coasting import coast
from rbsample.sampling.collector import Collector
from rbsample.sampling.member import Member
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.seat import NOWHERE, Seat
from rbsample.sampling.sighting import Sighting
from rbsample.sampling.staying import Staying
from rbsample.sampling.tree import ProcessTree

_BATCH_NS = 500_000_000
_CHORE_SLACK_NS = 12_000_000  # a chore waits this long for a tick, instead of waking us for itself
_BREATHER_NS = 300_000
_COAST_TICKS = 32
_LONGEST_COASTING_PERIOD_NS = 100_000_000  # a request to stop waits for the next tick
_NEVER = 1 << 62
_REFUSALS_WORTH_A_NOTE = 20  # a batch, on average
_DESCRIBE_EVERY = 4  # batches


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
        self._batches = self._chores_at_ns = 0
        self._batch_at_ns = _BATCH_NS
        self._has_noted_refusals = False
        self._should_stop: Callable[[], bool] = lambda: False
        self._staying = Staying(self.seat, self._clock.period_ns)
        self._may_coast = not options.subprocesses and self._clock.period_ns <= _LONGEST_COASTING_PERIOD_NS
        if vm:
            root.adopt(vm, self.seat, self.collector)

    def run(self, should_stop: Callable[[], bool]) -> Ending:
        self._should_stop = should_stop
        try:
            return self._run()
        finally:
            self.seat.leave()
            self.hand_on()
            self.tree.close()

    def take_tick(self, tick: Tick) -> None:
        collector, seat = self.collector, self.seat
        seat.is_wanted = False
        looks = []
        for member in self.tree.members:
            if sightings := member.look(collector):
                looks.append((member, sightings))
        if looks or seat.cpu != NOWHERE:
            self._staying.do_after_copying(lambda: self._record(looks))
        collector.tick(tick)

    def new_collector(self, header: Header, origin_ns: int) -> Collector:
        return Collector(header, origin_ns)

    def hand_on(self) -> None:
        self._emit(self.collector.take_batch())

    def begin_profile(self, origin_ns: int) -> None:
        header = Header(self._start_unix_ns + origin_ns, self._clock.period_ns)
        self.collector = self.new_collector(header, origin_ns)
        for member in self.tree.members:
            member.report_to(self.collector)

    def _run(self) -> Ending:
        options, clock = self._options, self._clock
        period_ns = clock.period_ns
        end_ns = _NEVER if options.duration is None else max(round(options.duration * 1e9), period_ns)
        rotate_ns = round(options.rotate * 1e9) if options.rotate else _NEVER
        rotate_at_ns = rotate_ns
        while True:
            now_ns, covered_ns = time.monotonic_ns() - self._start_ns, clock.reached_ns
            tick = clock.next_tick(now_ns)
            if tick.end_ns - period_ns // 2 > end_ns:
                if (missed := (end_ns - covered_ns) // period_ns) > 0:
                    self.collector.count(LATE, missed)
                return self._wait(now_ns, end_ns) or Ending.DURATION
            due_ns = tick.due_ns
            if self.seat.cpu != NOWHERE:  # the thread must get to run, or the scheduler makes us wait for it
                due_ns = max(due_ns, now_ns + min(_BREATHER_NS, period_ns // 3))
            if ending := self._wait(now_ns, due_ns):
                return ending
            if tick.end_ns - period_ns >= rotate_at_ns:
                rotate_at_ns = ((tick.end_ns - period_ns) // rotate_ns + 1) * rotate_ns
                self.hand_on()
                self.begin_profile(max(covered_ns, tick.start_ns))
            self.take_tick(tick)
            self._coast(min(end_ns, rotate_at_ns, self._batch_at_ns))

    def _coast(self, until_ns: int) -> None:
        """Takes the ticks of a lone, steady thread."""
        clock, reader = self._clock, self.tree.root.reader
        probe = reader.steady_probe() if reader and self._may_coast and self.seat.cpu == NOWHERE else None
        if probe is None:
            return
        coming = clock.coming_moments(min(until_ns, clock.reached_ns + _COAST_TICKS * clock.period_ns))
        moments = [(self._start_ns + ns) / 1e9 for ns in coming]
        ticks, is_news = coast(moments, clock.period_ns / 1e9, probe, self._should_stop)
        if ticks:
            self.collector.tick(clock.take(ticks), ticks)
        if is_news:
            self.take_tick(clock.take(1))

    def _wait(self, now_ns: int, until_ns: int) -> Ending | None:
        """Chores come before the sleep, where they are on a warm CPU and make no tick late."""
        while True:
            if now_ns >= self._chores_at_ns:
                if ending := self._do_chores(now_ns):
                    return ending
                now_ns = time.monotonic_ns() - self._start_ns
            if now_ns >= until_ns:
                return None
            wake_ns = min(until_ns, self._chores_at_ns + _CHORE_SLACK_NS)
            time.sleep(max(wake_ns - now_ns, 0) / 1e9)
            now_ns = time.monotonic_ns() - self._start_ns
            if self.seat.cpu != NOWHERE:
                self._staying.note_wake(now_ns - wake_ns)
            if wake_ns == until_ns:
                return None

    def _do_chores(self, now_ns: int) -> Ending | None:
        if self._should_stop():
            return Ending.STOPPED
        self.tree.update(now_ns, self.collector)
        if self.tree.is_over:
            return Ending.TARGET_EXITED
        if now_ns >= self._batch_at_ns:
            self._batch_at_ns = now_ns + _BATCH_NS
            self._finish_batch()
        self._chores_at_ns = min(self.tree.due_ns, self._batch_at_ns)
        return None

    def _record(self, looks: list[tuple[Member, list[Sighting]]]) -> None:
        for member, sightings in looks:
            member.record(sightings, self.collector)

    def _finish_batch(self) -> None:
        self._batches += 1
        self._staying.forgive()
        if self.seat.refusals > _REFUSALS_WORTH_A_NOTE * self._batches and not self._has_noted_refusals:
            self._has_noted_refusals = True
            self.collector.note(
                "Running threads were often read from another CPU, which gives the time of very brief calls "
                "to their callers. Let rbsample use the same CPUs as the target, or lower the rate."
            )
        if self._batches % _DESCRIBE_EVERY == 1:
            for member in self.tree.members:
                member.describe(self.collector)
        self.hand_on()
