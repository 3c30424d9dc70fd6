"""Files of any kind that we can read, as one profile."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import ceil

from rbsample.errors import RecordingError, UsageError
from rbsample.profile.analysis.merging import Ongoing, append_profile, ongoing_in
from rbsample.profile.analysis.operations.tagging import tag_operations
from rbsample.profile.analysis.runs import RunTotals, between, kept, shift
from rbsample.profile.analysis.selection import EVERYTHING, LONGEST_SECONDS, Selection, crop, select
from rbsample.profile.io import limits
from rbsample.profile.io.excerpts import marker_counts, of_processes
from rbsample.profile.io.folders import recordings_in
from rbsample.profile.io.inputs import read_batches
from rbsample.profile.io.periods import first_header, in_order, is_sequel
from rbsample.profile.io.streams import CHUNK_SIZE, CutShort
from rbsample.profile.model import (
    CPU_WAIT_NS,
    MATCHED_NS,
    UNORDERED,
    UNREADABLE_SAMPLES,
    UNTIMED,
    Batch,
    Header,
    Process,
    Profile,
)
from rbsample.profile.modes import Mode
from rbsample.profile.samples import Runs
from rbsample.profile.text import clock_time, escape_control_chars

STANDARD_INPUT = "-"

Progress = Callable[[int, int | None], None]  # bytes read, and of how many if that is known

_MAX_NOTES = 100
_MAX_SERVICES = 30
_RUNS_AT_ONCE = 4000
_BATCHES_AT_ONCE = 100


def load(
    paths: Sequence[str | os.PathLike[str]],
    selection: Selection = EVERYTHING,
    keep_times: bool = True,
    progress: Progress | None = None,
    keep_operations: bool = False,
) -> Profile:
    """Read and merge `paths`, one after another in time, and keep what `selection` asks for.

    The periods of one recording are put in their order, and an instance that goes on in the next stays one.
    A folder stands for its recordings. With one, or with clock times, the gaps between recordings are kept.
    Without `keep_times`, equal runs are summed, so that memory does not grow with the length of a recording.
    Spans and GC figures are then left out, and so are instances unless `keep_operations` asks for them.
    """
    names = [os.fspath(path) for path in paths]
    if names.count(STANDARD_INPUT) > 1:
        raise UsageError("standard input can be read only once")
    found = {
        path: None
        for name in filter(os.path.isdir, names)
        for path in recordings_in(name, selection.from_unix_ns, selection.to_unix_ns)
    }
    if by_clock := bool(found or selection.has_clock_times):
        names, selection = _by_clock([name for name in names if not os.path.isdir(name)], found, selection)
    else:
        names = in_order(names)
    files = _Files(names, progress)
    services: set[str] = set()

    def is_wanted(process: Process) -> bool:
        services.add(process.service)
        return selection.admits_service(process.service)

    # With filters the mode is applied last, to learn whether they match only in another.
    first = replace(selection, mode=Mode.WALL) if selection.has_filters else selection
    loader = _Loader(first, keep_times or bool(selection.operation), keep_operations, by_clock)
    notes = []
    for path in names:
        name = input_name(path)
        try:
            try:
                batches = read_batches(files.chunks(path))
                for batch in tag_operations(
                    of_processes(batches, is_wanted) if selection.service else batches
                ):
                    if batch.counters.keys() & {UNTIMED, UNORDERED}:
                        batch.notes = [f"{name}: {note}" for note in batch.notes]
                    loader.add(batch)
            except CutShort:
                if path not in found:  # the newest of a folder is still being written
                    notes.append(f"{name} is unfinished or was cut short; it was read as far as it is whole")
            except (RecordingError, FileNotFoundError) as error:
                if path not in found or not (isinstance(error, OSError) or "is damaged" in error.message):
                    raise
                notes.append(f"{name} is damaged or has gone; it was read as far as it is whole")
            loader.end_part()
        except OSError as error:
            raise RecordingError(f"can't read {name}: {error.strerror}") from None
        except RecordingError as error:
            raise RecordingError(f"can't read {name}: {error.message}", error.advice) from None
    if selection.service and not any(map(selection.admits_service, services)):
        known = ", ".join(sorted(services - {""})[:_MAX_SERVICES])
        advice = (
            f"These did: {known}." if known else "Only `agent`, and `record` with a selector, name services."
        )
        raise RecordingError(f"no service {' or '.join(selection.service)} ran in that time", advice)
    profile = loader.finish()
    profile.notes += notes
    # The loader has cut the span already, and totals have no times to cut by.
    profile = select(profile, replace(first, from_seconds=0, to_seconds=None))
    if selection.has_filters:
        profile.counters[MATCHED_NS] = sum(profile.runs.durations)
        profile.runs = kept(profile.runs, selection.mode.mask(profile.runs))
    return crop(profile, selection)


def _by_clock(named: list[str], found: Iterable[str], selection: Selection) -> tuple[list[str], Selection]:
    """The files in the order of their starts, and `selection` with its clock times counted from the first."""
    starts = {path: first_header(path).start_unix_ns for path in (*named, *found)}
    for path in named:
        if not starts[path] and (path == STANDARD_INPUT or os.path.exists(path)):
            raise RecordingError(
                f"{input_name(path)} does not say at what time it began", "Give --from and --to in seconds."
            )
    paths = sorted((path for path in starts if starts[path] or path in named), key=starts.__getitem__)
    if not paths:
        raise RecordingError("nothing has been recorded yet")
    origin_ns = starts[paths[0]]
    from_seconds, to_seconds = selection.from_seconds, selection.to_seconds
    if selection.from_unix_ns and origin_ns:
        from_seconds = min(max(selection.from_unix_ns - origin_ns, 0) / 1e9, LONGEST_SECONDS)
    if selection.to_unix_ns and origin_ns:
        if selection.to_unix_ns <= origin_ns:
            raise RecordingError(f"nothing was recorded before {clock_time(origin_ns)}", "Give a later --to.")
        to_seconds = min((selection.to_unix_ns - origin_ns) / 1e9, LONGEST_SECONDS)
    return paths, replace(selection, from_seconds=from_seconds, to_seconds=to_seconds)


def input_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else escape_control_chars(path)


class _Files:
    """Reads files, and tells `progress` how far it is through them all."""

    def __init__(self, paths: list[str], progress: Progress | None) -> None:
        self._progress = progress
        self._done = 0
        sized = all(path != STANDARD_INPUT and os.path.isfile(path) for path in paths)
        self._total = sum(map(os.path.getsize, paths)) if sized else None

    def chunks(self, path: str) -> Iterator[bytes]:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            while chunk := file.read(CHUNK_SIZE // 4):
                yield chunk
                self._done += len(chunk)
                if self._progress:
                    self._progress(self._done, self._total)


class _Loader:
    """Gathers batches. Each header begins a part, whose ids and times count from 0."""

    def __init__(self, selection: Selection, keep_times: bool, keep_operations: bool, by_clock: bool) -> None:
        self._selection = selection
        self._by_clock = by_clock
        self._has_span = selection.span_ns != EVERYTHING.span_ns
        self._keeps_times, self._keeps_operations = keep_times, keep_times or keep_operations
        self._new_store: Callable[[], Runs | RunTotals] = Runs if keep_times else RunTotals
        self._whole = Profile()
        self._is_empty = True
        self._runs = self._new_store()
        self._part: Profile | None = None
        self._part_runs = self._new_store()
        self._total_ns = self._text_size = self._unsettled = 0
        self._last_part = Header(), 0  # with its duration
        self._ongoing = Ongoing()  # at its end

    def add(self, batch: Batch) -> None:
        if batch.header is not None or self._part is None:
            self.end_part()
            self._follow(batch.header or Header())
            self._part = Profile()
        if batch.counters.keys() & {UNTIMED, UNORDERED} and self._has_span:
            raise RecordingError("its samples have no times for --from and --to to choose by")
        if UNTIMED in batch.counters and UNTIMED in self._whole.counters and batch.header:
            _check_same_scale(self._whole.header, batch.header)
        part = self._part
        if self._has_span:
            batch = replace(batch, counters=self._counters_in_span(batch, part))
        if not self._keeps_times:
            batch = replace(
                batch,
                gc=[],
                servers=[],
                spans=[],
                operations=batch.operations if self._keeps_operations else {},
            )
        part.add(batch)
        if batch.frames or batch.labels:
            self._text_size += sum(len(frame.name) + len(frame.path) for frame in batch.frames)
            self._text_size += sum(len(key) + len(value) for tags in batch.labels for key, value in tags)
            limits.TEXT.check(self._text_size)
        # A batch has some dozens of runs, and they are far cheaper to deal with by the thousand.
        self._unsettled += 1
        if len(part.runs) >= _RUNS_AT_ONCE or self._unsettled >= _BATCHES_AT_ONCE:
            self._settle(part)

    def _counters_in_span(self, batch: Batch, part: Profile) -> Counter[str]:
        """A batch's counts have no times, so one that the span cuts gives its share of them."""
        start_ns, end_ns = (self._whole.duration_ns + ns for ns in (part.duration_ns, batch.end_ns))
        from_ns, to_ns = self._selection.span_ns
        first_ns, last_ns = max(start_ns, from_ns), end_ns if to_ns is None else min(end_ns, to_ns)
        share = (last_ns - first_ns) / (end_ns - start_ns) if end_ns > start_ns else first_ns == last_ns
        counters = Counter({name: ceil(count * share) for name, count in batch.counters.items()})
        del counters[CPU_WAIT_NS], counters[UNREADABLE_SAMPLES]  # the runs tell these exactly
        return +counters

    def _follow(self, header: Header) -> None:
        last, duration_ns = self._last_part
        goes_on = is_sequel(last, duration_ns, header)
        if goes_on or (self._by_clock and last.start_unix_ns):  # a gap is kept, as it is within a recording
            self._whole.duration_ns += max(0, header.start_unix_ns - last.start_unix_ns - duration_ns)
        if not goes_on:
            self._ongoing = Ongoing()

    def _settle(self, part: Profile) -> None:
        runs, part.runs, self._unsettled = part.runs, Runs(), 0
        part.notes = list(dict.fromkeys(part.notes))[:_MAX_NOTES]
        self._total_ns += sum(runs.durations)
        self._check_limits(part)
        shift(runs, self._whole.duration_ns)
        runs = between(runs, *self._selection.span_ns)
        if self._has_span:
            part.counters.update(marker_counts(part.stacks, runs))
        self._part_runs.extend(kept(runs, self._selection.mode.mask(runs)))

    def end_part(self) -> None:
        part, self._part = self._part, None
        if part is None:
            return
        self._settle(part)
        part.runs = _runs_of(self._part_runs)
        if self._is_empty:  # the first part keeps its ids
            self._whole, self._runs, self._is_empty = replace(part, runs=Runs()), self._part_runs, False
            self._ongoing = ongoing_in(part)
        else:
            runs, self._ongoing = append_profile(self._whole, part, self._ongoing)
            self._runs.extend(runs)
        self._last_part = part.header, part.duration_ns
        self._part_runs = self._new_store()
        self._text_size = 0

    def finish(self) -> Profile:
        profile = replace(self._whole, runs=_runs_of(self._runs))
        self._runs = self._new_store()  # frees the index of the totals
        return profile

    def _check_limits(self, part: Profile) -> None:
        whole = self._whole
        limits.TIME.check(max(self._total_ns, whole.duration_ns + part.duration_ns))
        limits.RUNS.check(len(_runs_of(self._runs)) + len(_runs_of(self._part_runs)))
        for profile in (whole, part):
            limits.FRAMES.check(len(profile.stacks.frames))
            limits.STACKS.check(len(profile.stacks))
            for table in (profile.threads, profile.processes, profile.labels, profile.counters):
                limits.THREADS.check(len(table))
            limits.OPERATIONS.check(
                len(profile.operations) + len(profile.spans) + len(profile.gc) + len(profile.servers)
            )


def _check_same_scale(earlier: Header, later: Header) -> None:
    if earlier.period_ns != later.period_ns:
        raise RecordingError(
            "its weights are of another size than those of the file before it",
            "If they are collapsed stacks in the same unit, join them first: cat A B | rbsample report -i -",
        )


def _runs_of(store: Runs | RunTotals) -> Runs:
    return store if isinstance(store, Runs) else store.runs
