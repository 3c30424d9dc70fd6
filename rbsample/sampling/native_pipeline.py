"""The stages that follow a tick under --native, each on a thread: unwinding, then naming and collecting."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rbsample.native.markers import CUT, NOT_CAPTURED, NOT_VERIFIED
from rbsample.native.mixed_sample import MixedSample
from rbsample.native.symbolize.catalog import Catalog
from rbsample.native.symbolize.symbolizer import Symbolizer
from rbsample.profile.frames import Frame
from rbsample.profile.model import NATIVE_PARTIAL, Batch
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.sampling.collector import Collector, Seen, Tick

_MAX_BURSTS = 2000  # waiting in each queue
_MARKERS = (NOT_VERIFIED, CUT, NOT_CAPTURED)


class _Tick(NamedTuple):
    tick: Tick
    changes: list[Seen]
    stacks: list[MixedSample | list[Frame] | None]  # of each of those


_Job = _Tick | Callable[[Collector], None]


class NativePipeline:
    """Brings jobs to the collector in the order of their adding. Only its last stage touches that."""

    def __init__(self, catalog: Catalog, collector: Collector, emit: Callable[[Batch], None]) -> None:
        self._collector = collector
        self._emit = emit
        self._symbolizer = Symbolizer(catalog, collector.note)
        self._to_unwind: queue.Queue[list[_Job] | None] = queue.Queue(_MAX_BURSTS)
        self._to_collect: queue.Queue[list[_Job] | None] = queue.Queue(_MAX_BURSTS)
        self._burst: list[_Job] = []
        self._failure: BaseException | None = None
        self._stacks = collector.stacks
        self._partial: set[int] = set()  # the stacks that hold a marker
        self._latest: dict[int, tuple[list[Frame], list[int]]] = {}  # by thread: frames, the stack at each
        self._threads = [
            threading.Thread(target=self._run, args=stage, name=f"rbsample {stage[1].__name__}", daemon=True)
            for stage in ((self._to_unwind, self._unwind), (self._to_collect, self._collect))
        ]
        for thread in self._threads:
            thread.start()

    def add(self, job: Callable[[Collector], None]) -> None:
        self._burst.append(job)

    def add_tick(
        self, tick: Tick, changes: list[Seen], stacks: list[MixedSample | list[Frame] | None]
    ) -> None:
        self._burst.append(_Tick(tick, changes, stacks))

    def emit(self, batch: Batch) -> None:
        """For the collector's batches."""
        samples = zip(batch.runs.stacks, batch.runs.samples, strict=True)
        if partial := sum(count for stack, count in samples if stack in self._partial):
            batch.counters[NATIVE_PARTIAL] = partial
        self._latest = {
            thread: self._latest[thread] for thread in batch.runs.threads if thread in self._latest
        }
        self._emit(batch)

    def submit(self) -> None:
        """Unwinding a few ticks' worth at a time, with warm caches, takes a third of the CPU."""
        if self._failure:
            raise self._failure
        if self._burst:
            self._to_unwind.put(self._burst)
            self._burst = []

    def close(self) -> None:
        self._to_unwind.put(self._burst)
        for thread, inbox in zip(self._threads, (self._to_unwind, self._to_collect), strict=True):
            inbox.put(None)
            thread.join()
        self._symbolizer.close()
        if self._failure:
            raise self._failure

    def _run(self, inbox: "queue.Queue[list[_Job] | None]", work: Callable[[list[_Job]], None]) -> None:
        with suppress(OSError):  # so that waking never takes a CPU from the target or from the sampler
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        while (jobs := inbox.get()) is not None:
            try:
                if not self._failure:
                    work(jobs)
            except BaseException as error:  # the sampling thread raises it, and must never wait on us
                self._failure = error

    def _unwind(self, jobs: list[_Job]) -> None:
        for job in jobs:
            if isinstance(job, _Tick):
                job.stacks[:] = [it.frames() if isinstance(it, MixedSample) else it for it in job.stacks]
        self._to_collect.put(jobs)

    def _collect(self, jobs: list[_Job]) -> None:
        for job in jobs:
            if not isinstance(job, _Tick):
                job(self._collector)
                continue
            changes = [
                seen._replace(stack=self._intern(seen.thread, frames)) if isinstance(frames, list) else seen
                for seen, frames in zip(job.changes, job.stacks, strict=True)
            ]
            self._collector.tick(job.tick, changes)

    def _intern(self, thread: int, frames: list[Frame]) -> int:
        if self._stacks is not self._collector.stacks:  # a new profile has begun
            self._stacks, self._partial, self._latest = self._collector.stacks, set(), {}
        before, stacks = self._latest.get(thread) or ([], [EMPTY_STACK])
        same = 0
        for old, new in zip(before, frames, strict=False):
            if old is not new:
                break
            same += 1
        del stacks[same + 1 :]
        for frame in frames[same:]:
            stacks.append(self._stacks.intern(self._symbolizer.expand(frame), stacks[-1]))
            if stacks[-2] in self._partial or frame in _MARKERS:
                self._partial.add(stacks[-1])
        self._latest[thread] = frames, stacks
        return stacks[-1]
