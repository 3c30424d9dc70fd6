"""The sampling loop: it lets the core take ticks, and in between collects them and follows processes."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from enum import Enum
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING

from rbsample._core import choose_core
from rbsample.profile.gc import GcReading
from rbsample.profile.model import HELD_NS, LATE, NATIVE_LOST, UNLISTED, Batch, Header, Process
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.ruby.heap.statistics import gc_reading, resident_bytes
from rbsample.ruby.vm import Vm
from rbsample.sampling.allocations import READ_EVERY_NS, MeteredLog
from rbsample.sampling.collector import Collector, Tick
from rbsample.sampling.interface import Settings
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.processes.tree import NEVER, ProcessTree, TrackedProcess
from rbsample.sampling.reader import Changes, Reader, Sample
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess

if TYPE_CHECKING:
    from rbsample.sampling.native_pipeline import NativePipeline

_BATCH_NS, _LONG_BATCH_NS = 500_000_000, 1_000_000_000
_FIRST_BATCHES = 4  # which are never long
_NATIVE_BURST_NS = 100_000_000  # C stacks must be unwound while their process lives
_TICKS_PER_RUN = 250  # collecting more at once would make the next tick late
_WAITING_CHANGES = 100  # of threads. Collecting these together is cheaper, as the CPU's caches stay warm
_DEFERRAL_NS = _BATCH_NS  # the code that a process has not had named when it is killed is lost
_DEFERRING_PERIOD_NS = 25_000_000  # rarer ticks would learn of a major collection too late
_YOUNG_PROCESS_NS = 1_000_000_000  # whose code is named at once, since it may be a brief one
_FORKING_NS = 2_000_000_000  # for this long after a birth, another is expected
_BIRTHS_WHILE_FORKING_NS, _BIRTHS_NS = 2_000_000, 20_000_000  # between looks at the newest pid
_LONGEST_GAP_NS = 1_000_000_000
_BUSY_SHARE = 20  # a gap is of our own making if we computed for a twentieth of it
_DESCRIBE_EVERY = 4  # batches
_WORTH_A_NOTE = 100  # ticks or reads; and they must be a fifth of all
_MAX_NOTES = 100

_log = logging.getLogger("rbsample")


class Ending(Enum):
    DURATION = "duration"
    STOPPED = "stopped"
    TARGET_EXITED = "target exited"


class Loop:
    """Made, run and closed on the sampling thread. Its times count from the start of sampling."""

    def __init__(
        self, root: LiveProcess | None, vm: Vm | None, options: SamplerOptions, emit: Callable[[Batch], None]
    ) -> None:
        self.counters: Counter[str] = Counter()  # the core's, as of the last batch
        self._options = options
        self._emit = emit
        self._period_ns = period_ns = round(1e9 / options.rate)
        self._start_unix_ns, self._start_ns = time.time_ns(), time.monotonic_ns()
        self._header = Header(self._start_unix_ns, period_ns, recording=os.urandom(8).hex())
        self._collector = Collector(self._header)
        self._operations = MeteredLog(self._allocated_objects) if options.operations else None
        self._pipeline: NativePipeline | None = None
        self._resources, native = ExitStack(), None
        if options.native:  # before the core, or the pipeline's threads would inherit its time slice
            from rbsample.native.sampler import NativeSampler
            from rbsample.sampling import native_pipeline

            native = self._resources.enter_context(
                closing(NativeSampler(options.native_all, period_ns, self._note))
            )
            self._pipeline = native_pipeline.NativePipeline(native.catalog, self._collector, emit)
            self._emit = self._resources.enter_context(closing(self._pipeline)).emit
        settings = Settings(period_ns, self._start_ns, options.avoid_target_cpus, has_own_thread=True)
        self.reader = self._resources.enter_context(
            closing(Reader(settings, options.tags, self._operations, native, options.show_secrets))
        )
        self.tree = ProcessTree(root, options, self._note, self._add_process, self._remove_process)
        self._resources.callback(self.tree.close)
        self._descriptions: dict[int, Process] = {}
        self._objspaces: dict[int, Objspace | None] = {}
        self._noted: set[str] = set()
        self._waiting: list[tuple[Changes, Tick]] = []
        self._waiting_changes = 0
        self._has_rotated = False  # since the last batch
        self._rotate_ns = self._rotate_at_ns = round(options.rotate * 1e9) if options.rotate else NEVER
        self._origin_ns = self._reached_ns = self._batches = self._ticks = 0
        self._cpu_ns = (time.process_time_ns(),) * 2  # ours, as last noted twice, half a second or more apart
        self._share_stacks()
        if not (choice := choose_core()).compiled:
            self._note(f"rbsample is on its slow path: it runs its {choice.description}.")
        if vm and self.tree.root:
            self.tree.adopt(self.tree.root, vm, 0)

    def run(self, should_stop: Callable[[], bool]) -> Ending:
        options, tree, period_ns = self._options, self.tree, self._period_ns
        end_ns = NEVER if options.duration is None else max(round(options.duration * 1e9), period_ns)
        end_slot = (end_ns + period_ns // 2) // period_ns
        batch_at_ns, clocked_ns, births_from_ns, may_have_births = _BATCH_NS, 0, 0, False
        while not should_stop():
            now_ns = self._now_ns()
            if may_have_births or now_ns >= min(tree.due_ns, batch_at_ns):
                tree.update(now_ns, may_have_births)
                if tree.is_over:
                    return Ending.TARGET_EXITED
            if now_ns >= end_ns + (period_ns if self._reached_ns < end_slot * period_ns else 0):
                self._cover_the_rest(end_slot * period_ns)
                return Ending.DURATION
            if now_ns >= batch_at_ns:
                self._finish_batch(now_ns)
                is_long = options.long_batches and self._batches >= _FIRST_BATCHES
                batch_at_ns = now_ns + (_LONG_BATCH_NS if is_long else _BATCH_NS)
            if now_ns >= clocked_ns + _BATCH_NS:
                clocked_ns, self._cpu_ns = now_ns, (self._cpu_ns[1], time.process_time_ns())
            births_every_ns = 0
            if options.subprocesses:
                is_forking = now_ns - tree.last_birth_ns < _FORKING_NS
                births_every_ns = _BIRTHS_WHILE_FORKING_NS if is_forking else _BIRTHS_NS
                if may_have_births and not is_forking:  # other programs may be starting all the time
                    births_from_ns = now_ns + _BIRTHS_NS
            longest_run_ns = _TICKS_PER_RUN * period_ns
            if self._pipeline:  # longer bursts are cheaper
                may_be_brief = options.subprocesses or now_ns < _YOUNG_PROCESS_NS
                longest_run_ns = min(longest_run_ns, _NATIVE_BURST_NS if may_be_brief else _DEFERRAL_NS)
            until_ns = min(tree.due_ns, batch_at_ns, now_ns + longest_run_ns, end_ns + period_ns)
            if self._operations and self._operations.has_rivals(now_ns, self.reader):
                until_ns = min(until_ns, now_ns + READ_EVERY_NS)
            started_ns = self._start_ns
            may_have_births = self.reader.core.run(
                started_ns + until_ns, end_slot, started_ns + births_from_ns, births_every_ns
            )
            self.collect()
            if self._reached_ns >= end_slot * period_ns or self._now_ns() >= end_ns:
                time.sleep(min(max(end_ns - self._now_ns(), 0), _NATIVE_BURST_NS) / 1e9)
        return Ending.STOPPED

    def collect(self) -> None:
        """Takes what the core has found."""
        for changes in self.reader.take(0 if self._pipeline else self._rotate_at_ns // self._period_ns):
            self._collect_tick(changes)
            if self._operations:
                self._operations.count_tick(changes, self.reader)
        if self._operations:
            self._operations.share_out(self._now_ns(), self.reader, is_due=False)
        while self.reader.ended:
            self.tree.detach(self.reader.ended.pop())
        if self._pipeline:
            self._pipeline.submit()

    def hand_on(self) -> None:
        """Ends a batch."""
        counters = Counter(self.reader.core.counters())
        for ours, theirs in (("held_ns", HELD_NS), ("unlisted", UNLISTED)):
            if amount := counters[ours] - self.counters[ours]:
                self._to_collector(partial(Collector.count, what=theirs, amount=amount))
        self.counters = counters
        if native := self.reader.native:
            tids = {thread.description.tid for thread in self.reader.threads.values()}
            if lost := native.keep_only(tids):
                self._to_collector(lambda collector: collector.count(NATIVE_LOST, lost))
        gc = self._gc_readings()
        if self._operations:
            self._operations.share_out(self._now_ns(), self.reader, is_due=True)
        operations = self._operations.take(self._origin_ns, self._reached_ns) if self._operations else None
        self._to_collector(lambda collector: self._emit(collector.take_batch(gc, operations)))
        if self._pipeline:
            self._pipeline.submit()

    def close(self) -> None:
        with self._resources:
            self._note_losses()
            if missed := self.tree.missed:
                self._note(f"At least {missed:,} fork{'s'[: missed > 1]} ended too soon to be sampled.")
            self.hand_on()
            _log.debug(
                "%s", ", ".join(f"{name.replace('_', ' ')}: {n:,}" for name, n in self.counters.items())
            )

    def _now_ns(self) -> int:
        return time.monotonic_ns() - self._start_ns

    def _to_collector(self, step: Callable[[Collector], None]) -> None:
        if self._pipeline:
            self._pipeline.add(step)
        else:
            self._collect_waiting()
            step(self._collector)

    def _note(self, text: str) -> None:
        self._to_collector(lambda collector: collector.note(text))

    def _share_stacks(self) -> None:
        if not self._pipeline:
            self.reader.backtraces.intern_into(self._collector.stacks)

    def _add_process(self, member: TrackedProcess, vm: Vm) -> None:
        self.reader.add_process(member.key, vm)
        self._describe(member)

    def _remove_process(self, member: TrackedProcess) -> None:
        self.reader.remove_process(member.key)
        if known := self._descriptions.pop(member.key, None):
            ended = known._replace(end_ns=max(known.start_ns, self._reached_ns - self._origin_ns))
            self._to_collector(partial(Collector.describe_process, key=member.key, process=ended))
        self._objspaces.pop(member.key, None)

    def _describe(self, member: TrackedProcess) -> None:
        key, start_ns = member.key, max(0, member.attached_ns - self._origin_ns)
        description = member.description()._replace(start_ns=start_ns)
        known = self._descriptions.get(key)
        if description != known and (description.command or not known):  # one that is exiting has no command
            self._descriptions[key] = description
            self._to_collector(lambda collector: collector.describe_process(key, description))

    def _collect_tick(self, changes: Changes) -> None:
        period_ns = self._period_ns
        end_ns = (changes.slot + 1) * period_ns
        gap_ns = end_ns - period_ns - self._reached_ns
        tick = Tick(
            self._reached_ns if self._speaks_for(gap_ns) else end_ns - period_ns, end_ns, gap_ns // period_ns
        )
        if end_ns - period_ns >= self._rotate_at_ns:
            self._rotate_at_ns = ((end_ns - period_ns) // self._rotate_ns + 1) * self._rotate_ns
            changes = self._begin_profile(tick.start_ns, changes)
        self._reached_ns = end_ns + len(changes.steps) * period_ns
        self._ticks += 1 + len(changes.steps)
        if self._pipeline:
            self._relay(self._pipeline, changes, tick)
            return
        self._waiting.append((changes, tick))
        self._waiting_changes += (len(changes.samples) or 1) + len(changes.steps)
        if self._waiting_changes >= _WAITING_CHANGES:
            self._collect_waiting()

    def _collect_waiting(self) -> None:
        collector, stack_at = self._collector, self.reader.stack_at
        for (_, descriptions, samples, steps), tick in self._waiting:
            for key, description in descriptions.items():
                collector.describe_thread(key, description)
            for key, sample in samples.items():
                if sample:
                    collector.see(key, stack_at(sample.node, sample.flags), sample.status, sample.labels)
                else:
                    collector.forget(key)
            collector.tick(tick)
            if steps:
                collector.step(next(iter(samples)), starmap(stack_at, steps), self._period_ns)
        self._waiting, self._waiting_changes = [], 0

    def _relay(self, pipeline: "NativePipeline", changes: Changes, tick: Tick) -> None:
        for key, description in changes.descriptions.items():
            pipeline.add(partial(Collector.describe_thread, key=key, thread=description))
        for key, sample in changes.samples.items():
            if sample:
                stack = sample.mixed or self.reader.backtraces.stacks.frames_of(self.reader.stack_of(sample))
                pipeline.add_sample(key, stack, sample.status, sample.labels)
            else:
                pipeline.add(partial(Collector.forget, thread=key))
        pipeline.add(partial(Collector.tick, tick=tick))

    def _speaks_for(self, gap_ns: int) -> bool:
        """A tick stands for those that were missed before it, unless we were stopped or suspended."""
        if gap_ns < max(_LONGEST_GAP_NS, 4 * self._period_ns):
            return True
        return (time.process_time_ns() - self._cpu_ns[0]) * _BUSY_SHARE >= gap_ns

    def _cover_the_rest(self, end_ns: int) -> None:
        if (gap_ns := end_ns - self._reached_ns) > 0:
            self._to_collector(lambda collector: collector.count(LATE, gap_ns // self._period_ns))
            if self._ticks and self._speaks_for(gap_ns):
                self._reached_ns = end_ns
                self._to_collector(lambda collector: collector.extend(end_ns))

    def _begin_profile(self, origin_ns: int, changes: Changes) -> Changes:
        """Gives the changes that the new profile needs: all that is known."""
        self.hand_on()
        header = self._header = self._header._replace(
            start_unix_ns=self._start_unix_ns + origin_ns, sequence=self._header.sequence + 1
        )
        self._origin_ns = origin_ns
        self._to_collector(lambda collector: collector.begin_profile(header, origin_ns))
        self._share_stacks()
        self._descriptions.clear()
        self._has_rotated = True
        for member in self.tree.attached():
            self._describe(member)
        samples: dict[int, Sample | None] = {**changes.samples, **self.reader.samples}
        return Changes(
            changes.slot, {key: it.description for key, it in self.reader.threads.items()}, samples
        )

    def _finish_batch(self, now_ns: int) -> None:
        self._batches += 1
        self._note_losses()
        for member in self.tree.attached():
            if self._batches % _DESCRIBE_EVERY == 1:
                self._describe(member)
            if now_ns - member.attached_ns >= _YOUNG_PROCESS_NS and self._period_ns <= _DEFERRING_PERIOD_NS:
                self.reader.core.defer_naming(member.key, _DEFERRAL_NS // 1000)
        self.hand_on()
        self.reader.refresh()
        if self._has_rotated:
            self._has_rotated = False
            self.reader.end_period()

    def _note_losses(self) -> None:
        counters = self.reader.core.counters()
        notes = {
            "Ticks were left out, so as to hold the target's CPU for no more than 5% of the time. "
            "Lower --rate, or use --avoid-target-cpus.": (counters["over_budget"], self._ticks // 4),
            "Running threads were often read from another CPU, which gives the time of very brief calls "
            "to their callers. Either they switch every few microseconds, or rbsample is kept off the "
            "target's CPUs and should be allowed on them.": (
                0 if self._options.avoid_target_cpus else counters["remote_reads"],
                counters["running_reads"],
            ),
        }
        due = (note for note, (amount, total) in notes.items() if amount > max(_WORTH_A_NOTE, total // 5))
        for note in (*due, *self.reader.notes):
            if note not in self._noted and len(self._noted) < _MAX_NOTES:
                self._noted.add(note)
                self._note(note)

    def _gc_readings(self) -> list[GcReading]:
        readings, time_ns = [], max(self._now_ns() - self._origin_ns, 0)
        for member in self.tree.attached():
            with suppress(BadMemory, TargetGone):
                if objspace := self._objspace(member.key):
                    readings.append(
                        gc_reading(objspace.state(), resident_bytes(member.process), time_ns, member.key)
                    )
        return readings

    def _allocated_objects(self, process: int) -> int | None:
        with suppress(BadMemory, TargetGone):
            if objspace := self._objspace(process):
                return objspace.allocated_objects()
        return None

    def _objspace(self, process: int) -> Objspace | None:
        if process not in self._objspaces:
            for member in self.tree.attached():
                if member.key == process and member.vm:
                    self._objspaces[process] = None
                    with suppress(HeapUnreadable):
                        self._objspaces[process] = Objspace(member.vm)
        return self._objspaces.get(process)
