"""Batches out of another profiler's samples."""

import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from operator import ne

from rbsample.errors import RecordingError
from rbsample.profile.analysis.names import C_SUFFIX, NATIVE_SUFFIX
from rbsample.profile.frames import NO_FRAMES, UNREADABLE, Frame, Kind
from rbsample.profile.io import limits
from rbsample.profile.io.fields import INT32, integer, text
from rbsample.profile.io.streams import CutShort
from rbsample.profile.model import (
    NO_LABELS,
    UNREADABLE_SAMPLES,
    UNTIMED,
    WEIGHTED,
    Batch,
    Header,
    Labels,
    Process,
    Thread,
)
from rbsample.profile.samples import ACTIVE, RUNNING, Run
from rbsample.profile.stacks import EMPTY_STACK, Stacks

COUNTED = RUNNING | ACTIVE  # the status of a sample whose file does not tell the thread's state

_BATCH_SIZE = 5000
_MOST_IN_A_RUN = (1 << 32) - 1
_MOST_COUNTED = 1 << 33  # a larger sum of weights is no count of samples, and is given a nanosecond each
_MOST_WEIGHT = 1 << 48  # a larger sum is scaled down
_C_PATHS = ("<cfunc>", "(unknown)", "unknown")


def frame_from(name: object, path: object, line: object = 0, first_line: object = 0) -> Frame:
    """A frame out of fields that may be missing, or of any type."""
    name, path = text(name or "(unknown)", "a frame's name"), sys.intern(text(path or "", "a frame's file"))
    if name.startswith("(garbage collection") or name in ("(marking)", "(sweeping)"):
        return Frame(name, kind=Kind.GC)
    if name.endswith(C_SUFFIX) or path in _C_PATHS:
        return Frame(name.removesuffix(C_SUFFIX), kind=Kind.C_METHOD)
    if not path and name.startswith("(") and name.endswith(")"):
        return Frame(name, kind=Kind.GROUP if name.startswith(("(gem ", "(stdlib ")) else Kind.MARKER)
    line, first_line = (max(0, integer(each or 0, "a line", INT32)) for each in (line, first_line))
    kind = Kind.NATIVE if name.endswith(NATIVE_SUFFIX) else Kind.RUBY
    return Frame(name.removesuffix(NATIVE_SUFFIX), path, line, kind, first_line)


class Builder:
    """Takes runs, which have times, or weights, which have none. One file gives only one of the two."""

    def __init__(self) -> None:
        self.header = Header()
        self.batch = Batch()
        self._stacks = Stacks()
        self._depths = array("I", [0])
        self._labels: dict[Labels, int] = {(): NO_LABELS}
        self._threads: dict[tuple[int, int, str], int] = {}
        self._ends: list[int] = []  # of each thread's last run
        self._weights: dict[tuple[int, int, int], float] = {}
        self._frames_sent, self._stacks_sent = 0, 1

    def frame(self, frame: Frame) -> int:
        limits.FRAMES.check(len(self._stacks.frames))
        return self._stacks.frame_id(frame)

    def push(self, stack: int, frame: int) -> int:
        pushed = self._stacks.push(stack, frame)
        if pushed == len(self._depths):
            self._depths.append(self._depths[stack] + 1)
            limits.DEPTH.check(self._depths[-1])
            limits.STACKS.check(pushed)
        return pushed

    def stack(self, frames: Iterable[int]) -> int:
        """Of the ids that `frame` gave, outermost first."""
        stack = EMPTY_STACK
        for frame in frames:
            stack = self.push(stack, frame)
        return stack

    def thread(self, pid: int = 0, tid: int = 0, name: str = "") -> int:
        key = self._threads.setdefault((pid, tid, name), len(self._threads))
        if key == len(self._ends):
            self._ends.append(0)
            self.batch.processes[pid] = Process(pid)
            self.batch.threads[key] = Thread(pid, tid, name)
        return key

    def labels(self, labels: Labels) -> int:
        if labels not in self._labels:
            self._labels[labels] = len(self._labels)
            self.batch.labels.append(labels)
        return self._labels[labels]

    def add_run(self, run: Run) -> None:
        """It begins no earlier than the end of its thread's last."""
        start_ns = max(run.start_ns, self._ends[run.thread])
        end_ns = self._ends[run.thread] = start_ns + run.duration_ns
        limits.TIME.check(end_ns)
        limits.SAMPLES.check(run.samples)
        if run.duration_ns != run.samples * self.header.period_ns:
            self.batch.counters[WEIGHTED] += run.samples
        self.batch.end_ns = max(self.batch.end_ns, end_ns)
        stack = run.stack or self.push(EMPTY_STACK, self.frame(NO_FRAMES))
        self.batch.runs.append(Run(start_ns, *run[1:4], stack, *run[5:]))

    def add_weight(self, stack: int, weight: float, thread: int, labels: int = NO_LABELS) -> None:
        """For a file of counts, bytes or any other amount that is no time."""
        if not 0 <= weight < 1 << 64:
            raise ValueError("a weight is negative or out of range")
        if weight:
            key = stack, thread, labels
            self._weights[key] = self._weights.get(key, 0) + weight

    def is_full(self) -> bool:
        return len(self.batch.runs) >= _BATCH_SIZE

    def take_batch(self) -> Batch:
        if self._weights:
            self._weights_to_runs()
        batch, self.batch, stacks = self.batch, Batch(), self._stacks
        if not self._frames_sent:
            batch.header = self.header
        batch.frames = stacks.frames[self._frames_sent :]
        batch.parents, batch.leaves = stacks.parents[self._stacks_sent :], stacks.leaves[self._stacks_sent :]
        self._frames_sent, self._stacks_sent = len(stacks.frames), len(stacks)
        return batch

    def _weights_to_runs(self) -> None:
        """Samples are whole numbers, so weights are scaled by a power of ten if they have to be."""
        weights, self._weights, stacks = self._weights, {}, self._stacks
        total, power = sum(weights.values()), 0
        while total * 10.0**power > _MOST_WEIGHT:
            power -= 1
        while 0 <= power < 9 and total * 10**power < 1e8 and not _are_whole(weights.values(), 10**power):
            power += 1
        if power:
            self.batch.notes.append(f"its weights were multiplied by {10.0**power:g} to count as samples")
        period_ns = max(1, round(self.header.period_ns / 10**power)) if total <= _MOST_COUNTED else 1
        self.header = self.header._replace(period_ns=period_ns)
        for (stack, thread, labels), weight in weights.items():
            left = max(1, round(weight * 10**power))
            self.batch.counters[UNTIMED] += left
            if stack and stacks.frames[stacks.leaves[stack]] == UNREADABLE:
                self.batch.counters[UNREADABLE_SAMPLES] += left
            while samples := min(left, _MOST_IN_A_RUN):
                self.add_run(Run(0, samples * period_ns, samples, thread, stack, COUNTED, labels))
                left -= samples


def _are_whole(weights: Iterable[float], factor: int) -> bool:
    return all(abs(each * factor - max(1, round(each * factor))) < 1e-6 for each in weights)


class LineBuilder(Builder):
    """For files that spell out a whole stack on each line."""

    def __init__(self, parse_frame: Callable[[bytes], Frame]) -> None:
        super().__init__()
        self._parse_frame = parse_frame
        self._frame_ids: dict[bytes, int] = {}
        self._text_size = 0
        self._last_texts: list[bytes] = []
        self._last_stacks = [EMPTY_STACK]  # the stack of each prefix of those texts

    def batches(self, lines: Iterable[tuple[int, bytes]], read: Callable[[bytes], None]) -> Iterator[Batch]:
        """Pass each line to `read`, which adds its samples, or raises ValueError if the line is malformed."""
        try:
            for number, line in lines:
                try:
                    read(line)
                except ValueError as error:
                    raise RecordingError(f"line {number}: {error}") from None
                except RecordingError as error:
                    raise RecordingError(f"line {number}: {error.message}", error.advice) from None
                if self.is_full():
                    yield self.take_batch()
        except CutShort:
            yield self.take_batch()
            raise
        yield self.take_batch()

    def stack_of(self, texts: list[bytes]) -> int:
        """Of the frames in `texts`, outermost first."""
        limits.DEPTH.check(len(texts))
        last, stacks, frame_ids = self._last_texts, self._last_stacks, self._frame_ids
        shared = next(compress(count(), map(ne, texts, last)), min(len(texts), len(last)))
        del stacks[shared + 1 :]
        stack, push = stacks[-1], self.push
        for spelling in texts[shared:]:
            frame_id = frame_ids.get(spelling)
            if frame_id is None:
                self._text_size += len(spelling)
                limits.TEXT.check(self._text_size)
                frame_id = frame_ids[spelling] = self.frame(self._parse_frame(spelling))
            stack = push(stack, frame_id)
            stacks.append(stack)
        self._last_texts = texts
        return stack
