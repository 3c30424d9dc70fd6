"""The samples that `top` can show: those of a recording, or those of a live process in bounded memory."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from rbsample.formats.wording import has_timeline
from rbsample.profile.analysis.merging import IdMapper
from rbsample.profile.analysis.operations.tagging import OperationTagger, SpanIndex
from rbsample.profile.analysis.runs import RunTotals, between, shift
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.gc import GcReading
from rbsample.profile.model import Batch, Profile
from rbsample.profile.operations import OPERATION_TAG, Operation, Span, continued
from rbsample.profile.samples import Run, Runs
from rbsample.profile.servers import ServerReading

SECOND_NS = 10**9
WINDOWS_NS = (10 * SECOND_NS, 60 * SECOND_NS)
PERIOD_SECONDS = 60  # the sampler is to start afresh so often, or its own tables would grow without end
GENERATION_SIZE = 200_000  # entries; some 30 MB

_ENTRIES_A_RECORD = 5  # a frame, thread or set of labels takes about as much memory as so many stacks

_Reading = TypeVar("_Reading", GcReading, ServerReading)


class Ended(NamedTuple):
    """What is kept of an instance that is over."""

    name: str
    duration_ns: int  # rounded to the three digits that are shown, so that a name has few of these
    cut_off: bool


class Slice(NamedTuple):
    length_ns: int
    runs: Runs
    durations: Counter[Ended]  # how many instances ended in it


class LastSeen(NamedTuple):
    """A thread as it was last seen."""

    run: Run
    operation: Operation | None  # up to that time


class RecordedHistory:
    """A recording. Its window can be moved."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.window_start_ns = 0
        self.superseded_names: set[str] = set()  # the loader reads ahead, so there are none
        self._totals = RunTotals()
        self._totals.extend(profile.runs)

    def slices(self, window_ns: int | None) -> list[Slice]:
        operations = self.profile.operations.values()
        if window_ns is None:
            return [Slice(self.profile.duration_ns, self._totals.runs, _durations(operations))]
        start = self.window_start_ns
        length = min(window_ns, self.profile.duration_ns - start)
        ended = _durations(each for each in operations if start < each.end_ns <= start + window_ns)
        return [Slice(length, between(self.profile.runs, start, start + window_ns), ended)]

    def last_seen(self, window_ns: int | None) -> dict[int, LastSeen]:
        """By thread, at the end of the window."""
        profile, end_ns = self.profile, self._span(window_ns)[1]
        if not has_timeline(profile):
            return {}
        runs = between(profile.runs, max(0, end_ns - SECOND_NS), end_ns)
        spans = (span for span in profile.spans if span.start_ns < end_ns < span.end_ns + SECOND_NS)
        return _last_seen(runs, spans, profile.operations)

    def gc_readings(self, window_ns: int | None) -> list[GcReading]:
        start_ns, end_ns = self._span(window_ns)
        return [reading for reading in self.profile.gc if start_ns <= reading.time_ns <= end_ns]

    def server_readings(self, window_ns: int | None) -> list[ServerReading]:
        start_ns, end_ns = self._span(window_ns)
        return [reading for reading in self.profile.servers if start_ns <= reading.time_ns <= end_ns]

    def _span(self, window_ns: int | None) -> tuple[int, int]:
        if window_ns is None:
            return 0, self.profile.duration_ns
        return self.window_start_ns, min(self.profile.duration_ns, self.window_start_ns + window_ns)

    def move_window(self, ns: int) -> None:
        if 0 <= (start := self.window_start_ns + ns) < self.profile.duration_ns or ns < 0:
            self.window_start_ns = max(0, start)


class _Generation:
    """The totals of a stretch of time."""

    def __init__(self) -> None:
        self.length_ns = 0
        self.totals = RunTotals()
        self.durations: Counter[Ended] = Counter()


class LiveHistory:
    """Keeps the last minute batch by batch, and all time as totals.

    Totals grow with distinct stacks, and a large app never runs out of those. So they are kept in two
    generations, and when the younger is full the older is forgotten.
    """

    def __init__(self, selection: Selection, generation_size: int = GENERATION_SIZE) -> None:
        self.is_paused = False  # batches are then not counted
        self.elapsed_ns = 0
        self._span_ns = selection.span_ns
        self._generation_size = generation_size
        self._period = Profile()  # the sampler's tables, whose ids its runs use
        self._period_start_ns = 0
        self._tagger = OperationTagger()
        self._under_way: dict[int, Operation] = {}  # with times since top began
        self.reset()

    def reset(self) -> None:
        """Forget all samples. `profile` is then another object, as it is whenever its ids change."""
        self.profile = Profile(self._period.header)
        self.has_forgotten = False
        self._mapper = _mapper(self._period, self.profile)
        self._recent: deque[Slice] = deque()
        self._older, self._younger = _Generation(), _Generation()
        self._inherited_size = 0
        self._last_seen: dict[int, LastSeen] = {}
        self.superseded_names: set[str] = set()  # that requests had for a batch, before they were routed

    def add(self, batch: Batch) -> Slice | None:
        """Gives what was counted of `batch`, with the ids of `profile`."""
        if batch.header is not None:
            self._period, self._period_start_ns = Profile(), self.elapsed_ns
            self._mapper = _mapper(self._period, self.profile)
            self.profile.header = batch.header
        batch = self._tagger.tag(batch)
        self._period.add(
            replace(
                batch, runs=Runs(), counters=Counter(), notes=[], gc=[], servers=[], operations={}, spans=[]
            )
        )
        operations = self._follow_operations(batch)
        self._mapper.refresh(batch)
        began_ns, self.elapsed_ns = self.elapsed_ns, self._period_start_ns + self._period.duration_ns
        from_ns, to_ns = self._span_ns
        length_ns = min(self.elapsed_ns, to_ns or self.elapsed_ns) - max(began_ns, from_ns)
        if self.is_paused or length_ns < 0:
            return None
        if self._size() - self._inherited_size > self._generation_size:
            self._forget_older()

        runs = Runs()
        runs.extend(batch.runs)
        shift(runs, self._period_start_ns)
        runs = self._mapper.renumber(between(runs, from_ns, to_ns))
        piece = Slice(
            length_ns, runs, _durations(each for each in operations.values() if not each.unfinished)
        )
        if runs:
            offset_ns, thread_of = self._period_start_ns, self._mapper.thread
            spans = (Span(key, thread_of(t), a + offset_ns, b + offset_ns) for key, t, a, b in batch.spans)
            self._last_seen = _last_seen(runs, spans, operations)
        self.profile.gc = self._with_new(self.profile.gc, batch.gc)
        self.profile.servers = self._with_new(self.profile.servers, batch.servers)
        self.profile.duration_ns += length_ns
        self.profile.counters.update(batch.counters)
        self._younger.length_ns += length_ns
        self._younger.totals.extend(piece.runs)
        self._younger.durations.update(piece.durations)
        self._recent.append(piece)
        _drop_expired(self._recent, max(WINDOWS_NS))
        return piece

    def slices(self, window_ns: int | None) -> list[Slice]:
        if window_ns is None:
            return [
                Slice(each.length_ns, each.totals.runs, each.durations)
                for each in (self._older, self._younger)
            ]
        recent = self._recent.copy()
        _drop_expired(recent, window_ns)
        return list(recent)

    def last_seen(self, window_ns: int | None) -> dict[int, LastSeen]:
        return self._last_seen

    def gc_readings(self, window_ns: int | None) -> list[GcReading]:
        """Those of the last minute at most."""
        readings = self.profile.gc
        return [
            each for each in readings if not window_ns or each.time_ns >= readings[-1].time_ns - window_ns
        ]

    def server_readings(self, window_ns: int | None) -> list[ServerReading]:
        """Those of the last minute at most."""
        return [
            it for it in self.profile.servers if not window_ns or it.time_ns >= self.elapsed_ns - window_ns
        ]

    def _follow_operations(self, batch: Batch) -> dict[int, Operation]:
        """Those of `batch`, each from its true start, which may lie in an earlier period."""
        offset_ns = self._period_start_ns
        operations = {
            key: continued(
                self._under_way.get(key),
                each._replace(start_ns=each.start_ns + offset_ns, end_ns=each.end_ns + offset_ns),
            )
            for key, each in batch.operations.items()
        }
        for key, earlier in self._under_way.items():
            if key in operations and operations[key].label != earlier.label:
                self.superseded_names.add(earlier.label)
        self._under_way = {key: each for key, each in operations.items() if each.unfinished}
        return operations

    def _with_new(self, earlier: list[_Reading], new: list[_Reading]) -> list[_Reading]:
        kept = [each for each in earlier if each.time_ns >= self.elapsed_ns - max(WINDOWS_NS)]
        return kept + [
            each._replace(
                time_ns=each.time_ns + self._period_start_ns, process=self._mapper.process(each.process)
            )
            for each in new
        ]

    def _size(self) -> int:
        profile = self.profile
        records = len(profile.stacks.frames) + len(profile.threads) + len(profile.labels)
        records += len(self._younger.durations)
        return len(profile.stacks) + len(self._younger.totals.runs) + _ENTRIES_A_RECORD * records

    def _forget_older(self) -> None:
        before = self.profile
        self.profile = Profile(before.header, before.duration_ns, counters=before.counters)
        self.has_forgotten |= bool(self._older.length_ns)
        mapper = _mapper(before, self.profile)
        self._older, self._younger = self._younger, _Generation()
        totals, self._older.totals = self._older.totals, RunTotals()
        self._older.totals.runs = mapper.renumber(totals.runs)  # it gains no more, so it needs no index
        self._recent = deque(piece._replace(runs=mapper.renumber(piece.runs)) for piece in self._recent)
        self.profile.gc = [each._replace(process=mapper.process(each.process)) for each in before.gc]
        self.profile.servers = [it._replace(process=mapper.process(it.process)) for it in before.servers]
        self._last_seen = {}
        self.superseded_names &= {dict(labels).get(OPERATION_TAG) for labels in self.profile.labels}
        self._mapper = _mapper(self._period, self.profile)
        self._inherited_size = self._size()


def _durations(operations: Iterable[Operation]) -> Counter[Ended]:
    return Counter(Ended(it.label, round(float(f"{it.duration_ns:.3g}")), it.cut_off) for it in operations)


def _last_seen(runs: Runs, spans: Iterable[Span], operations: dict[int, Operation]) -> dict[int, LastSeen]:
    """Of the threads that live to the end of `runs`."""
    last = Runs({run.thread: run for run in runs}.values())
    end_ns = max((run.start_ns + run.duration_ns for run in last), default=0)
    last_seen = {}
    for run, key in zip(last, SpanIndex(spans).instances(last), strict=True):
        if run.start_ns + run.duration_ns + run.duration_ns // run.samples > end_ns:
            if operation := operations.get(key):
                seen_ns = run.start_ns + run.duration_ns
                goes_on = operation.unfinished or operation.end_ns > seen_ns
                cut_off = operation.cut_off and not goes_on
                operation = operation._replace(end_ns=seen_ns, unfinished=goes_on, cut_off=cut_off)
            last_seen[run.thread] = LastSeen(run, operation)
    return last_seen


def _drop_expired(slices: "deque[Slice]", window_ns: int) -> None:
    covered_ns = sum(piece.length_ns for piece in slices)
    while slices and covered_ns - slices[0].length_ns >= window_ns:
        covered_ns -= slices.popleft().length_ns


def _mapper(source: Profile, target: Profile) -> IdMapper:
    return IdMapper(source, target, process_identity=lambda process: process.pid)  # its title may change
