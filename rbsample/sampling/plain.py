"""A loop around the plain reader, for an install with no C compiler. It reads every thread at every tick."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, starmap
from typing import Any

from rbsample.operations.finder import Finder, Found
from rbsample.operations.recogniser import Call
from rbsample.operations.waiting import wait_in_ruby
from rbsample.profile.frames import NO_FRAMES, UNREADABLE, Frame
from rbsample.profile.model import Thread
from rbsample.profile.samples import BLOCKED, CPU_WAIT, ON_CPU
from rbsample.ruby.stack.names import RAW_FRAME, RawFrame, calls_of, shown_frames
from rbsample.ruby.threads.reader import Listed, Reading, ThreadReader
from rbsample.ruby.threads.tags import advice
from rbsample.ruby.vm import Vm
from rbsample.sampling.fiber_reader import FiberReader, Track
from rbsample.sampling.source import KnownThread, Sample, Settings, Source, Ticked, leaves_of
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.proc.children import newest_pid
from rbsample.target.proc.tasks import Tasks
from rbsample.target.process import LiveProcess

_ATTEMPTS = 12
_LONGEST_SLEEP_NS = 100_000_000  # an interruption waits for the end of a sleep
_CREDIT_PERIODS = 2


@dataclass
class _Thread:
    key: int
    identity: int
    calls: dict[tuple[Any, ...], tuple[int, Found]] = field(
        default_factory=dict
    )  # by identity, with a number
    charged_ns: int = 0  # of its CPU time, that samples account for


@dataclass
class _Process:
    key: int
    vm: Vm
    reader: ThreadReader
    fibers: FiberReader
    finder: Finder | None
    allocation_counters: Sequence[int]
    allocated: int = 0
    is_unlisted: bool = False
    listed: list[Listed] = field(default_factory=list)
    threads: dict[tuple[int, int], _Thread] = field(default_factory=dict)  # by address and Track.stack


class _Elsewhere:
    """For the capture hook. This loop never moves to a thread's CPU."""

    def __init__(self, reader: ThreadReader, listed: Listed, reading: Reading) -> None:
        self.reading = reading
        self._reader, self._listed = reader, listed

    def move_to_thread(self) -> bool:
        return False

    def displace(self, *_: int) -> None:
        return None

    def recopy(self) -> bool:
        again = self._reader.read(self._listed, _ATTEMPTS)
        if again is None or again.frames is None or again.flags != self.reading.flags:
            return False
        self.reading = again
        return True


class PlainSource(Source):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._tasks = Tasks()
        self._processes: dict[int, _Process] = {}
        self._on_cpu: list[_Thread] = []  # at this tick
        self._ticks: list[tuple[int, int, list[tuple[Sample, list[Frame]]]]] = []
        self._counters: Counter[str] = Counter()
        self._numbers = count(1)
        self._slot = self._next_slot = self._end_slot = self._newest_pid = self._rested_ns = self._due_ns = 0
        self._is_interrupted = False

    def add_process(self, key: int, vm: Vm, allocation_counters: Sequence[int] = ()) -> None:
        recognisers, reader = self.settings.recognisers, ThreadReader(vm, self._tasks)
        finder = Finder(vm, recognisers, is_sampling=True) if recognisers else None
        fibers = FiberReader(vm, reader, finder.waits if finder else None)
        self._processes[key] = _Process(key, vm, reader, fibers, finder, allocation_counters)
        if self.settings.native:
            self.settings.native.add_process(key, vm.target, reader.stacks.at)

    def remove_process(self, key: int) -> list[int]:
        self._counters["retries"] += self._processes.pop(key).reader.retries
        return super().remove_process(key)

    def run(self, until_ns: int, end_slot: int, births_from_ns: int, births_every_ns: int) -> bool:
        """One tick at most, at a random moment of its period. After a slow one we rest about as long."""
        period_ns, start_ns, *_ = self.settings
        now_ns, self._end_slot = time.monotonic_ns(), end_slot
        if not self._due_ns:
            self._slot = max(self._slot, (max(now_ns, self._rested_ns) - start_ns) // period_ns)
            self._due_ns = start_ns + self._slot * period_ns + random.randrange(period_ns)
        wake_ns = min(
            self._due_ns, until_ns, now_ns + min(births_every_ns or _LONGEST_SLEEP_NS, _LONGEST_SLEEP_NS)
        )
        time.sleep(max(wake_ns - now_ns, 0) / 1e9)
        now_ns = time.monotonic_ns()
        if now_ns >= self._due_ns and self._slot < end_slot and not self._is_interrupted:
            self._slot = max(self._slot, min((now_ns - start_ns) // period_ns, end_slot) - 1)
            self.tick()
            took_ns = time.monotonic_ns() - now_ns
            self._rested_ns = now_ns + took_ns + min(took_ns, _LONGEST_SLEEP_NS)
        before = self._newest_pid
        if births_every_ns and now_ns >= births_from_ns:
            self._newest_pid = newest_pid()
        return self._newest_pid != before

    def pace(self, period_ns: int, start_ns: int) -> None:
        super().pace(period_ns, start_ns)
        self._slot = self._next_slot = self._due_ns = 0

    def tick(self) -> None:
        found: list[tuple[Sample, list[Frame]]] = []
        for process in self._processes.values():
            try:
                found += self._read_process(process)
            except TargetGone:
                self.ended.append(process.key)
        overrun = (time.monotonic_ns() - self.settings.start_ns) // self.settings.period_ns - 1
        last = max(self._slot, min(overrun, self._end_slot - 1)) if self._due_ns else self._slot
        while self._on_cpu:  # their samples also stand for the time that this tick took
            self._on_cpu.pop().charged_ns += (last - self._slot) * self.settings.period_ns
        self._ticks.append((self._slot, last, found))
        self._slot = self._next_slot = last + 1
        self._due_ns = 0

    def take(self) -> Iterator[Ticked]:
        while self._ticks:
            first, last, found = self._ticks.pop(0)
            yield Ticked(first, last, starmap(self._intern, found))
        if self.settings.native:
            self.settings.native.release_captures()

    def interrupt(self) -> None:
        self._is_interrupted = True

    def counters(self) -> Counter[str]:
        return self._counters + Counter(retries=sum(it.reader.retries for it in self._processes.values()))

    def close(self) -> None:
        self._tasks.close()

    def _intern(self, sample: Sample, frames: list[Frame]) -> Sample:
        return sample._replace(stack=self.stacks.intern(frames)) if frames else sample

    def _read_process(self, process: _Process) -> Iterator[tuple[Sample, list[Frame]]]:
        vm = process.vm
        if not vm.is_current() or (isinstance(vm.target, LiveProcess) and not vm.target.is_alive()):
            raise TargetGone
        try:
            process.listed, process.is_unlisted = process.reader.list_threads(), False
        except BadMemory:  # it stays as it was known. Once, that is a list in mid-change.
            self._counters["unlisted"] += process.is_unlisted
            process.is_unlisted = True
        give_up_ns = time.monotonic_ns() + self.settings.longest_tick_ns
        before, process.threads = process.threads, {}
        listing = {it.address: it for it in process.listed}
        readings = (
            (listed.address, reading)
            for listed in sorted(process.listed, key=lambda it: not it.is_owner)  # the running can't wait
            if (reading := process.reader.read(listed, _ATTEMPTS if time.monotonic_ns() < give_up_ns else 0))
        )
        for track in process.fibers.tracks(readings):
            place, reading = track[:2], track.reading
            known = before.get(place)
            if known and (not reading or reading.identity in (0, known.identity)):
                process.threads[place] = before.pop(place)
            elif reading:
                process.threads[place] = _Thread(next(self._numbers), reading.identity)
            if reading:
                yield self._sample(process, listing[track.thread], process.threads[place], track, reading)
        self.notes |= dict.fromkeys(process.fibers.caveats.values())
        for thread in before.values():
            yield self.forget(process.key, thread.key), []

    def _sample(
        self, process: _Process, listed: Listed, thread: _Thread, track: Track, reading: Reading
    ) -> tuple[Sample, list[Frame]]:
        vm, settings, is_parked = process.vm, self.settings, track.waits_on is not None
        flags = self._with_cpu_wait(vm, thread, reading)
        lanes = self.lanes[process.key]
        fiber = lanes.enter(thread.key, listed.address) if track.stack else 0
        description = self._describe(process, listed, key := lanes.key_of(thread.key), reading, fiber)
        sample = Sample(key, process.key, 0, flags, description=description)
        if reading.frames is None:
            return sample, [UNREADABLE]
        frames = [each.frame for each in shown_frames(reading.frames)]
        if settings.tags:
            sample = sample._replace(
                tags=vm.read_tags(settings.tags, process.reader.stores_of(reading), reading.gc_state)[0]
            )
            self.notes |= dict.fromkeys(advice(sample.tags or ()))
        if finder := process.finder:
            with suppress(BadMemory):
                sample = sample._replace(calls=self._calls(finder, thread, reading.frames))
                if is_parked:
                    sample = sample._replace(wait=track.waits_on or "")
                elif flags == BLOCKED:
                    sample = sample._replace(
                        wait=wait_in_ruby(frames) or finder.waiting.outside_ruby(listed.address, reading.tid)
                    )
                if listed.is_owner and not is_parked:
                    before, process.allocated = (
                        process.allocated,
                        sum(map(vm.memory.word, process.allocation_counters)),
                    )
                    sample = sample._replace(allocated=max(process.allocated - before, 0) if before else 0)
        if (native := settings.native) and not is_parked:
            hooked = _Elsewhere(process.reader, listed, reading)
            capture = (
                native.capture(hooked, process.key, reading.fibers[0].base, reading.tid, reading.cpu)
                if reading.tid
                else 0
            )
            raw = hooked.reading.frames or []
            packed = b"".join(RAW_FRAME.pack(at, it.pc, it.flags, it.cfp) for at, it in enumerate(raw))
            return sample._replace(
                mixed=native.sample(process.key, capture, [it.code for it in raw], packed, leaves_of(flags))
            ), []
        return sample, [*(frames or [NO_FRAMES]), *leaves_of(flags)]

    def _describe(
        self, process: _Process, listed: Listed, key: int, reading: Reading, fiber: int
    ) -> Thread | None:
        known = self.threads.get(key)
        description = known.description if known else Thread(process.key)
        with suppress(BadMemory):
            name, ractor = process.vm.thread_name(listed.address), process.reader.ractor_of(listed)
            description = Thread(process.key, reading.tid or description.tid, name, ractor, fiber)
        self.threads[key] = KnownThread(listed.address, description)
        return None if known and known.description == description else description

    def _with_cpu_wait(self, vm: Vm, thread: _Thread, reading: Reading) -> int:
        """A thread that can run was on a CPU as far as the time that it has been charged allows."""
        times = (
            self._tasks.times(vm.target.pid, reading.tid) if reading.flags & ON_CPU and self._due_ns else None
        )
        if times is None:
            return reading.flags
        run_ns, slack_ns = times[0], _CREDIT_PERIODS * max(self.settings.period_ns, 5_000_000)
        if thread.charged_ns > run_ns + slack_ns:
            return reading.flags & ~ON_CPU | CPU_WAIT
        thread.charged_ns = (
            max(thread.charged_ns, run_ns - 4 * slack_ns)
            + (self._slot + 1 - self._next_slot) * self.settings.period_ns
        )
        self._on_cpu.append(thread)
        return reading.flags

    def _calls(self, finder: Finder, thread: _Thread, frames: list[RawFrame]) -> list[Call]:
        """A call that has left the stack may be on that of a parked fiber."""
        listed, left = [], dict(thread.calls)
        for found in list(finder.calls(calls_of(frames))):
            if left.pop(found.identity, None):
                listed.append(Call(thread.calls[found.identity][0], found.recogniser))
            else:
                thread.calls[found.identity] = (number := next(self._numbers)), found
                listed.append(Call(number, found.recogniser, found.copies))
        contexts = {frame.ec for frame in frames}
        for identity, (number, found) in left.items():
            if found.frame.ec in contexts or not finder.locals.is_on_stack(found.frame):
                del thread.calls[identity]
                listed.append(Call(number, found.recogniser, finder.last_look(found), has_ended=True))
        return listed
