"""The profile as report/profile.js reads it: a line of JSON, then columns of 32-bit numbers, deflated.

It holds only what the runs refer to, so what a filter left out is not in the file.
"""

import json
import sys
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any

from rbsample.findings.explanation import Explanation, Verdict, explain
from rbsample.findings.finding import Finding, pieces
from rbsample.formats.advice import cpu_wait_warning, warnings_of
from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer.html_waits import deaths_of, servers_of, waits_of
from rbsample.formats.viewer.palette import LEGEND, colour_of, is_prominent, legend_entry
from rbsample.formats.wording import (
    duration,
    has_timeline,
    has_times,
    rate_of,
    ruby_versions,
    start_time,
    subject_of,
)
from rbsample.profile.analysis.names import (
    display_name,
    method_of,
    place,
    process_name,
    thread_names,
    threads_and_fibers,
)
from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.analysis.rewriting.allocations import ESTIMATED_ALLOCATIONS
from rbsample.profile.analysis.selection import EVERYTHING, Selector
from rbsample.profile.frames import WAITING_FOR_CPU, Frame
from rbsample.profile.gc import UNKNOWN, gc_intervals
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES, WEIGHTED, Profile
from rbsample.profile.modes import SAMPLE_STATES, Mode, sample_state
from rbsample.profile.samples import ACTIVE, IN_OPERATION, STATUS_LIMIT, Runs, is_idle
from rbsample.profile.stacks import EMPTY_STACK

_LINES_OF_CONTEXT = 8
_LONGEST_LEAD_IN = 60  # lines from a method's first to a sampled one, beyond which they are left out
_IDLE_SHARE = 0.01  # of the busiest thread's work
_FINEST_UNIT_NS = 1000
_LARGEST = 0xFFFF_FFFF
_NONE = -1
_VERDICTS = {Verdict.NOTHING: "nothing stands out", Verdict.TOO_SHORT: "too short to tell"}

Json = dict[str, Any]


def pack(profile: Profile, options: FormatOptions) -> bytes:
    runs = profile.runs
    end_ns = max(profile.duration_ns, max(map(int.__add__, runs.starts, runs.durations), default=0), 1)
    unit_ns = max(_FINEST_UNIT_NS, end_ns // _LARGEST + 1)
    idle = _idle_threads(runs)
    # Threads at work come first, since a server's idle ones would fill the timeline.
    threads = sorted(set(runs.threads), key=lambda key: (key in idle, profile.threads[key].process, key))
    tracks = {key: track for track, key in enumerate(threads)}
    # An estimate of allocations keeps only the samples of the GC's sweeping, whose times would mislead.
    is_of_time = ESTIMATED_ALLOCATIONS not in profile.stacks.frames
    activities = Activities(profile).of(runs)
    operations = _Operations(
        profile if is_of_time else replace(profile, spans=[]), activities, tracks, unit_ns
    )
    # Most other profilers' files don't say whether a thread ran or waited.
    has_states = is_of_time and bool(profile.counters[TICKS] or profile.operations)
    waits, wait_rows = waits_of(profile, activities if has_states else [])
    explanation = explain(profile, options.snapshots) if has_states else None
    findings = explanation.findings if explanation else ()
    processes = {profile.threads[thread].process for thread in threads}
    forest = _Forest()
    columns = {
        ("runs", "stack"): forest.add(profile),
        ("runs", "appStack"): forest.add(Selector(profile, replace(EVERYTHING, app_only=True)).select()),
        ("runs", "blameStack"): forest.add(Selector(profile, replace(EVERYTHING, blame=True)).select()),
        ("runs", "start"): array("I", (start // unit_ns for start in runs.starts)),
        ("runs", "duration"): array("I", (round(length / unit_ns) or 1 for length in runs.durations)),
        ("runs", "samples"): runs.samples,
        ("runs", "thread"): array("I", map(tracks.__getitem__, runs.threads)),
        ("runs", "status"): array("I", iter(runs.statuses)),
        ("runs", "state"): _states(profile),
        ("runs", "labels"): runs.labels,
        **operations.columns,
        **{("waitRows", name): column for name, column in wait_rows.items()},
        ("stacks", "parent"): forest.parents,
        ("stacks", "frame"): forest.leaves,
    }
    tables = {
        "title": subject_of(profile, options),
        "filters": options.filters,
        "facts": [(name, value) for name, value in _facts(profile, threads, explanation) if value],
        "notes": _notes(profile, options, findings),
        "timed": is_of_time and has_times(profile),
        "hasTimeline": is_of_time and has_timeline(profile),
        "hasModes": is_of_time,
        "secondsPerUnit": unit_ns / 1e9,
        "span": (0, end_ns / unit_ns),
        "mode": options.mode.value,
        "modes": {mode.value: list(map(mode.admits, range(STATUS_LIMIT))) for mode in Mode},
        "legend": [entry._asdict() for entry in LEGEND],
        "activities": [activity.value for activity in Activity],
        "operations": operations.names,
        "details": operations.details,
        "findings": list(map(_finding, findings)),
        "waits": waits,
        "memory": _memory(profile, processes, unit_ns),
        "servers": servers_of(profile, processes, unit_ns),
        "deaths": deaths_of(profile, processes, unit_ns),
        "threads": _threads(profile, threads, idle),
        "tags": _tags(profile),
        **_code(forest.frames, profile.sources),
        "columns": [(*name, len(column)) for name, column in columns.items()],
    }
    compressor = zlib.compressobj(4)
    parts = [compressor.compress(json.dumps(tables, separators=(",", ":")).encode() + b"\n")]
    parts += (compressor.compress(plane) for column in columns.values() for plane in _planes(column))
    return b"".join([*parts, compressor.flush()])


def _planes(column: "array[int]") -> Iterator[bytes]:
    """The lowest byte of every number, then the next, and so on, which deflates far better."""
    data = column.tobytes()
    return (data[at::4] for at in (range(4) if sys.byteorder == "little" else reversed(range(4))))


def _waits_for_cpu(profile: Profile) -> Iterator[bool]:
    """For each run."""
    stacks = profile.stacks
    markers = {number for number, frame in enumerate(stacks.frames) if frame == WAITING_FOR_CPU}
    return (stack != EMPTY_STACK and stacks.leaves[stack] in markers for stack in profile.runs.stacks)


def _states(profile: Profile) -> "array[int]":
    """Each run's index into SAMPLE_STATES, which STATES in profile.js follows."""
    stacks = profile.stacks

    @cache
    def number(status: int, top: int) -> int:
        return SAMPLE_STATES.index(sample_state(status, stacks.frames[top]))

    return array("I", map(number, profile.runs.statuses, map(stacks.leaves.__getitem__, profile.runs.stacks)))


class _Operations:
    """The instances that have samples, numbered from 1, with their spans and their names."""

    def __init__(
        self, profile: Profile, of_runs: list[Activity], tracks: dict[int, int], unit_ns: int
    ) -> None:
        self.names: list[Json] = []
        self.details: list[str] = []
        self.columns: dict[tuple[str, str], array[int]] = {}
        key_of_run = SpanIndex(profile.spans).instances(profile.runs) if profile.spans else []
        keys = sorted(profile.operations.keys() & key_of_run)
        if not keys:
            return
        numbers = {key: number for number, key in enumerate(keys, 1)}
        instances = [profile.operations[key] for key in keys]
        kinds = {each.label: each.kind for each in instances}
        names = {label: index for index, label in enumerate(kinds)}
        activities = {activity: index for index, activity in enumerate(Activity)}
        spans = [span for span in profile.spans if span.operation in numbers and span.thread in tracks]
        self.names = [{"name": label, "kind": kind} for label, kind in kinds.items()]
        self.details = [each.detail for each in instances]
        columns: dict[tuple[str, str], Iterable[int]] = {
            ("runs", "instance"): (numbers.get(key, 0) for key in key_of_run),
            ("runs", "activity"): map(activities.__getitem__, of_runs),
            ("instances", "key"): keys,
            ("instances", "operation"): (names[each.label] for each in instances),
            ("instances", "start"): (each.start_ns // unit_ns for each in instances),
            ("instances", "duration"): (each.duration_ns // unit_ns for each in instances),
            ("instances", "beganEarlier"): (each.began_earlier for each in instances),
            ("instances", "unfinished"): (each.unfinished for each in instances),
            ("instances", "cutOff"): (each.cut_off for each in instances),
            ("instances", "allocated"): (
                _LARGEST if each.allocated is None else each.allocated for each in instances
            ),
            ("spans", "instance"): (numbers[span.operation] for span in spans),
            ("spans", "thread"): (tracks[span.thread] for span in spans),
            ("spans", "start"): (span.start_ns // unit_ns for span in spans),
            ("spans", "end"): (span.end_ns // unit_ns for span in spans),
        }
        self.columns = {
            name: array("I", (max(0, min(value, _LARGEST)) for value in values))
            for name, values in columns.items()
        }


class _Forest:
    """The sampled stacks of several profiles, numbered anew under one root."""

    def __init__(self) -> None:
        self.parents = array("I", [EMPTY_STACK])
        self.leaves = array("I", [0])
        self.frames: list[Frame] = []

    def add(self, profile: Profile) -> "array[int]":
        """Gives the new number of each run's stack."""
        stacks = profile.stacks
        is_used = bytearray(len(stacks))
        for stack in set(profile.runs.stacks):
            while stack and not is_used[stack]:
                is_used[stack] = 1
                stack = stacks.parents[stack]
        numbers = array("I", [EMPTY_STACK]) * len(stacks)
        frames: dict[int, int] = {}
        for stack, used in enumerate(is_used):
            if used:
                numbers[stack] = len(self.parents)
                self.parents.append(numbers[stacks.parents[stack]])
                self.leaves.append(frames.setdefault(stacks.leaves[stack], len(self.frames) + len(frames)))
        self.frames += (stacks.frames[frame] for frame in frames)
        return array("I", map(numbers.__getitem__, profile.runs.stacks))


def _code(frames: list[Frame], sources: dict[str, list[str]]) -> Json:
    """The files, methods and lines of `frames`, and for each frame the numbers of its method and line."""
    files: dict[tuple[str, str], int] = {}
    methods: dict[Frame, int] = {}
    lines: dict[tuple[int, int], tuple[int, int]] = {}  # by file and line: its number and a method on it
    shown: defaultdict[str, set[int]] = defaultdict(set)

    def file_number(frame: Frame) -> int:
        return files.setdefault((frame.path, place(frame._replace(line=0))), len(files))

    numbers = []
    for frame in frames:
        method, line = methods.setdefault(method_of(frame), len(methods)), _NONE
        if frame.path and frame.line:
            line = lines.setdefault((file_number(frame), frame.line), (len(lines), method))[0]
            shown[frame.path].update(_context(frame))
        numbers.append((method, line))
    return {
        "frames": numbers,
        "lines": [
            {"file": file, "line": line, "method": method} for (file, line), (_, method) in lines.items()
        ],
        "methods": [_method(method, file_number(method)) for method in methods],
        "files": [
            {"path": short, "source": _excerpt(sources.get(path, []), shown[path])} for path, short in files
        ],
    }


def _context(frame: Frame) -> range:
    first = frame.line - _LINES_OF_CONTEXT
    if frame.first_line and 0 <= frame.line - frame.first_line <= _LONGEST_LEAD_IN:
        first = min(first, frame.first_line)
    return range(first, frame.line + _LINES_OF_CONTEXT + 1)


def _excerpt(source: list[str], numbers: Iterable[int]) -> dict[int, str]:
    return {number: source[number - 1] for number in sorted(numbers) if 1 <= number <= len(source)}


def _method(method: Frame, file: int) -> Json:
    return {
        "name": display_name(method),
        "file": file,
        "line": method.line if method.path else 0,
        "legend": LEGEND.index(legend_entry(method)),
        "isProminent": is_prominent(method),
        "colour": colour_of(method),
        "kind": method.kind.value,
    }


def _idle_threads(runs: Runs) -> set[int]:
    work_ns = dict.fromkeys(runs.threads, 0)
    at_work = (status & (ACTIVE | IN_OPERATION) and not is_idle(status) for status in runs.statuses)
    for thread, ns in compress(zip(runs.threads, runs.durations, strict=True), at_work):
        work_ns[thread] += ns
    least_ns = _IDLE_SHARE * max(work_ns.values(), default=0)
    return {thread for thread, ns in work_ns.items() if ns < least_ns}


def _threads(profile: Profile, keys: list[int], idle: set[int]) -> list[Json]:
    names = thread_names(profile)
    processes = [profile.processes[profile.threads[key].process] for key in keys]
    several = len(set(processes)) > 1
    return [
        {
            "name": (f"{process.pid} " if several else "") + names[key].removeprefix("thread "),
            "process": process_name(process),
            "pid": process.pid,
            "isIdle": key in idle,
        }
        for key, process in zip(keys, processes, strict=True)
    ]


def _tags(profile: Profile) -> list[Json]:
    holders = defaultdict(list)
    for labels in sorted(set(profile.runs.labels)):
        for key, value in profile.labels[labels]:
            holders[key, value].append(labels)
    return [{"key": key, "value": value, "labels": holders[key, value]} for key, value in sorted(holders)]


def _memory(profile: Profile, processes: set[int], unit_ns: int) -> list[Json]:
    """The GC's figures of each process that has a track: a row for each interval, as it stood at the end."""
    found = []
    for process, intervals in gc_intervals(each for each in profile.gc if each.process in processes).items():
        rows = [
            {
                "from": each.before.time_ns // unit_ns,
                "to": each.after.time_ns // unit_ns,
                "resident": _known(each.after.resident_bytes),
                "live": _known(each.after.live_objects),
                "old": _known(each.after.old_objects),
                "allocations": None
                if each.before.allocated_objects == UNKNOWN
                else round(each.allocations_per_second),
                "gcShare": each.gc_share and round(each.gc_share, 4),
                "minor": each.minor_collections,
                "major": each.major_collections,
            }
            for each in intervals
        ]
        found.append({"pid": profile.processes[process].pid, "rows": rows})
    return found


def _known(figure: int) -> int | None:
    return None if figure == UNKNOWN else figure


def _notes(profile: Profile, options: FormatOptions, findings: Sequence[Finding]) -> list[str]:
    warnings = warnings_of(profile, sum(compress(profile.runs.samples, options.mode.mask(profile.runs))))
    told = [cpu_wait_warning(profile) for each in findings if each.kind == "cpu_starved"]
    return [*profile.notes, *(each for each in warnings if each not in told)]


def _finding(finding: Finding) -> Json:
    return {
        "summary": pieces(finding.summary),
        "line": finding.line,
        "evidence": list(map(pieces, finding.evidence)),
        "advice": finding.advice,
        "proof": {**finding.proof._asdict(), "view": finding.proof.view.value},
    }


def _facts(
    profile: Profile, threads: list[int], explanation: Explanation | None
) -> Iterator[tuple[str, str]]:
    processes = [profile.processes[key] for key in {profile.threads[thread].process for thread in threads}]
    yield "Ruby", ruby_versions(processes)
    if not has_times(profile):
        return
    yield "Started", start_time(profile)
    yield "Length", duration(profile.duration_ns)
    yield "Rate", _rate(profile)
    yield "Processes", f"{len(processes):,}"
    for name, count in zip(("Threads", "Fibers"), threads_and_fibers(profile, threads), strict=True):
        yield name, f"{count:,}" if count else ""
    if profile.counters[TICKS]:
        yield "Late ticks", f"{profile.counters[LATE]:,}"
        yield "Unreadable", f"{profile.counters[UNREADABLE_SAMPLES]:,}"
    waits = _waits_for_cpu(profile)
    if wait_ns := sum(compress(profile.runs.durations, waits)):
        yield "Waiting for a CPU", duration(wait_ns)
    if explanation:
        yield "Findings", _VERDICTS.get(explanation.verdict, "")


def _rate(profile: Profile) -> str:
    """The rate achieved, and then the one asked for. Other profilers' files tell only the second."""
    if profile.counters[WEIGHTED]:
        return rate_of(profile)
    asked, ticks, late = 1e9 / profile.header.period_ns, profile.counters[TICKS], profile.counters[LATE]
    return f"{asked * ticks / (ticks + late):.1f} Hz of {asked:.4g}" if ticks else f"{asked:.4g} Hz"
