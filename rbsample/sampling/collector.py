"""Turns what is seen at each tick into batches. It is told only of changes, so idle threads cost nothing."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU, Kind
from rbsample.profile.gc import GcReading
from rbsample.profile.model import (
    CPU_WAIT_NS,
    LATE,
    NO_LABELS,
    TAGS_LEFT_OUT,
    TICKS,
    UNREADABLE_SAMPLES,
    Batch,
    Header,
    Labels,
    Process,
    Thread,
)
from rbsample.profile.operations import Operation, Span
from rbsample.profile.samples import ACTIVE, BLOCKED, NATIVE, STATE_MASK, Runs
from rbsample.profile.servers import ServerReading
from rbsample.profile.stacks import Stacks
from rbsample.sampling.stand_ins import StandIns

_ThreadState = tuple[int, int, int]  # stack, status, labels

_MAX_LABEL_SETS = 100_000
_TOO_MANY = "(too many values)"
_LEAF_KINDS = (Kind.GC, Kind.MARKER)


class Tick(NamedTuple):
    """Times count from the start of sampling."""

    start_ns: int  # it stands for the time from here
    end_ns: int
    missed: int = 0  # the ticks before it that were not taken


class Seen(NamedTuple):
    """A thread looks like this from a tick on."""

    thread: int
    stack: int | None  # None if it has gone
    status: int = 0
    labels: Labels = ()
    description: Thread | None = None  # if it is new, or has changed


class Collector:
    """In each profile, ids count from the start and times from its origin."""

    def __init__(self, header: Header, has_stand_ins: bool = True) -> None:
        self._has_stand_ins = has_stand_ins
        self._stand_ins = StandIns(header.period_ns)
        self._threads: dict[int, Thread] = {}
        self._states: dict[int, _ThreadState] = {}
        self._label_ids: dict[Labels, int] = {}
        self.stacks = Stacks()
        self.begin_profile(header, 0)

    def begin_profile(self, header: Header, origin_ns: int) -> None:
        """The threads go on as they were. Every process must be described anew."""
        stacks, states, labels = self.stacks, self._states, list(self._label_ids)
        self.stacks = Stacks()
        self._stand_ins.begin_profile(self.stacks)
        self._origin_ns = self._end_ns = origin_ns
        self._batch = Batch(header, threads=dict(self._threads))
        self._ticks = self._ticks_sent = self._frames_sent = 0
        self._stacks_sent = len(self.stacks)
        self._has_markers = False
        self._label_ids, self._states = {(): NO_LABELS}, {}
        self._changed: set[int] = set()
        self._running: set[int] = set()
        self._standing_in: set[int] = set()
        self._open: dict[int, tuple[_ThreadState, int, int]] = {}  # with the time and the tick of its start
        self._rows: list[tuple[int, ...]] = []
        for thread, (stack, status, label_id) in states.items():
            self._see(thread, self.stacks.intern(stacks.frames_of(stack)), status, labels[label_id])

    def describe_process(self, key: int, process: Process) -> None:
        self._batch.processes[key] = process

    def note(self, text: str) -> None:
        self._batch.notes.append(text)

    def count(self, what: str, amount: int = 1) -> None:
        self._batch.counters[what] += amount

    def forget(self, thread: int) -> None:
        self._stand_ins.remove(thread)
        self._threads.pop(thread, None)
        if self._states.pop(thread, None):
            self._changed.add(thread)
            self._running.discard(thread)

    def tick(self, tick: Tick, changes: Iterable[Seen] = ()) -> None:
        """Takes a sample of every thread."""
        for thread, stack, status, labels, description in changes:
            if description:
                self._threads[thread] = self._batch.threads[thread] = description
                self._stand_ins.add(thread, description.process)
            if stack is None:
                self.forget(thread)
            else:
                self._see(thread, stack, status, labels)
        if tick.missed:
            self.count(LATE, tick.missed)
        if tick.start_ns > self._end_ns:
            self._close_all()
        if self._has_stand_ins and (self._standing_in or not self._running):
            standing_in = set() if self._running else self._stand_ins.chosen()
            self._changed |= standing_in ^ self._standing_in
            self._standing_in = standing_in
        if self._changed:
            self._begin_runs(max(tick.start_ns, self._end_ns))
        self._ticks += 1
        self._end_ns = tick.end_ns

    def extend(self, end_ns: int) -> None:
        """The last tick also stands for the time up to here, in which no other could be taken."""
        self._end_ns = max(self._end_ns, end_ns)

    def take_batch(
        self,
        gc: list[GcReading] | None = None,
        operations: tuple[Mapping[int, Operation], list[Span]] | None = None,
        servers: Iterable[ServerReading] = (),
    ) -> Batch:
        self._close_all()
        batch, stacks = self._batch, self.stacks
        batch.end_ns = self._end_ns - self._origin_ns
        batch.frames = stacks.frames[self._frames_sent :]
        batch.parents, batch.leaves = stacks.parents[self._stacks_sent :], stacks.leaves[self._stacks_sent :]
        batch.runs = Runs(self._rows)
        batch.counters[TICKS] = self._ticks - self._ticks_sent
        batch.gc, batch.servers = gc or [], list(servers)
        if operations:
            batch.operations, batch.spans = dict(operations[0]), operations[1]
        self._has_markers |= UNREADABLE in batch.frames or WAITING_FOR_CPU in batch.frames
        if self._has_markers:
            self._count_markers(batch)
        self._frames_sent, self._stacks_sent, self._ticks_sent = len(stacks.frames), len(stacks), self._ticks
        self._batch, self._rows = Batch(), []
        return batch

    def _see(self, thread: int, stack: int, status: int, labels: Labels) -> None:
        state = (stack, status, self._label_id(labels) if labels else NO_LABELS)
        if state == self._states.get(thread):
            return
        self._states[thread] = state
        self._changed.add(thread)
        if status & STATE_MASK > NATIVE:
            self._running.discard(thread)
            if status == BLOCKED and self._has_stand_ins:
                self._stand_ins.see_waiting(thread, stack, self._end_ns)
        elif thread not in self._running:
            self._running.add(thread)
            self._stand_ins.see_running(thread, self._end_ns)

    def _label_id(self, labels: Labels) -> int:
        if labels not in self._label_ids and len(self._label_ids) >= _MAX_LABEL_SETS:
            labels = tuple((key, _TOO_MANY) for key, _ in labels)
            self.count(TAGS_LEFT_OUT)
        if labels not in self._label_ids:
            self._label_ids[labels] = len(self._label_ids)
            self._batch.labels.append(labels)
        return self._label_ids[labels]

    def _begin_runs(self, start_ns: int) -> None:
        for thread in self._changed:
            if thread in self._open:
                self._close(thread)
            if state := self._states.get(thread):
                if thread in self._running or thread in self._standing_in:
                    state = (state[0], state[1] | ACTIVE, state[2])
                self._open[thread] = (state, start_ns, self._ticks)
        self._changed.clear()

    def _close(self, thread: int) -> None:
        state, start_ns, first_tick = self._open.pop(thread)
        duration = self._end_ns - start_ns
        self._rows.append((start_ns - self._origin_ns, duration, self._ticks - first_tick, thread, *state))

    def _close_all(self) -> None:
        self._changed.update(self._open)
        for thread in list(self._open):
            self._close(thread)

    def _count_markers(self, batch: Batch) -> None:
        frames, parents, leaves = self.stacks.frames, self.stacks.parents, self.stacks.leaves
        for _, duration_ns, samples, _, stack, _, _ in self._rows:
            while stack and (frame := frames[leaves[stack]]).kind in _LEAF_KINDS:
                if frame == UNREADABLE:
                    batch.counters[UNREADABLE_SAMPLES] += samples
                elif frame == WAITING_FOR_CPU:
                    batch.counters[CPU_WAIT_NS] += duration_ns
                stack = parents[stack]
