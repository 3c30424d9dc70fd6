"""The Firefox Profiler's processed format: a track for each thread, with markers and memory graphs."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import BinaryIO, NamedTuple

from rbsample.formats.exchange.json_stream import write_json
from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer.palette import LABELS
from rbsample.formats.wording import is_weighted, title_of
from rbsample.profile.analysis.memory import RESIDENT, Series, gc_series
from rbsample.profile.analysis.names import display_name, fiber_suffix, file_of
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.runs import by_thread
from rbsample.profile.analysis.servers import load_series
from rbsample.profile.analysis.tables import Grouping
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Profile
from rbsample.profile.modes import Mode
from rbsample.profile.operations import OPERATION_TAG, Span
from rbsample.profile.samples import State, state_of
from rbsample.profile.stacks import EMPTY_STACK, Stacks

# The first version in which threads share their stacks. The profiler upgrades old versions as it loads them.
_PROCESSED_VERSION = 60
_GECKO_VERSION = 32

_COLOURS = {
    Origin.GROUP: "grey",  # the profiler's default category is the first grey one
    Origin.APP: "orange",
    Origin.GEM: "lightblue",
    Origin.STDLIB: "green",
    Origin.C: "yellow",
    Origin.NATIVE: "purple",
    Origin.GC: "red",
    Origin.MARKER: "darkgray",
}
CATEGORY_OF = {origin: index for index, origin in enumerate(_COLOURS)}
IDLE_CATEGORY = len(_COLOURS)
CATEGORIES = [
    {"name": name, "color": colour, "subcategories": ["Other"]}
    for name, colour in [
        *((LABELS[origin], colour) for origin, colour in _COLOURS.items()),
        ("Idle", "transparent"),
    ]
]

_IDLE = Frame("(idle)", kind=Kind.GROUP)

_GC = "GC"
_WAITS = {State.GVL_WAIT: "GVL wait", State.BLOCKED: "Blocked", State.NATIVE: "Without the GVL"}
_INSTANT, _INTERVAL = 0, 1  # a marker's phases
_MOST_POINTS = 100  # that a run is spread over; beyond that each weighs more than one sample

MARKER_SCHEMAS = [
    {"name": name, "display": ["marker-chart", "marker-table", *more], "fields": []}
    for name, more in (("gc", ["timeline-overview"]), ("state", []), ("tag", []))
] + [
    {
        "name": "operation",
        "display": ["marker-chart", "marker-table", "timeline-overview"],
        "chartLabel": "{marker.data.detail}",
        "tableLabel": "{marker.data.detail}",
        "fields": [
            {"key": "id", "label": "--operation", "format": "string"},
            {"key": "detail", "label": "Detail", "format": "string"},
            {"key": "allocated", "label": "Objects allocated, about", "format": "integer"},
        ],
    },
    {  # the profiler draws a track for each name of a marker that has a graph
        "name": "figure",
        "display": [],
        "graphs": [{"key": "value", "type": "line-filled", "color": "purple"}],
        "fields": [{"key": "value", "label": "Value", "format": "decimal"}],
    },
]


class _Marker(NamedTuple):
    name: str
    data: dict[str, object]  # its "type" names the schema
    start_ns: int
    end_ns: int | None


class SharedTables:
    """Stack `n` of the profile is stack `n` here. The empty stack, which no run has, stands for idleness."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._strings: dict[str, int] = {}

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def as_json(self) -> dict[str, object]:
        stacks = self._stacks
        grouping = Grouping(stacks)
        function_of = [*grouping.numbers(), len(grouping.frames)]
        frames, functions = [*stacks.frames, _IDLE], [*grouping.frames, _IDLE]
        sources = {path: index for index, path in enumerate({file_of(f): 0 for f in functions if file_of(f)})}
        return {
            "stackTable": {
                "frame": chain([len(stacks.frames)], islice(stacks.leaves, 1, None)),
                "prefix": (parent or None for parent in stacks.parents),
                "length": len(stacks),
            },
            "frameTable": table(
                len(frames),
                func=function_of,
                line=[frame.line if frame.line > 0 else None for frame in frames],
                category=[*(CATEGORY_OF[origin_of(frame)] for frame in stacks.frames), IDLE_CATEGORY],
                subcategory=0,
                address=-1,
                inlineDepth=0,
                nativeSymbol=None,
                innerWindowID=None,
                column=None,
            ),
            "funcTable": table(
                len(functions),
                name=[self.string(display_name(function)) for function in functions],
                source=[sources.get(file_of(function)) for function in functions],
                lineNumber=[function.line if function.line > 0 else None for function in functions],
                isJS=[function.kind is Kind.RUBY for function in functions],
                relevantForJS=False,
                resource=-1,
                columnNumber=None,
            ),
            "sources": table(len(sources), filename=list(map(self.string, sources)), uuid=None),
            "resourceTable": table(0, lib=None, name=None, host=None, type=None),
            "nativeSymbols": table(0, libIndex=None, address=None, name=None, functionSize=None),
            "stringArray": self._all_strings(),
        }

    def _all_strings(self) -> Iterator[str]:
        yield from self._strings  # not before they are written


def table(length: int, **columns: object) -> dict[str, object]:
    """A table by column. A value that is no list fills its column."""
    filled = {name: each if isinstance(each, list) else [each] * length for name, each in columns.items()}
    return {**filled, "length": length}


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    tables = SharedTables(profile.stacks)
    meta = {
        "version": _GECKO_VERSION,
        "preprocessedProfileVersion": _PROCESSED_VERSION,
        "product": title_of(profile, options),
        "importedFrom": "rbsample",
        "interval": profile.header.period_ns / 1e6,
        "startTime": profile.header.start_unix_ns / 1e6,
        "profilingStartTime": 0,
        "profilingEndTime": profile.duration_ns / 1e6,
        "processType": 0,
        "stackwalk": 0,
        "symbolicated": True,
        "symbolicationNotSupported": True,
        "usesOnlyOneStackType": True,
        "sourceCodeIsNotOnSearchfox": True,
        "keepProfileThreadOrder": True,
        "categories": CATEGORIES,
        "markerSchema": MARKER_SCHEMAS,
    }
    by_key, figures = by_thread(profile.runs), gc_series(profile.gc)
    first_threads = {profile.threads[key].process: key for key in reversed(by_key)}
    counters = [
        _memory_counter(figures[process][RESIDENT], profile.processes[process].pid, list(by_key).index(key))
        for process, key in first_threads.items()
        if RESIDENT in figures.get(process, ())
    ]
    loads = load_series(profile.servers)
    graphs = {
        key: figures.get(process, {}) | loads.get(process, {}) for process, key in first_threads.items()
    }
    threads = _tracks(profile, by_key, graphs, tables, options.mode)
    # The threads come first, because they add to the shared strings.
    document = {"meta": meta, "libs": [], "threads": threads, "shared": tables.as_json()}
    write_json({**document, "counters": counters} if counters else document, out)


def _memory_counter(resident: Series, pid: int, thread_index: int) -> dict[str, object]:
    """A counter holds changes, which the profiler adds up."""
    times, sizes = zip(*resident, strict=True)
    changes = [0, *(after - before for before, after in pairwise(sizes))]
    return {
        "name": "Resident memory",
        "category": "Memory",
        "description": "Resident memory, beyond that at the start",
        "pid": str(pid),
        "mainThreadIndex": thread_index,
        "samples": table(len(times), time=list(map(_milliseconds, times)), count=changes),
    }


def _tracks(
    profile: Profile,
    by_key: "dict[int, array[int]]",
    graphs: dict[int, dict[str, Series]],
    tables: SharedTables,
    mode: Mode,
) -> Iterator[dict[str, object]]:
    tids: set[int | str] = set()
    spans = defaultdict(list)
    for span in profile.spans:
        spans[span.thread].append(span)
    for key, indexes in by_key.items():
        markers = [*_run_markers(profile, indexes), *_operation_markers(profile, spans[key])]
        for name, series in graphs.get(key, {}).items():
            markers += (_Marker(name, {"type": "figure", "value": value}, ns, None) for ns, value in series)
        thread = profile.threads[key]
        process = profile.processes[thread.process]
        is_taken = thread.fiber or thread.tid in tids  # the profiler needs them unique
        tid = f"{thread.tid}#{key}" if is_taken else thread.tid
        tids.add(tid)
        yield {
            "name": (thread.name or f"thread {tid}") + fiber_suffix(thread),
            "isMainThread": tid == process.pid,
            "pid": str(process.pid),
            "tid": tid,
            "processName": process.command or "ruby",
            "processType": "default",
            "processStartupTime": process.start_ns / 1e6,
            "processShutdownTime": None if process.end_ns is None else process.end_ns / 1e6,
            "registerTime": 0,
            "unregisterTime": None,
            "pausedRanges": [],
            "samples": _samples(profile, indexes, mode),
            "markers": _marker_table(markers, tables),
        }


def _samples(profile: Profile, indexes: Sequence[int], mode: Mode) -> dict[str, object]:
    runs, period_ns, weighs_time = profile.runs, profile.header.period_ns, is_weighted(profile)
    stacks, times, weights = array("I"), array("q"), array("q")

    def add(stack: int, ns: int, weight: int) -> None:
        stacks.append(stack)
        times.append(max(ns, times[-1]) if times else ns)
        weights.append(weight)

    end_ns = 0
    for index in indexes:
        if not mode.admits(runs.statuses[index]):
            continue
        start_ns, length, samples = runs.starts[index], runs.durations[index], runs.samples[index]
        # The graph stretches a sample to meet the next, so a gap is fenced by idle ones that weigh nothing.
        if times and start_ns - end_ns > period_ns // 2:
            add(EMPTY_STACK, end_ns, 0)
            add(EMPTY_STACK, start_ns - period_ns, 0)
        points, whole = min(samples, _MOST_POINTS), length if weighs_time else samples
        for point in range(points):
            weight = whole * (point + 1) // points - whole * point // points
            add(runs.stacks[index], start_ns + length * point // points, weight)
        end_ns = start_ns + length
    return {
        "stack": iter(stacks),
        "time": map(_milliseconds, times),
        "weight": map(_milliseconds, weights) if weighs_time else iter(weights),
        "weightType": "tracing-ms" if weighs_time else "samples",
        "length": len(stacks),
    }


def _run_markers(profile: Profile, indexes: Sequence[int]) -> list[_Marker]:
    runs, stacks = profile.runs, profile.stacks
    kinds: list[tuple[str, str]] = []  # the schema and the name of each
    starts: list[int] = []
    ends: list[int] = []
    latest: dict[tuple[str, str], int] = {}
    for index in indexes:
        tags = profile.labels[runs.labels[index]]
        now = [("tag", f"{key}={value}") for key, value in tags if key != OPERATION_TAG or not profile.spans]
        if wait := _WAITS.get(state_of(runs.statuses[index])):
            now.append(("state", wait))
        if stacks.frames[stacks.leaves[runs.stacks[index]]].kind is Kind.GC:
            now.append(("gc", _GC))
        latest = {kind: latest[kind] for kind in now if kind in latest}  # those that go on
        for kind in now:
            if kind not in latest:
                latest[kind] = len(kinds)
                kinds.append(kind)
                starts.append(runs.starts[index])
                ends.append(0)
            ends[latest[kind]] = runs.starts[index] + runs.durations[index]
    return [
        _Marker(name, {"type": schema}, start, end)
        for (schema, name), start, end in zip(kinds, starts, ends, strict=True)
    ]


def _operation_markers(profile: Profile, spans: list[Span]) -> list[_Marker]:
    markers: list[_Marker] = []
    for before, span in zip([None, *spans], spans, strict=False):
        if before and (before.operation, before.end_ns) == (span.operation, span.start_ns):
            markers[-1] = markers[-1]._replace(end_ns=span.end_ns)  # each batch has a span of its own
            continue
        operation = profile.operations[span.operation]
        detail = operation.detail + " (cut off)" * operation.cut_off
        data: dict[str, object] = {"type": "operation", "id": str(span.operation), "detail": detail}
        if operation.allocated is not None:
            data["allocated"] = operation.allocated
        markers.append(_Marker(operation.label, data, span.start_ns, span.end_ns))
    return markers


def _marker_table(markers: list[_Marker], tables: SharedTables) -> dict[str, object]:
    return table(
        len(markers),
        name=[tables.string(marker.name) for marker in markers],
        data=[marker.data for marker in markers],
        startTime=[_milliseconds(marker.start_ns) for marker in markers],
        endTime=[None if marker.end_ns is None else _milliseconds(marker.end_ns) for marker in markers],
        category=[CATEGORY_OF[Origin.GC if m.data["type"] == "gc" else Origin.GROUP] for m in markers],
        phase=[_INSTANT if marker.end_ns is None else _INTERVAL for marker in markers],
    )


def _milliseconds(ns: int) -> float:
    return ns // 1000 / 1000
