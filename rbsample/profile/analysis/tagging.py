"""Joins a sampler's spans to its runs, so that each sample says which operation it belongs to.

Afterwards no run straddles two instances. Those inside one have the flag IN_OPERATION and the tag
`operation`, and while no thread runs they are the ones that the default mode counts.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from rbsample.profile.model import Batch, Labels
from rbsample.profile.operations import OPERATION_TAG, Span
from rbsample.profile.samples import ACTIVE, GVL_WAIT, IN_OPERATION, STATE_MASK, Run, Runs

NO_OPERATION = 0

_MOST_HELD = 240  # batches: two minutes, in which a request may yet reach its router and get its name


class SpanIndex:
    """Finds the instance that a thread worked on at some time."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans: defaultdict[int, list[Span]] = defaultdict(list)
        for span in sorted(spans, key=lambda span: span.start_ns):
            self._spans[span.thread].append(span)
        self._starts = {thread: [span.start_ns for span in own] for thread, own in self._spans.items()}

    def instance(self, thread: int, start_ns: int, duration_ns: int) -> int:
        """The key of the instance at the middle of a run, or NO_OPERATION."""
        middle = start_ns + duration_ns // 2
        at = bisect_right(self._starts.get(thread, ()), middle)
        if at and middle < (span := self._spans[thread][at - 1]).end_ns:
            return span.operation
        return NO_OPERATION

    def instances(self, runs: Runs) -> list[int]:
        return list(map(self.instance, runs.threads, runs.starts, runs.durations))

    def edges(self, run: Run) -> list[int]:
        """The times at which spans begin or end, from just before `run` to its end."""
        starts = self._starts.get(run.thread)
        if not starts:
            return []
        first = max(0, bisect_right(starts, run.start_ns) - 1)
        spans = self._spans[run.thread][first : bisect_right(starts, run.start_ns + run.duration_ns)]
        return [time for span in spans for time in (span.start_ns, span.end_ns)]


def tag_operations(batches: Iterable[Batch], tagger: "OperationTagger | None" = None) -> Iterator[Batch]:
    """Tags batches with the names that their operations had in the end, by reading ahead."""
    tagger = tagger or OperationTagger()
    held: deque[Batch] = deque()
    try:
        for batch in batches:
            while held and batch.header is not None:
                yield tagger.tag(held.popleft())
            for key, operation in batch.operations.items():
                for earlier in reversed(held):
                    known = earlier.operations.get(key)
                    if known is None or known.name == operation.name:
                        break
                    earlier.operations[key] = known._replace(name=operation.name)
            held.append(batch)
            while held and (len(held) > _MOST_HELD or not _continues(held[0], batch)):
                yield tagger.tag(held.popleft())
    except Exception:  # what came before the end of a file that was cut short is good
        yield from map(tagger.tag, held)
        raise
    yield from map(tagger.tag, held)


def _continues(earlier: Batch, latest: Batch) -> bool:
    return any(each.unfinished and key in earlier.operations for key, each in latest.operations.items())


class OperationTagger:
    """Tags batches as they come. It numbers sets of tags anew, so all of a profile's batches must pass it."""

    def __init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        self._recorded: list[Labels] = [()]
        self._ids = [0]  # ours, by the recorded id
        self._tagged_ids: dict[tuple[int, str], int] = {}
        self._processes: dict[int, int] = {}  # by thread

    def tag(self, batch: Batch) -> Batch:
        """A batch like `batch`, which is left as it is."""
        if batch.header is not None:
            self._begin()
        first_id = len(self._ids) + len(self._tagged_ids)
        self._recorded += batch.labels
        self._ids += range(first_id, first_id + len(batch.labels))
        self._processes.update((key, thread.process) for key, thread in batch.threads.items())
        if not batch.spans and not self._tagged_ids:
            return batch
        labels, index, runs = list(batch.labels), SpanIndex(batch.spans), []
        for whole in batch.runs:
            for run in _split(whole, index.edges(whole)):
                if key := index.instance(run.thread, run.start_ns, run.duration_ns):
                    tags = self._tagged_id(run.labels, batch.operations[key].label, labels)
                    runs.append(Run(*run[:5], run.status | IN_OPERATION, tags))
                else:
                    runs.append(Run(*run[:6], self._ids[run.labels]))
        return replace(batch, labels=labels, runs=Runs(_prefer_operations(runs, self._processes)))

    def _tagged_id(self, recorded: int, name: str, new_labels: list[Labels]) -> int:
        if (recorded, name) not in self._tagged_ids:
            self._tagged_ids[recorded, name] = len(self._ids) + len(self._tagged_ids)
            # A --tag of the same name wins.
            new_labels.append(tuple({OPERATION_TAG: name, **dict(self._recorded[recorded])}.items()))
        return self._tagged_ids[recorded, name]


def _split(run: Run, times: Sequence[int]) -> list[Run]:
    """`run`, cut at those of `times` that leave a tick on either side."""
    if run.samples < 2 or not times or not run.duration_ns:
        return [run]
    cuts = [(run.start_ns, 0)]
    for time in times:
        ticks = round((time - run.start_ns) * run.samples / run.duration_ns)
        if cuts[-1][1] < ticks < run.samples:
            cuts.append((time, ticks))
    cuts.append((run.start_ns + run.duration_ns, run.samples))
    return [Run(start, end - start, last - first, *run[3:]) for (start, first), (end, last) in pairwise(cuts)]


def _prefer_operations(runs: list[Run], processes: dict[int, int]) -> list[Run]:
    """When no thread runs, the sampler marks one of each process ACTIVE. Give that to one in an operation."""
    waiting = [
        index
        for index, run in enumerate(runs)
        if run.status & STATE_MASK >= GVL_WAIT and run.status & (ACTIVE | IN_OPERATION) and run.duration_ns
    ]
    toggles: defaultdict[int, set[int]] = defaultdict(set)  # the runs that begin or end at each time
    for index in waiting:
        toggles[runs[index].start_ns].add(index)
        toggles[runs[index].start_ns + runs[index].duration_ns].add(index)

    flips: defaultdict[int, list[int]] = defaultdict(list)  # by run: when its flag is turned over, and back
    current: set[int] = set()
    flipped: set[int] = set()
    for time in sorted(toggles):
        current ^= toggles[time]
        marked = {index for index in current if runs[index].status & ACTIVE}
        # The sampler's own choice stands if it is in an operation. Else the last to start waiting is taken.
        working = (index for index in current if runs[index].status & IN_OPERATION) if marked else ()
        ranked = sorted(working, key=lambda index: (index in marked, runs[index].start_ns, index))
        chosen = set({processes[runs[index].thread]: index for index in ranked}.values())
        now_flipped = marked ^ chosen if chosen else set()
        for index in flipped ^ now_flipped:
            flips[index].append(time)
        flipped = now_flipped

    result = []
    for index, run in enumerate(runs):
        times = flips.get(index, [])
        for piece in _split(run, times):
            is_flipped = bisect_right(times, piece.start_ns + piece.duration_ns // 2) % 2
            result.append(piece._replace(status=piece.status ^ ACTIVE) if is_flipped else piece)
    return result
