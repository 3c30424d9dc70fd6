"""Joins a sampler's spans to its runs, so that each sample says which operation it belongs to.

Afterwards no run straddles two instances. Those inside one have the flag IN_OPERATION and the tag
`operation`, and while no thread runs they are the ones that the default mode counts. Those that wait
for the GVL or a CPU lose the tags of their query, call or peer, whose time that is not.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, count, pairwise

from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.model import Batch, Labels
from rbsample.profile.operations import CALL_TAG, OPERATION_TAG, QUERY_TAG, WAITS_ON_TAG, Span
from rbsample.profile.samples import ACTIVE, GVL_WAIT, IN_OPERATION, STATE_MASK, Run, Runs

NO_OPERATION = 0

_OUTSIDE_TAGS = frozenset({QUERY_TAG, CALL_TAG, WAITS_ON_TAG})
_MOST_HELD = 240  # batches: two minutes, in which a request may yet reach its router and get its name


class SpanIndex:
    """Finds the instance that a thread worked on at some time."""

    def __init__(self, spans: Iterable[Span]) -> None:
        # By thread: the times at which its instance changes, and the instance before, between and after them.
        self._timelines: dict[int, tuple[list[int], list[int]]] = {}
        for key, thread, start_ns, end_ns in sorted(spans, key=lambda span: span.start_ns):
            edges, keys = self._timelines.setdefault(thread, ([], [NO_OPERATION]))
            if edges and edges[-1] >= start_ns:
                edges[-1], keys[-1] = start_ns, key
            else:
                edges.append(start_ns)
                keys.append(key)
            edges.append(end_ns)
            keys.append(NO_OPERATION)

    def instances(self, runs: Runs) -> list[int]:
        """For each run, the key of the instance at its middle, or NO_OPERATION."""
        found, nothing = [], ((), (NO_OPERATION,))
        for thread, start_ns, duration_ns in zip(runs.threads, runs.starts, runs.durations, strict=True):
            edges, keys = self._timelines.get(thread, nothing)
            found.append(keys[bisect_right(edges, start_ns + duration_ns // 2)])
        return found

    def cuts(self, runs: Runs) -> dict[int, list[int]]:
        """The times at which spans begin or end inside a run, by the index of each run that has some."""
        found = {}
        for index in compress(count(), map((1).__lt__, runs.samples)):
            if timeline := self._timelines.get(runs.threads[index]):
                edges, start_ns = timeline[0], runs.starts[index]
                first, last = (
                    bisect_right(edges, start_ns),
                    bisect_left(edges, start_ns + runs.durations[index]),
                )
                if first < last:
                    found[index] = edges[first:last]
        return found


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
        self._tagged_ids: dict[tuple[int, str, bool], int] = {}
        self._outside: set[int] = set()  # the recorded ids that have one of _OUTSIDE_TAGS
        self._frame_count, self._cpu_wait_frame = 0, -1
        self._waits_for_cpu = bytearray(1)  # by stack
        self._processes: dict[int, int] = {}  # by thread

    def tag(self, batch: Batch) -> Batch:
        """A batch like `batch`, which is left as it is."""
        if batch.header is not None:
            self._begin()
        first_id = len(self._ids) + len(self._tagged_ids)
        self._learn(batch)
        self._ids += range(first_id, first_id + len(batch.labels))
        self._processes.update((key, thread.process) for key, thread in batch.threads.items())
        if not (batch.spans or self._tagged_ids or self._outside):
            return batch
        labels, index = list(batch.labels), SpanIndex(batch.spans)
        runs = _cut(batch.runs, index.cuts(batch.runs))
        keys = index.instances(runs)
        outside, waits_for_cpu = self._outside, self._waits_for_cpu
        looks = [
            (tags, key, tags in outside and bool(status & STATE_MASK == GVL_WAIT or waits_for_cpu[stack]))
            for tags, key, status, stack in zip(runs.labels, keys, runs.statuses, runs.stacks, strict=True)
        ]
        ids = {
            (tags, key, is_ready): self._tagged_id(
                tags, batch.operations[key].label if key else "", is_ready, labels
            )
            for tags, key, is_ready in dict.fromkeys(looks)
        }
        runs.labels[:] = array("I", map(ids.__getitem__, looks))
        statuses = zip(runs.statuses, keys, strict=True)
        runs.statuses[:] = array("B", [status | IN_OPERATION if key else status for status, key in statuses])
        return replace(batch, labels=labels, runs=_prefer_operations(runs, self._processes))

    def _learn(self, batch: Batch) -> None:
        numbered = enumerate(batch.labels, len(self._recorded))
        self._outside.update(at for at, tags in numbered if not _OUTSIDE_TAGS.isdisjoint(dict(tags)))
        self._recorded += batch.labels
        if WAITING_FOR_CPU in batch.frames:
            self._cpu_wait_frame = self._frame_count + batch.frames.index(WAITING_FOR_CPU)
        self._frame_count += len(batch.frames)
        self._waits_for_cpu += bytes(map(self._cpu_wait_frame.__eq__, batch.leaves))

    def _tagged_id(self, recorded: int, name: str, is_ready: bool, new_labels: list[Labels]) -> int:
        """`is_ready`: the thread could run, so whatever it had asked for keeps it waiting no longer."""
        if not (name or is_ready):
            return self._ids[recorded]
        if (recorded, name, is_ready) not in self._tagged_ids:
            self._tagged_ids[recorded, name, is_ready] = len(self._ids) + len(self._tagged_ids)
            tags = {OPERATION_TAG: name} if name else {}  # a --tag of the same name wins
            tags.update(it for it in self._recorded[recorded] if not (is_ready and it[0] in _OUTSIDE_TAGS))
            new_labels.append(tuple(tags.items()))
        return self._tagged_ids[recorded, name, is_ready]


def _cut(runs: Runs, cuts: dict[int, list[int]], flip: int = 0) -> Runs:
    """A copy in which some runs are cut at the times given. Each time turns over the status bits `flip`."""
    result, done = Runs(), 0
    for index in (*sorted(cuts), len(runs)):
        for column, source in zip(result.columns, runs.columns, strict=True):
            column.extend(source[done:index])
        done = index + 1
        if index < len(runs):
            for piece in _pieces(Run(*(column[index] for column in runs.columns)), cuts[index]):
                turns = bisect_right(cuts[index], piece.start_ns + piece.duration_ns // 2)
                result.append(piece._replace(status=piece.status ^ flip) if turns % 2 else piece)
    return result


def _pieces(run: Run, times: Sequence[int]) -> list[Run]:
    """`run`, cut at those of `times` that leave a tick on either side."""
    cuts = [(run.start_ns, 0)]
    for time in times:
        ticks = round((time - run.start_ns) * run.samples / run.duration_ns)
        if cuts[-1][1] < ticks < run.samples:
            cuts.append((time, ticks))
    cuts.append((run.start_ns + run.duration_ns, run.samples))
    return [Run(start, end - start, last - first, *run[3:]) for (start, first), (end, last) in pairwise(cuts)]


def _prefer_operations(runs: Runs, processes: dict[int, int]) -> Runs:
    """When no thread runs, the sampler marks one of each process ACTIVE. Give that to one in an operation."""
    statuses, starts = runs.statuses, runs.starts
    waiting = [status for status in set(statuses) if status & STATE_MASK >= GVL_WAIT]
    if not any(status & ACTIVE for status in waiting) or not any(status & IN_OPERATION for status in waiting):
        return runs
    toggles: defaultdict[int, set[int]] = defaultdict(set)  # the runs that begin or end at each time
    for index, status in enumerate(statuses):
        if status & STATE_MASK >= GVL_WAIT and status & (ACTIVE | IN_OPERATION) and runs.durations[index]:
            toggles[starts[index]].add(index)
            toggles[starts[index] + runs.durations[index]].add(index)

    flips: defaultdict[int, list[int]] = defaultdict(list)  # by run: when its flag is turned over, and back
    current: set[int] = set()
    flipped: set[int] = set()
    for time in sorted(toggles):
        current ^= toggles[time]
        marked = {index for index in current if statuses[index] & ACTIVE}
        # The sampler's own choice stands if it is in an operation. Else the last to start waiting is taken.
        working = (index for index in current if statuses[index] & IN_OPERATION) if marked else ()
        ranked = sorted(working, key=lambda index: (index in marked, starts[index], index))
        chosen = set({processes[runs.threads[index]]: index for index in ranked}.values())
        now_flipped = marked ^ chosen if chosen else set()
        for index in flipped ^ now_flipped:
            flips[index].append(time)
        flipped = now_flipped
    return _cut(runs, flips, flip=ACTIVE)
