"""Cutting and summing runs."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

from rbsample.profile.samples import Run, Runs


def kept(runs: Runs, mask: Sequence[int]) -> Runs:
    """A copy of those runs for which `mask` is true."""
    result = Runs()
    if all(mask):
        result.extend(runs)
    elif any(mask):
        for column, values in zip(result.columns, runs.columns, strict=True):
            column.fromlist(list(compress(values, mask)))
    return result


def between(runs: Runs, from_ns: int, to_ns: int | None) -> Runs:
    """The ticks that begin in a span of time. A run's ticks are taken to be evenly spaced."""
    if not from_ns and to_ns is None:
        return runs
    end_ns = 1 << 63 if to_ns is None else to_ns
    spans = zip(runs.starts, runs.durations, strict=True)
    result = kept(runs, [start < end_ns and start + max(length, 1) > from_ns for start, length in spans])
    starts, durations, samples = result.starts, result.durations, result.samples
    for index, (start, length, count) in enumerate(zip(starts, durations, samples, strict=True)):
        if length and count and (start < from_ns or start + length > end_ns):
            first = max(0, -((start - from_ns) * count // length))
            last = min(count, -((start - end_ns) * count // length))
            starts[index] = start + length * first // count
            durations[index] = length * last // count - length * first // count
            samples[index] = last - first
    return kept(result, samples)


def shift(runs: Runs, ns: int) -> None:
    if ns:
        runs.starts[:] = array("q", (start + ns for start in runs.starts))


def renumber(column: "array[int]", numbers: "Sequence[int] | dict[int, int]") -> None:
    column[:] = array(column.typecode, map(numbers.__getitem__, column))


def by_thread(runs: Runs) -> "dict[int, array[int]]":
    """The indexes of each thread's runs, in time order, by the thread's key in ascending order."""
    found: defaultdict[int, array[int]] = defaultdict(lambda: array("I"))
    for index, thread in enumerate(runs.threads):
        found[thread].append(index)
    return {key: array("I", sorted(found[key], key=runs.starts.__getitem__)) for key in sorted(found)}


class RunTotals:
    """Keeps one run for each thread, stack, status and labels, so it does not grow with time."""

    def __init__(self) -> None:
        self.runs = Runs()
        self._rows: dict[int, int] = {}

    def extend(self, runs: Runs) -> None:
        rows, known = self._rows, len(self._rows)
        find = rows.setdefault
        keys = zip(runs.threads, runs.stacks, runs.statuses, runs.labels, strict=True)
        found = [
            find(((labels << 32 | thread) << 8 | status) << 32 | stack, len(rows))
            for thread, stack, status, labels in keys
        ]
        is_new = bytearray(len(runs))
        for index, row in enumerate(found):
            if row == known:
                is_new[index] = 1
                known += 1
        self.runs.extend(kept(runs, is_new))
        durations, counts = self.runs.durations, self.runs.samples
        for index, (row, skip) in enumerate(zip(found, is_new, strict=True)):
            if skip:
                continue
            try:
                counts[row] += runs.samples[index]
                durations[row] += runs.durations[index]
            except OverflowError:  # more samples than a run can hold, so it stays a run of its own
                rows[-len(rows) - 1] = len(rows)
                self.runs.append(Run(*(column[index] for column in runs.columns)))
