"""The samples that `top` can show: those of a recording, or those of a live process in bounded memory."""

from collections import Counter, deque
from dataclasses import replace
from typing import NamedTuple

from rbsample.profile.analysis.merging import IdMapper
from rbsample.profile.analysis.runs import RunTotals, between, shift
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.model import Batch, Profile
from rbsample.profile.samples import Runs

SECOND_NS = 10**9
WINDOWS_NS = (10 * SECOND_NS, 60 * SECOND_NS)
PERIOD_SECONDS = 60  # the sampler is to start afresh so often, or its own tables would grow without end
GENERATION_SIZE = 200_000  # entries; some 30 MB

_ENTRIES_A_RECORD = 5  # a frame, thread or set of labels takes about as much memory as so many stacks


class Slice(NamedTuple):
    length_ns: int
    runs: Runs


class RecordedHistory:
    """A recording. Its window can be moved."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.window_start_ns = 0
        self._totals = RunTotals()
        self._totals.extend(profile.runs)

    def slices(self, window_ns: int | None) -> list[Slice]:
        if window_ns is None:
            return [Slice(self.profile.duration_ns, self._totals.runs)]
        start = self.window_start_ns
        length = min(window_ns, self.profile.duration_ns - start)
        return [Slice(length, between(self.profile.runs, start, start + window_ns))]

    def move_window(self, ns: int) -> None:
        if 0 <= (start := self.window_start_ns + ns) < self.profile.duration_ns or ns < 0:
            self.window_start_ns = max(0, start)


class _Generation:
    """The totals of a stretch of time."""

    def __init__(self) -> None:
        self.length_ns = 0
        self.totals = RunTotals()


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
        self.reset()

    def reset(self) -> None:
        """Forget all samples. `profile` is then another object, as it is whenever its ids change."""
        self.profile = Profile(self._period.header)
        self.has_forgotten = False
        self._mapper = _mapper(self._period, self.profile)
        self._recent: deque[Slice] = deque()
        self._older, self._younger = _Generation(), _Generation()
        self._inherited_size = 0

    def add(self, batch: Batch) -> Slice | None:
        """Gives what was counted of `batch`, with the ids of `profile`."""
        if batch.header is not None:
            self._period, self._period_start_ns = Profile(), self.elapsed_ns
            self._mapper = _mapper(self._period, self.profile)
            self.profile.header = batch.header
        self._period.add(replace(batch, runs=Runs(), counters=Counter(), notes=[]))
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
        piece = Slice(length_ns, self._mapper.renumber(between(runs, from_ns, to_ns)))
        self.profile.duration_ns += length_ns
        self.profile.counters.update(batch.counters)
        self._younger.length_ns += length_ns
        self._younger.totals.extend(piece.runs)
        self._recent.append(piece)
        _drop_expired(self._recent, max(WINDOWS_NS))
        return piece

    def slices(self, window_ns: int | None) -> list[Slice]:
        if window_ns is None:
            return [Slice(each.length_ns, each.totals.runs) for each in (self._older, self._younger)]
        recent = self._recent.copy()
        _drop_expired(recent, window_ns)
        return list(recent)

    def _size(self) -> int:
        profile = self.profile
        records = len(profile.stacks.frames) + len(profile.threads) + len(profile.labels)
        return len(profile.stacks) + len(self._younger.totals.runs) + _ENTRIES_A_RECORD * records

    def _forget_older(self) -> None:
        before = self.profile
        self.profile = Profile(before.header, before.duration_ns, counters=before.counters)
        self.has_forgotten |= bool(self._older.length_ns)
        mapper = _mapper(before, self.profile)
        self._older, self._younger = self._younger, _Generation()
        totals, self._older.totals = self._older.totals, RunTotals()
        self._older.totals.runs = mapper.renumber(totals.runs)  # it gains no more, so it needs no index
        self._recent = deque(Slice(length, mapper.renumber(runs)) for length, runs in self._recent)
        self._mapper = _mapper(self._period, self.profile)
        self._inherited_size = self._size()


def _drop_expired(slices: "deque[Slice]", window_ns: int) -> None:
    covered_ns = sum(piece.length_ns for piece in slices)
    while slices and covered_ns - slices[0].length_ns >= window_ns:
        covered_ns -= slices.popleft().length_ns


def _mapper(source: Profile, target: Profile) -> IdMapper:
    return IdMapper(source, target, process_identity=lambda process: process.pid)  # its title may change
