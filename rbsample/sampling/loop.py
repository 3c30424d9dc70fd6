"""The sampling loop: it lets the core take ticks, and in between collects them and follows processes."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING

from rbsample._core import choose_core
from rbsample.operations.finder import Recognisers
from rbsample.operations.tracker import Moment, Tracker
from rbsample.profile.gc import GcReading
from rbsample.profile.model import (
    HELD_NS,
    LATE,
    NATIVE_LOST,
    PATHS_LEFT_OUT,
    UNLISTED,
    Batch,
    Header,
    Labels,
    Process,
)
from rbsample.profile.samples import BLOCKED, ON_CPU, STATE_MASK
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.ruby.heap.statistics import gc_reading, resident_bytes
from rbsample.ruby.vm import Vm
from rbsample.sampling.budget import Budget
from rbsample.sampling.collector import Collector, Seen, Tick
from rbsample.sampling.loads import Loads
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.processes.tree import NEVER, ProcessTree, TrackedProcess
from rbsample.sampling.resting import Resting
from rbsample.sampling.source import GONE, Sample, Settings, open_source
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess
from rbsample.workers import Worker

if TYPE_CHECKING:
    from rbsample.sampling.native_pipeline import NativePipeline

_BATCH_NS, _LONG_BATCH_NS = 500_000_000, 1_000_000_000
_FIRST_BATCHES = 4  # which are never long
_NATIVE_BURST_NS = 100_000_000  # C stacks must be unwound while their process lives
_TICKS_PER_RUN = 250  # collecting more at once would make the next tick late
_YOUNG_PROCESS_NS = 1_000_000_000  # which may be a brief one
_FORKING_NS = 2_000_000_000  # for this long after a birth, another is expected
_BIRTHS_WHILE_FORKING_NS, _BIRTHS_NS = 2_000_000, 20_000_000  # between looks at the newest pid
_LONGEST_GAP_NS = 1_000_000_000
_USUAL_SPACINGS = 2.5  # a tick that comes later than so many of these counts for no operation
_BUSY_SHARE = 20  # a gap is of our own making if we computed for a twentieth of it
_DESCRIBE_EVERY, _THRIFTY_REFRESH_EVERY = 4, 10  # batches
_WORTH_A_NOTE = 100  # ticks or reads; and they must be a fifth of all
_MAX_NOTES = 100
_CLOCK_STEP_NS = 1_000_000_000

_log = logging.getLogger("rbsample")


class Ending(Enum):
    DURATION = "duration"
    STOPPED = "stopped"
    TARGET_EXITED = "target exited"


def _clocks() -> tuple[float, float]:
    return time.monotonic(), time.process_time() + Worker.cpu_seconds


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
        self._collector = Collector(self._header, options.stand_ins)
        self._tracker = Tracker(period_ns)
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
        settings = Settings(
            period_ns,
            self._start_ns,
            keeps_off=options.avoid_target_cpus,
            has_own_thread=True,
            tags=options.tags,
            recognisers=Recognisers(options.show_secrets) if options.operations else None,
            native=native,
        )
        self.source = self._resources.enter_context(closing(open_source(settings)))
        self.tree = ProcessTree(root, options, self._note, self._add_process, self._remove_process)
        self._resources.callback(self.tree.close)
        self._descriptions: dict[int, Process] = {}
        self._objspaces: dict[int, Objspace] = {}
        servers = Resting()
        self._loads = Loads(
            (lambda: [it.key for it in self._worth_reading(servers)]) if options.max_cpu else None
        )
        self._noted: set[str] = set()
        self._tags: dict[int, Labels] = {}  # by thread
        self._first_ticks: dict[int, int] = {}  # by process
        self._spacing_ns = float(period_ns)  # between the last few ticks
        self._has_rotated = False  # since the last batch
        self._rotate_ns = self._rotate_at_ns = round(options.rotate * 1e9) if options.rotate else NEVER
        self._origin_ns = self._reached_ns = self._seen_ns = self._batches = self._ticks = 0
        self._cpu_ns = (time.process_time_ns(),) * 2  # ours, as last noted twice, half a second or more apart
        self._slots_from_ns = 0
        self._titles, self._figures = Resting(), Resting()
        self._budget = Budget(options.max_cpu, options.rate, *_clocks()) if options.max_cpu else None
        self._share_stacks()
        if not (choice := choose_core()).compiled:
            self._note(f"rbsample is on its slow path: it runs its {choice.description}.")
        if vm and self.tree.root:
            self.tree.adopt(self.tree.root, vm, 0)

    def run(self, should_stop: Callable[[], bool]) -> Ending:
        options, tree = self._options, self.tree
        end_ns = NEVER if options.duration is None else max(round(options.duration * 1e9), self._period_ns)
        batch_at_ns, clocked_ns, births_from_ns, may_have_births = _BATCH_NS, 0, 0, False
        while not should_stop():
            now_ns = self._now_ns()
            if may_have_births or now_ns >= min(tree.due_ns, batch_at_ns):
                tree.update(now_ns, may_have_births)
                if tree.is_over:
                    return Ending.TARGET_EXITED
            if end_ns > now_ns >= batch_at_ns:
                self._finish_batch()
                is_long = options.long_batches and self._batches >= _FIRST_BATCHES
                batch_at_ns = now_ns + (_LONG_BATCH_NS if is_long else _BATCH_NS)
            period_ns = self._period_ns
            end_slot = (end_ns - self._slots_from_ns + period_ns // 2) // period_ns
            slots_end_ns = self._slots_from_ns + end_slot * period_ns
            if now_ns >= end_ns + (period_ns if self._reached_ns < slots_end_ns else 0):
                self._cover_the_rest(slots_end_ns)
                return Ending.DURATION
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
                longest_run_ns = min(longest_run_ns, _NATIVE_BURST_NS if may_be_brief else _BATCH_NS)
            until_ns = min(tree.due_ns, batch_at_ns, now_ns + longest_run_ns, end_ns + period_ns)
            started_ns = self._start_ns
            may_have_births = self.source.run(
                started_ns + until_ns, end_slot, started_ns + births_from_ns, births_every_ns
            )
            self.collect()
            if self._reached_ns >= slots_end_ns or self._now_ns() >= end_ns:
                time.sleep(min(max(end_ns - self._now_ns(), 0), _NATIVE_BURST_NS) / 1e9)
        return Ending.STOPPED

    def end_period(self) -> None:
        """Has the next tick begin another. Safe on any thread."""
        self._rotate_at_ns = 0

    def collect(self) -> None:
        """Takes what the source has found."""
        for ticked in self.source.take():
            self._collect_tick(*ticked)
        while self.source.ended:
            self.tree.detach(self.source.ended.pop())
        if self._pipeline:
            self._pipeline.submit()

    def hand_on(self) -> None:
        """Ends a batch."""
        counters, native = self.source.counters(), self.source.settings.native
        amounts = {
            HELD_NS: counters["held_ns"] - self.counters["held_ns"],
            UNLISTED: counters["unlisted"] - self.counters["unlisted"],
            PATHS_LEFT_OUT: self._tracker.paths_left_out,
            NATIVE_LOST: native
            and native.keep_only({it.description.tid for it in self.source.threads.values()}),
        }
        self.counters, self._tracker.paths_left_out = counters, 0
        for what, amount in amounts.items():
            if amount:
                self._to_collector(partial(Collector.count, what=what, amount=amount))
        gc, unseen_ns = self._gc_readings(), self._reached_ns - self._seen_ns
        operations = self._tracker.log.take(self._origin_ns, self._reached_ns, unseen_ns)
        servers = self._loads.read(
            self._header.start_unix_ns,
            max(self._reached_ns - self._origin_ns, 0),
            self._descriptions,
            self.source.threads,
            operations[0].values(),
        )
        self._to_collector(lambda collector: self._emit(collector.take_batch(gc, operations, servers)))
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
            step(self._collector)

    def _note(self, text: str) -> None:
        self._to_collector(lambda collector: collector.note(text))

    def _share_stacks(self) -> None:
        if not self._pipeline:
            self.source.stacks = self._collector.stacks

    def _add_process(self, member: TrackedProcess, vm: Vm) -> None:
        with suppress(HeapUnreadable, BadMemory, TargetGone):
            self._objspaces[member.key] = Objspace(vm)
        objspace = self._objspaces.get(member.key)
        self.source.add_process(member.key, vm, objspace.allocation_counters() if objspace else ())
        if self._options.operations:
            self._loads.add_process(member.key, vm)
        self._describe(member)

    def _remove_process(self, member: TrackedProcess) -> None:
        threads, exit_code = self.source.remove_process(member.key), member.process.exit_code()
        self._tracker.end_process(threads, self._seen_ns, 0 if member.refusal else exit_code)
        self._first_ticks.pop(member.key, None)
        for thread in threads:
            self._tags.pop(thread, None)
            self._to_collector(partial(Collector.forget, thread=thread))
        if known := self._descriptions.pop(member.key, None):
            end_ns = max(known.start_ns, self._reached_ns - self._origin_ns)
            ended = known._replace(end_ns=end_ns, exit_code=exit_code)
            self._to_collector(partial(Collector.describe_process, key=member.key, process=ended))
        self._objspaces.pop(member.key, None)
        self._loads.remove_process(member.key)

    def _describe(self, member: TrackedProcess) -> None:
        key, start_ns = member.key, max(0, member.attached_ns - self._origin_ns)
        description = member.description()._replace(start_ns=start_ns)
        known = self._descriptions.get(key)
        if description != known and (description.command or not known):  # one that is exiting has no command
            self._descriptions[key] = description
            self._to_collector(lambda collector: collector.describe_process(key, description))

    def _collect_tick(self, first_slot: int, slot: int, samples: Iterable[Sample]) -> None:
        period_ns, last_ns = self._period_ns, self._reached_ns
        seen_ns = self._slots_from_ns + slot * period_ns
        gap_ns = seen_ns - last_ns
        tick = Tick(
            last_ns if self._speaks_for(gap_ns) else seen_ns, seen_ns + period_ns, gap_ns // period_ns
        )
        if seen_ns >= self._rotate_at_ns:
            self._rotate_at_ns = (seen_ns // self._rotate_ns + 1) * self._rotate_ns
            self._begin_profile(tick.start_ns)
        sample_ns = tick.start_ns if gap_ns + period_ns <= _USUAL_SPACINGS * self._spacing_ns else seen_ns
        self._spacing_ns += (gap_ns + period_ns - self._spacing_ns) / 8
        moment = Moment(last_ns, sample_ns, self._seen_ns, seen_ns)
        self._reached_ns, self._seen_ns = tick.end_ns, self._slots_from_ns + (first_slot + 1) * period_ns
        self._ticks += 1
        if not self._pipeline:
            self._collector.tick(tick, self._see_all(samples, moment))
            return
        samples, frames_of = list(samples), self.source.stacks.frames_of
        stacks = [it.mixed or (None if it.stack == GONE else frames_of(it.stack)) for it in samples]
        self._pipeline.add_tick(tick, self._see_all(samples, moment), stacks)

    def _see_all(self, samples: Iterable[Sample], moment: Moment) -> list[Seen]:
        seen = [self._see(sample, moment) for sample in samples]
        self._tracker.settle(moment.sampled_from_ns)
        return seen

    def _see(self, sample: Sample, moment: Moment) -> Seen:
        """Follows the thread's operations, and labels it. A tag of the app's wins over one of ours."""
        thread, tracker = sample.thread, self._tracker
        if sample.stack == GONE:
            tracker.end_thread(thread, moment.last_seen_ns)
            self._tags.pop(thread, None)
            return Seen(thread, None)
        if sample.description:
            self._first_ticks.setdefault(sample.process, self._ticks)
        if sample.calls is not None:
            tracker.update(thread, sample.calls, moment, self._first_ticks[sample.process] == self._ticks)
        if sample.description and (known := self.source.threads.get(thread)):
            tracker.add_thread(thread, sample.process, known.address, bool(sample.description.fiber))
        tracker.see_state(thread, sample.flags & STATE_MASK, sample.wait, sample.calls is not None)
        if sample.allocated:
            tracker.add_allocations(thread, sample.allocated)
        if sample.tags is not None:
            self._tags[thread] = sample.tags
        labels = self._tags.get(thread, ())
        if ours := tracker.tags_of(thread, sample.wait, sample.flags & STATE_MASK == BLOCKED):
            labels += tuple([it for it in ours.items() if it[1] and not (labels and it[0] in dict(labels))])
        return Seen(thread, sample.stack, sample.flags & (STATE_MASK | ON_CPU), labels, sample.description)

    def _speaks_for(self, gap_ns: int) -> bool:
        """A tick stands for those that were missed before it, unless we were stopped or suspended."""
        if gap_ns < max(_LONGEST_GAP_NS, 4 * self._period_ns):
            return True
        return (time.process_time_ns() - self._cpu_ns[0]) * _BUSY_SHARE >= gap_ns

    def _cover_the_rest(self, end_ns: int) -> None:
        if (gap_ns := end_ns - self._reached_ns) > 0:
            self._to_collector(lambda collector: collector.count(LATE, gap_ns // self._period_ns))
            if self._ticks and self._speaks_for(gap_ns):
                self._to_collector(lambda collector: collector.extend(end_ns))

    def _begin_profile(self, origin_ns: int) -> None:
        self.hand_on()
        step_ns = time.time_ns() - self._now_ns() - self._start_unix_ns
        if abs(step_ns) > _CLOCK_STEP_NS:  # the clock has been set, or the machine has slept
            self._start_unix_ns += step_ns
        header = self._header = self._header._replace(
            start_unix_ns=self._start_unix_ns + origin_ns,
            period_ns=self._period_ns,
            sequence=self._header.sequence + 1,
        )
        self._origin_ns = origin_ns
        self._to_collector(lambda collector: collector.begin_profile(header, origin_ns))
        self._share_stacks()
        self._descriptions.clear()
        self._tracker.begin_period(self._period_ns)
        self._has_rotated = True
        for member in self.tree.attached():
            self._describe(member)

    def _finish_batch(self) -> None:
        self._batches += 1
        self._note_losses()
        for member in self._worth_reading(self._titles) if self._batches % _DESCRIBE_EVERY == 1 else ():
            self._describe(member)
        self.hand_on()
        if not self._budget or self._options.tags or self._batches % _THRIFTY_REFRESH_EVERY == 0:
            self.source.refresh()
        if self._has_rotated:
            self._has_rotated = False
            self.source.end_period()
        if self._budget and self._budget.update(*_clocks()):
            self._set_rate(self._budget.rate)
        elif self._budget and self._budget.is_exhausted():
            self.tree.shed()

    def _worth_reading(self, resting: Resting) -> Iterable[TrackedProcess]:
        members = self.tree.attached()
        return resting.due(members, self._now_ns()) if self._budget else members

    def _set_rate(self, rate: float) -> None:
        """A period has one rate, which its header gives, so that no reader need know that it may change."""
        self._spacing_ns = self._period_ns = round(1e9 / rate)
        self._slots_from_ns = self._reached_ns
        self.source.pace(self._period_ns, self._start_ns + self._reached_ns)
        self.end_period()
        _log.debug("the rate is now %g Hz", rate)

    def _note_losses(self) -> None:
        counters = self.source.counters()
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
        for note in (*due, *self.source.notes):
            if note not in self._noted and len(self._noted) < _MAX_NOTES:
                self._noted.add(note)
                self._note(note)

    def _gc_readings(self) -> list[GcReading]:
        readings, time_ns = [], max(self._now_ns() - self._origin_ns, 0)
        for member in self._worth_reading(self._figures):
            with suppress(BadMemory, TargetGone):
                if objspace := self._objspaces.get(member.key):
                    readings.append(
                        gc_reading(objspace.state(), resident_bytes(member.process), time_ns, member.key)
                    )
        return readings
