"""The profile as report/profile.js reads it: a line of JSON, then columns of 32-bit numbers, deflated.

It holds only what the runs refer to, so what a filter left out is not in the file.
"""

import json
import sys
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer.palette import COLOURS, LABELS, colour_of
from rbsample.formats.wording import duration, has_times, other_losses, ruby_versions, start_time, title_of
from rbsample.profile.analysis.names import display_name, method_of, place, process_name, thread_names
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.selection import EVERYTHING, Selector
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES, Profile
from rbsample.profile.modes import Mode
from rbsample.profile.samples import STATUS_LIMIT, state_of
from rbsample.profile.stacks import EMPTY_STACK

_LINES_OF_CONTEXT = 8
_LONGEST_LEAD_IN = 60  # lines from a method's first to a sampled one, beyond which they are left out
_IDLE_SHARE = 0.01  # of the busiest thread's work
_FINEST_UNIT_NS = 1000
_LARGEST = 0xFFFF_FFFF
_NONE = -1
_ORIGINS = list(Origin)

Json = dict[str, Any]


def pack(profile: Profile, options: FormatOptions) -> bytes:
    runs = profile.runs
    end_ns = max(profile.duration_ns, max(map(int.__add__, runs.starts, runs.durations), default=0), 1)
    unit_ns = max(_FINEST_UNIT_NS, end_ns // _LARGEST + 1)
    threads = _in_track_order(profile)
    tracks = {key: track for track, key in enumerate(threads)}
    forest = _Forest()
    columns = {
        ("runs", "stack"): forest.add(profile),
        ("runs", "appStack"): forest.add(Selector(profile, replace(EVERYTHING, app_only=True)).select()),
        ("runs", "start"): array("I", (start // unit_ns for start in runs.starts)),
        ("runs", "duration"): array("I", (round(length / unit_ns) or 1 for length in runs.durations)),
        ("runs", "samples"): runs.samples,
        ("runs", "thread"): array("I", map(tracks.__getitem__, runs.threads)),
        ("runs", "status"): array("I", runs.statuses),
        ("runs", "labels"): runs.labels,
        ("stacks", "parent"): forest.parents,
        ("stacks", "frame"): forest.leaves,
    }
    tables = {
        "title": title_of(profile, options),
        "facts": [(name, value) for name, value in _facts(profile, threads) if value],
        "notes": [*profile.notes, *other_losses(profile.counters)],
        "timed": has_times(profile),
        "secondsPerUnit": unit_ns / 1e9,
        "span": (0, end_ns / unit_ns),
        "mode": options.mode.value,
        "modes": {mode.value: list(map(mode.admits, range(STATUS_LIMIT))) for mode in Mode},
        "stateOfStatus": [state_of(status).value for status in range(STATUS_LIMIT)],
        "origins": [{"label": LABELS[origin], "colour": COLOURS[origin]} for origin in _ORIGINS],
        "threads": _threads(profile, threads),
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
        "origin": _ORIGINS.index(origin_of(method)),
        "colour": colour_of(method),
        "gc": method.kind is Kind.GC,
    }


def _in_track_order(profile: Profile) -> list[int]:
    """Threads at work come first, since a server's idle ones would fill the timeline; then by process."""
    runs = profile.runs
    work_ns = dict.fromkeys(runs.threads, 0)
    for thread, ns in compress(zip(runs.threads, runs.durations, strict=True), Mode.ACTIVE.mask(runs)):
        work_ns[thread] += ns
    idle_ns = _IDLE_SHARE * max(work_ns.values(), default=0)
    return sorted(work_ns, key=lambda key: (work_ns[key] < idle_ns, profile.threads[key].process, key))


def _threads(profile: Profile, keys: list[int]) -> list[Json]:
    names = thread_names(profile)
    processes = [profile.processes[profile.threads[key].process] for key in keys]
    several = len(set(processes)) > 1
    return [
        {
            "name": (f"{process.pid} " if several else "") + names[key].removeprefix("thread "),
            "process": process_name(process),
        }
        for key, process in zip(keys, processes, strict=True)
    ]


def _tags(profile: Profile) -> list[Json]:
    holders = defaultdict(list)
    for labels in sorted(set(profile.runs.labels)):
        for key, value in profile.labels[labels]:
            holders[f"{key}={value}"].append(labels)
    return [{"name": name, "labels": holders[name]} for name in sorted(holders)]


def _facts(profile: Profile, threads: list[int]) -> Iterator[tuple[str, str]]:
    processes = [profile.processes[key] for key in {profile.threads[thread].process for thread in threads}]
    yield "Ruby", ruby_versions(processes)
    if not has_times(profile):
        return
    yield "Started", start_time(profile)
    yield "Length", duration(profile.duration_ns)
    yield "Rate", f"{1e9 / profile.header.period_ns:.4g} Hz"
    yield "Processes", f"{len(processes):,}"
    yield "Threads", f"{len(threads):,}"
    if profile.counters[TICKS]:
        yield "Late ticks", f"{profile.counters[LATE]:,}"
        yield "Unreadable", f"{profile.counters[UNREADABLE_SAMPLES]:,}"
