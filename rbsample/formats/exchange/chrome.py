"""Chrome's Trace Event Format, for Perfetto: a flame chart of each thread, beneath its operations."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from rbsample.formats.exchange.json_stream import Verbatim, write_json
from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import title_of
from rbsample.profile.analysis.memory import gc_series
from rbsample.profile.analysis.names import display_name, fiber_suffix, line_of, method_of, place
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.analysis.origins import origin_of
from rbsample.profile.analysis.runs import by_thread
from rbsample.profile.analysis.servers import load_series
from rbsample.profile.analysis.tables import Grouping
from rbsample.profile.frames import Frame
from rbsample.profile.model import Profile
from rbsample.profile.modes import Mode
from rbsample.profile.operations import Operation
from rbsample.profile.samples import IN_OPERATION

_FIRST_MADE_UP_ID = 1 << 22  # above any id that Linux gives


@dataclass(slots=True)
class _Slice:
    what: int  # the number of a method, or an instance's key negated
    start_us: int
    end_us: int = 0


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    other = {"title": title_of(profile, options), "mode": options.mode.value}
    write_json({"traceEvents": _events(profile, options), "displayTimeUnit": "ms", "otherData": other}, out)


def _events(profile: Profile, options: FormatOptions) -> Iterator[Verbatim]:
    pids = _unique({key: process.pid for key, process in profile.processes.items()})
    tids = _unique({key: thread.tid for key, thread in profile.threads.items()})
    filters = f" [{options.filters}]" if options.filters else ""
    for key, process in profile.processes.items():
        name = (process.command or "ruby") + filters
        yield _json(ph="M", name="process_name", pid=pids[key], tid=0, args={"name": name})
    for key, series in (*gc_series(profile.gc).items(), *load_series(profile.servers).items()):
        for name, points in series.items():
            for ns, value in points:
                yield _json(ph="C", name=name, pid=pids[key], tid=0, ts=ns // 1000, args={"value": value})

    grouping = Grouping(profile.stacks, line_of if options.lines else method_of)
    numbers, instances = grouping.numbers(), SpanIndex(profile.spans).instances(profile.runs)
    fields = dict(enumerate(map(_frame_fields, grouping.frames)))
    fields.update((-key, _operation_fields(key, each)) for key, each in profile.operations.items())
    for key, indexes in by_thread(profile.runs).items():
        thread = profile.threads[key]
        pid, tid = pids[thread.process], tids[key]
        name = (thread.name or f"thread {tid}") + fiber_suffix(thread)
        yield _json(ph="M", name="thread_name", pid=pid, tid=tid, args={"name": name})
        for each in _slices(profile, indexes, numbers, instances, options.mode):
            times = f'"ts":{each.start_us},"dur":{each.end_us - each.start_us}'
            yield Verbatim(f'{{"ph":"X","pid":{pid},"tid":{tid},{times},{fields[each.what]}')


def _slices(
    profile: Profile, indexes: Sequence[int], numbers: list[int], instances: list[int], mode: Mode
) -> Iterator[_Slice]:
    """One thread's, callers first. A frame that goes on from one run to the next is one slice."""
    runs = profile.runs
    slices: list[_Slice] = []
    path: list[_Slice] = []
    end_us = 0
    for index in indexes:
        status, start_us = runs.statuses[index], runs.starts[index] // 1000
        wanted = [-instances[index]] if instances[index] else []
        # A request's waits are what a timeline is opened for, so the default mode keeps them here.
        if mode.admits(status) or (mode is Mode.ACTIVE and status & IN_OPERATION):
            wanted += (numbers[frame] for frame in profile.stacks.frame_ids(runs.stacks[index]))
        shared = 0
        if start_us <= end_us:
            while shared < min(len(path), len(wanted)) and path[shared].what == wanted[shared]:
                shared += 1
        for each in path[shared:]:
            each.end_us = end_us
        if not shared:
            yield from slices
            slices.clear()
        path[shared:] = (_Slice(what, max(start_us, end_us)) for what in wanted[shared:])
        slices += path[shared:]
        end_us = max(end_us, (runs.starts[index] + runs.durations[index]) // 1000)
    for each in path:
        each.end_us = end_us
    yield from slices


def _unique(ids: dict[int, int]) -> dict[int, int]:
    """Ruby threads can share an OS thread, and merged recordings a pid, but each needs a track of its own."""
    keys = defaultdict(list)
    for key, number in ids.items():
        keys[number].append(key)
    return {key: n if n and keys[n][0] == key else _FIRST_MADE_UP_ID + key for key, n in ids.items()}


def _frame_fields(frame: Frame) -> str:
    """The end of an event's JSON."""
    args = {"args": {"place": place(frame)}} if place(frame) else {}
    return _json(name=display_name(frame), cat=origin_of(frame).value, **args)[1:]


def _operation_fields(key: int, operation: Operation) -> str:
    args = {"id": key, "kind": operation.kind, "detail": operation.detail, "allocated": operation.allocated}
    args["cut off"] = operation.cut_off
    name = operation.label + " (cut off)" * operation.cut_off
    return _json(name=name, cat="operation", args={k: v for k, v in args.items() if v})[1:]


def _json(**fields: object) -> Verbatim:
    return Verbatim(json.dumps(fields, separators=(",", ":"), ensure_ascii=False))
