"""Carrying samples from one profile into another, which numbers things differently."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import count
from typing import NamedTuple, TypeVar

from rbsample.profile.analysis.runs import renumber
from rbsample.profile.model import WEIGHTED, Batch, Process, Profile
from rbsample.profile.operations import Span, continued
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import EMPTY_STACK, Stacks

_Entry = TypeVar("_Entry")


class StackMapper:
    """Copies stacks of `source`, which may be growing, into `target`, each once and only when asked for."""

    def __init__(self, source: Stacks, target: Stacks, frame_id: Callable[[int], int] | None = None) -> None:
        """`frame_id` gives the target's frame for one of the source; by default, an equal one."""
        self._source, self._target = source, target
        self._frame_id = frame_id or (lambda frame: target.frame_id(source.frames[frame]))
        self._frames: dict[int, int] = {}
        self._stacks = {EMPTY_STACK: EMPTY_STACK}

    def renumber(self, runs: Runs) -> None:
        renumber(runs.stacks, {stack: self._stack(stack) for stack in sorted(set(runs.stacks))})

    def _stack(self, stack: int) -> int:
        source, missing = self._source, []
        while (copy := self._stacks.get(stack)) is None:
            missing.append(stack)
            stack = source.parents[stack]
        for stack in reversed(missing):
            if (leaf := source.leaves[stack]) not in self._frames:
                self._frames[leaf] = self._frame_id(leaf)
            copy = self._stacks[stack] = self._target.push(copy, self._frames[leaf])
        return copy


class IdMapper:
    """Gives runs the ids of `target`, copying there what they use of `source`, which may be growing.

    A process or thread that `target` already has is known by its looks. Equal ones of one source stay apart.
    """

    def __init__(
        self,
        source: Profile,
        target: Profile,
        process_identity: Callable[[Process], Hashable],
        same_processes: Mapping[int, int] | None = None,
    ) -> None:
        self._source, self._target = source, target
        self._process_identity = process_identity
        self._stacks = StackMapper(source.stacks, target.stacks)
        self._labels = {labels: index for index, labels in enumerate(target.labels)}
        self._processes = dict(same_processes or {})
        self._threads: dict[int, int] = {}
        self._unclaimed_processes = _keys((key, process_identity(p)) for key, p in target.processes.items())
        self._unclaimed_threads = _keys(target.threads.items())

    def renumber(self, runs: Runs) -> Runs:
        """Changes `runs` in place."""
        self._stacks.renumber(runs)
        renumber(runs.threads, {thread: self.thread(thread) for thread in sorted(set(runs.threads))})
        renumber(runs.labels, {labels: self.labels(labels) for labels in sorted(set(runs.labels))})
        return runs

    def refresh(self, batch: Batch) -> None:
        """Follow the changes of name that `batch` made to the source."""
        for key in batch.processes.keys() & self._processes.keys():
            self._target.processes[self._processes[key]] = batch.processes[key]
        for key in batch.threads.keys() & self._threads.keys():
            thread = batch.threads[key]
            self._target.threads[self._threads[key]] = thread._replace(process=self.process(thread.process))

    def labels(self, index: int) -> int:
        labels = self._source.labels[index]
        if labels not in self._labels:
            self._labels[labels] = len(self._target.labels)
            self._target.labels.append(labels)
        return self._labels[labels]

    def process(self, key: int) -> int:
        if key not in self._processes:
            process = self._source.processes[key]
            unclaimed = self._unclaimed_processes.get(self._process_identity(process))
            self._processes[key] = _store(self._target.processes, process, unclaimed)
        return self._processes[key]

    def thread(self, key: int) -> int:
        if key not in self._threads:
            thread = self._source.threads[key]
            thread = thread._replace(process=self.process(thread.process))
            self._threads[key] = _store(self._target.threads, thread, self._unclaimed_threads.get(thread))
        return self._threads[key]


def _keys(entries: Iterable[tuple[int, Hashable]]) -> "dict[Hashable, deque[int]]":
    found: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for key, entry in entries:
        found[entry].append(key)
    return found


def _store(table: dict[int, _Entry], entry: _Entry, unclaimed: "deque[int] | None") -> int:
    if unclaimed:
        key = unclaimed.popleft()
    else:
        key = next(reversed(table), -1) + 1
        while key in table:
            key += 1
    table[key] = entry
    return key


class Ongoing(NamedTuple):
    """What may go on in the next period of a recording: by its key there, its key in the joined profile."""

    processes: Mapping[int, int] = {}
    operations: Mapping[int, int] = {}


def ongoing_in(part: Profile, keys: Ongoing | None = None) -> Ongoing:
    """`keys` are those of all that `part` has, if they changed when it was joined."""
    processes = (key for key, each in part.processes.items() if each.end_ns is None)
    operations = (key for key, each in part.operations.items() if each.unfinished)
    return Ongoing(
        {key: keys.processes[key] if keys else key for key in processes},
        {key: keys.operations[key] if keys else key for key in operations},
    )


def append_profile(whole: Profile, part: Profile, ongoing: Ongoing) -> tuple[Runs, Ongoing]:
    """Add `part` after the end of `whole`, all but its runs. Returns those with new ids, and old times."""
    offset_ns, earlier = whole.duration_ns, dict(whole.processes)
    mapper = IdMapper(part, whole, lambda it: it._replace(start_ns=0, end_ns=None), ongoing.processes)
    starts = [start for start in (whole.header.start_unix_ns, part.header.start_unix_ns) if start]
    if whole.header.period_ns != part.header.period_ns:
        whole.counters[WEIGHTED] += sum(part.runs.samples)
    period = min(whole.header.period_ns, part.header.period_ns)
    whole.header = whole.header._replace(start_unix_ns=min(starts, default=0), period_ns=period)
    whole.duration_ns += part.duration_ns
    whole.counters.update(part.counters)
    whole.notes += [note for note in part.notes if note not in whole.notes]
    # Also those that no run uses: a message may list them as what could be chosen.
    for index in range(len(part.labels)):
        mapper.labels(index)
    for key, process in part.processes.items():
        joined, shifted = mapper.process(key), process.shifted(offset_ns)
        whole.processes[joined] = shifted._replace(start_ns=earlier.get(joined, shifted).start_ns)
    for key in part.threads:
        mapper.thread(key)
    whole.gc += (
        reading._replace(time_ns=reading.time_ns + offset_ns, process=mapper.process(reading.process))
        for reading in part.gc
    )
    whole.servers += (
        reading._replace(time_ns=reading.time_ns + offset_ns, process=mapper.process(reading.process))
        for reading in part.servers
    )
    keys = _instance_keys(whole, part, ongoing.operations)
    for key, each in part.operations.items():
        start_ns, end_ns = each.start_ns + offset_ns, each.end_ns + offset_ns
        moved = each._replace(thread=mapper.thread(each.thread), start_ns=start_ns, end_ns=end_ns)
        whole.operations[keys[key]] = continued(whole.operations.get(keys[key]), moved)
    whole.spans += (
        Span(keys[key], mapper.thread(thread), start + offset_ns, end + offset_ns)
        for key, thread, start, end in part.spans
    )
    processes = {key: mapper.process(key) for key in part.processes}
    return mapper.renumber(part.runs), ongoing_in(part, Ongoing(processes, keys))


def _instance_keys(whole: Profile, part: Profile, under_way: Mapping[int, int]) -> dict[int, int]:
    """Users see keys, so a new instance keeps its own unless that is in use."""
    unused = count(max((0, *whole.operations, *part.operations)) + 1)
    return {
        key: under_way.get(key) or (next(unused) if key in whole.operations else key)
        for key in part.operations
    }
