"""The stages that follow a tick under --native, each on a thread: unwinding, then naming and bookkeeping."""

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rbsample.native.catalog import Catalog
from rbsample.native.merge import CUT, GAP, NOT_CAPTURED
from rbsample.native.moment import Moment
from rbsample.native.symbolize.namer import Namer
from rbsample.profile.frames import Frame
from rbsample.profile.model import NATIVE_LOST, NATIVE_PARTIAL, Batch, Header, Labels
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.sampling.collector import Collector

# Unwinding a few ticks' worth at a time, with warm caches, takes a third of the CPU.
_BURST_SECONDS = 0.1
_BURST_CAPTURES = 16
_MAX_CAPTURES = 256  # waiting to be unwound; each holds a copy of a stack
_MAX_BURSTS = 2000  # waiting in each queue
_MARKERS = (GAP, CUT, NOT_CAPTURED)


class Seen(NamedTuple):
    thread: int
    stack: Moment | list[Frame]
    status: int
    labels: Labels


Step = Seen | Callable[["Bookkeeper"], None]


class Stages:
    """Takes steps in order, and takes them to a Bookkeeper in that order."""

    def __init__(self, catalog: Catalog, emit: Callable[[Batch], None]) -> None:
        self._bookkeeper = Bookkeeper(catalog, emit)
        self._to_unwind: queue.Queue[list[Step] | None] = queue.Queue(_MAX_BURSTS)
        self._to_keep: queue.Queue[list[Step] | None] = queue.Queue(_MAX_BURSTS)
        self._submitted = self._unwound = 0  # captures; each has one writer
        self._burst: list[Step] = []
        self._burst_captures = 0
        self._burst_due = 0.0
        self._failure: BaseException | None = None
        self._threads = [
            threading.Thread(target=self._run, args=stage, name=f"rbsample {stage[1].__name__}", daemon=True)
            for stage in ((self._to_unwind, self._unwind), (self._to_keep, self._keep))
        ]
        for thread in self._threads:
            thread.start()

    def add(self, step: Step) -> None:
        self._burst.append(step)

    def add_sample(self, seen: Seen) -> None:
        """If unwinding has fallen behind, the sample keeps its Ruby frames and loses its native ones."""
        self._burst.append(seen)
        moment = seen.stack
        if not isinstance(moment, Moment) or moment.is_queued or not moment.has_capture:
            return
        moment.is_queued = True
        if self._submitted - self._unwound >= _MAX_CAPTURES:
            moment.drop_capture()
            self.add(lambda keeper: keeper.count_lost(1))
            return
        self._submitted += 1
        self._burst_captures += 1
        if moment.program.is_new or self._burst_captures >= _BURST_CAPTURES:  # a fork may be gone in a moment
            moment.program.is_new, self._burst_due = False, 0.0

    def submit_if_due(self) -> None:
        if time.monotonic() >= self._burst_due:
            self.submit()

    def submit(self) -> None:
        if self._failure:
            raise self._failure
        self._to_unwind.put(self._burst)
        self._burst, self._burst_captures, self._burst_due = [], 0, time.monotonic() + _BURST_SECONDS

    def finish(self) -> None:
        for thread, inbox in zip(self._threads, (self._to_unwind, self._to_keep), strict=True):
            inbox.put(None)
            thread.join()
        self._bookkeeper.close()
        if self._failure:
            raise self._failure

    def _run(self, inbox: "queue.Queue[list[Step] | None]", work: Callable[[list[Step]], None]) -> None:
        with suppress(
            OSError
        ):  # so that waking never takes a CPU from the target or from the sampling thread
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        while (steps := inbox.get()) is not None:
            try:
                if not self._failure:
                    work(steps)
            except BaseException as error:  # the sampling thread raises it, and must never wait on us
                self._failure = error

    def _unwind(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Seen) and isinstance(step.stack, Moment):
                self._unwound += step.stack.has_capture
                step.stack.frames()
        self._to_keep.put(steps)

    def _keep(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Seen):
                self._bookkeeper.see(step)
            else:
                step(self._bookkeeper)


class Bookkeeper:
    def __init__(self, catalog: Catalog, emit: Callable[[Batch], None]) -> None:
        self._emit = emit
        self._namer = Namer(catalog, lambda text: self.collector.note(text))
        self._has_lost = False
        self.begin_profile(Header(), 0)

    def begin_profile(self, header: Header, origin_ns: int) -> None:
        self.collector = Collector(header, origin_ns)
        self._partial: set[int] = set()  # the stacks that hold a marker
        self._latest: dict[int, tuple[list[Frame], list[int]]] = {}  # by thread: frames, the stack at each

    def see(self, seen: Seen) -> None:
        frames = seen.stack.frames() if isinstance(seen.stack, Moment) else seen.stack
        before, stacks = self._latest.get(seen.thread) or ([], [EMPTY_STACK])
        same = 0
        for old, new in zip(before, frames, strict=False):
            if old is not new:
                break
            same += 1
        del stacks[same + 1 :]
        for frame in frames[same:]:
            stacks.append(self.collector.stacks.intern(self._namer.expand(frame), stacks[-1]))
            if stacks[-2] in self._partial or frame in _MARKERS:
                self._partial.add(stacks[-1])
        self._latest[seen.thread] = frames, stacks
        self.collector.see(seen.thread, stacks[-1], seen.status, seen.labels)

    def count_lost(self, captures: int) -> None:
        if not self._has_lost:
            self._has_lost = True
            self.collector.note("Unwinding can't keep up, so some samples lack native frames. Lower --rate.")
        self.collector.count(NATIVE_LOST, captures)

    def forget(self, thread: int) -> None:
        self._latest.pop(thread, None)
        self.collector.forget(thread)

    def hand_on(self) -> None:
        batch = self.collector.take_batch()
        samples = zip(batch.runs.stacks, batch.runs.samples, strict=True)
        if partial := sum(count for stack, count in samples if stack in self._partial):
            batch.counters[NATIVE_PARTIAL] = partial
        self._emit(batch)

    def close(self) -> None:
        self._namer.close()
