"""Turns what is seen at each tick into batches. It is told only of changes, so idle threads cost nothing."""

from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import (
    LATE,
    NO_LABELS,
    TICKS,
    UNREADABLE_SAMPLES,
    Batch,
    Header,
    Labels,
    Process,
    Thread,
)
from rbsample.profile.samples import ACTIVE, NATIVE, STATE_MASK, Runs
from rbsample.profile.stacks import Stacks
from rbsample.sampling.clock import Tick

Look = tuple[int, int, int]  # stack, status, labels

_MAX_LABEL_SETS = 100_000
_TOO_MANY = "(too many values)"


class Collector:
    """One profile's worth: ids count from the start, and times from `origin_ns`."""

    def __init__(self, header: Header, origin_ns: int = 0) -> None:
        self.stacks = Stacks()
        self._origin_ns = self._end_ns = origin_ns
        self._batch = Batch(header)
        self._ticks = self._ticks_sent = self._frames_sent = 0
        self._stacks_sent = len(self.stacks)
        self._label_ids: dict[Labels, int] = {(): NO_LABELS}
        self._looks: dict[int, Look] = {}
        self._changed: set[int] = set()
        self._running: set[int] = set()
        self._last_ran: dict[int, int] = {}
        self._stand_ins: set[int] = set()
        self._open: dict[int, tuple[Look, int, int]] = {}  # with the time and the tick at which it began
        self._rows: list[tuple[int, ...]] = []

    def describe_process(self, key: int, process: Process) -> None:
        self._batch.processes[key] = process

    def describe_thread(self, key: int, thread: Thread) -> None:
        self._batch.threads[key] = thread

    def note(self, text: str) -> None:
        self._batch.notes.append(text)

    def count(self, what: str, amount: int = 1) -> None:
        self._batch.counters[what] += amount

    def see(self, thread: int, stack: int, status: int, labels: Labels) -> None:
        """The thread looks like this from the coming tick until it is seen otherwise, or forgotten."""
        look = (stack, status, self._label_id(labels) if labels else NO_LABELS)
        if look != self._looks.get(thread):
            self._looks[thread] = look
            self._changed.add(thread)
            if status & STATE_MASK <= NATIVE:
                self._running.add(thread)
            else:
                self._running.discard(thread)

    def forget(self, thread: int) -> None:
        if self._looks.pop(thread, None):
            self._changed.add(thread)
            self._running.discard(thread)

    def see_last_ran(self, process: int, thread: int | None) -> None:
        if thread is None:
            self._last_ran.pop(process, None)
        else:
            self._last_ran[process] = thread

    def tick(self, tick: Tick, times: int = 1) -> None:
        """Takes a sample of every thread, or several that are alike."""
        if tick.missed:
            self.count(LATE, tick.missed)
        if tick.start_ns > self._end_ns:
            self._close_all()
        start_ns = max(tick.start_ns, self._end_ns)
        if self._stand_ins or not self._running:
            stand_ins = set() if self._running else set(self._last_ran.values())
            self._changed |= stand_ins ^ self._stand_ins
            self._stand_ins = stand_ins
        if self._changed:
            self._begin_runs(start_ns)
        self._ticks += times
        self._end_ns = tick.end_ns

    def take_batch(self) -> Batch:
        self._close_all()
        batch, stacks = self._batch, self.stacks
        batch.end_ns = self._end_ns - self._origin_ns
        batch.frames = stacks.frames[self._frames_sent :]
        batch.parents, batch.leaves = stacks.parents[self._stacks_sent :], stacks.leaves[self._stacks_sent :]
        batch.runs = Runs(self._rows)
        batch.counters[TICKS] = self._ticks - self._ticks_sent
        if unreadable := self._unreadable_samples(batch.runs):
            batch.counters[UNREADABLE_SAMPLES] = unreadable
        self._frames_sent, self._stacks_sent, self._ticks_sent = len(stacks.frames), len(stacks), self._ticks
        self._batch, self._rows = Batch(), []
        return batch

    def _label_id(self, labels: Labels) -> int:
        if labels not in self._label_ids and len(self._label_ids) >= _MAX_LABEL_SETS:
            labels = tuple((key, _TOO_MANY) for key, _ in labels)
        if labels not in self._label_ids:
            self._label_ids[labels] = len(self._label_ids)
            self._batch.labels.append(labels)
        return self._label_ids[labels]

    def _begin_runs(self, start_ns: int) -> None:
        for thread in self._changed:
            if thread in self._open:
                self._close(thread)
            if look := self._looks.get(thread):
                if thread in self._running or thread in self._stand_ins:
                    look = (look[0], look[1] | ACTIVE, look[2])
                self._open[thread] = (look, start_ns, self._ticks)
        self._changed.clear()

    def _close(self, thread: int) -> None:
        look, start_ns, first_tick = self._open.pop(thread)
        duration = self._end_ns - start_ns
        self._rows.append((start_ns - self._origin_ns, duration, self._ticks - first_tick, thread, *look))

    def _close_all(self) -> None:
        self._changed.update(self._open)
        for thread in list(self._open):
            self._close(thread)

    def _unreadable_samples(self, runs: Runs) -> int:
        frames, parents, leaves = self.stacks.frames, self.stacks.parents, self.stacks.leaves
        total = 0
        for stack, samples in zip(runs.stacks, runs.samples, strict=True):
            if stack and UNREADABLE in (frames[leaves[stack]], frames[leaves[parents[stack] or stack]]):
                total += samples
        return total
