"""Carrying runs from one profile into another, with no more of its tables than they use."""

from rbsample.profile.analysis.runs import renumber
from rbsample.profile.model import Batch, Profile
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import EMPTY_STACK


class Copier:
    """Gives runs the ids of `target`, copying there what they use of `source`, which may be growing."""

    def __init__(self, source: Profile, target: Profile) -> None:
        self._source, self._target = source, target
        self._stacks = {EMPTY_STACK: EMPTY_STACK}
        self._labels = {labels: index for index, labels in enumerate(target.labels)}
        self._processes: dict[int, int] = {}
        self._threads: dict[int, int] = {}
        # Those that an earlier source brought. Keys start again with each source, so they are told by looks.
        self._unclaimed_processes = {process.pid: key for key, process in target.processes.items()}
        self._unclaimed_threads = {thread: key for key, thread in target.threads.items()}

    def copy(self, runs: Runs) -> Runs:
        """Changes `runs` in place."""
        renumber(runs.stacks, {stack: self._stack(stack) for stack in set(runs.stacks)})
        renumber(runs.threads, {thread: self._thread(thread) for thread in sorted(set(runs.threads))})
        renumber(runs.labels, {labels: self._label(labels) for labels in set(runs.labels)})
        return runs

    def refresh(self, batch: Batch) -> None:
        """Follow the changes of name that `batch` made to the source."""
        for key in batch.processes.keys() & self._processes.keys():
            self._target.processes[self._processes[key]] = batch.processes[key]
        for key in batch.threads.keys() & self._threads.keys():
            thread = batch.threads[key]
            self._target.threads[self._threads[key]] = thread._replace(process=self._process(thread.process))

    def _stack(self, stack: int) -> int:
        source, target = self._source.stacks, self._target.stacks
        missing = []
        while stack not in self._stacks:
            missing.append(stack)
            stack = source.parents[stack]
        copy = self._stacks[stack]
        for stack in reversed(missing):
            copy = self._stacks[stack] = target.push(
                copy, target.frame_id(source.frames[source.leaves[stack]])
            )
        return copy

    def _label(self, index: int) -> int:
        labels = self._source.labels[index]
        if labels not in self._labels:
            self._labels[labels] = len(self._target.labels)
            self._target.labels.append(labels)
        return self._labels[labels]

    def _process(self, key: int) -> int:
        if key not in self._processes:
            process, known = self._source.processes[key], self._target.processes
            self._processes[key] = self._unclaimed_processes.pop(process.pid, len(known))
            known[self._processes[key]] = process
        return self._processes[key]

    def _thread(self, key: int) -> int:
        if key not in self._threads:
            thread, known = self._source.threads[key], self._target.threads
            thread = thread._replace(process=self._process(thread.process))
            self._threads[key] = self._unclaimed_threads.pop(thread, len(known))
            known[self._threads[key]] = thread
        return self._threads[key]
