"""Each thread's samples and markers."""

from array import array
from collections.abc import Iterator, Sequence

from rbsample.formats.firefox.tables import CATEGORY_OF, SharedTables, table
from rbsample.profile.analysis.origins import Origin
from rbsample.profile.analysis.runs import by_thread
from rbsample.profile.frames import Kind
from rbsample.profile.model import Profile
from rbsample.profile.modes import Mode
from rbsample.profile.samples import Runs, State, state_of
from rbsample.profile.stacks import EMPTY_STACK

_GC = "GC"
_WAITS = {State.GVL_WAIT: "GVL wait", State.BLOCKED: "Blocked", State.NATIVE: "Without the GVL"}
_INTERVAL = 1  # a marker's phase
_MOST_POINTS = 100  # that a run is spread over; beyond that each weighs more than one sample

MARKER_SCHEMAS = [
    {"name": name, "display": ["marker-chart", "marker-table", *more], "fields": []}
    for name, more in (("gc", ["timeline-overview"]), ("state", []), ("tag", []))
]


def tracks(profile: Profile, tables: SharedTables, mode: Mode) -> Iterator[dict[str, object]]:
    tids: set[int | str] = set()
    for key, indexes in by_thread(profile.runs).items():
        thread = profile.threads[key]
        process = profile.processes[thread.process]
        tid = f"{thread.tid}#{key}" if thread.tid in tids else thread.tid  # the profiler needs them unique
        tids.add(tid)
        yield {
            "name": thread.name or f"thread {tid}",
            "isMainThread": tid == process.pid,
            "pid": str(process.pid),
            "tid": tid,
            "processName": process.command or "ruby",
            "processType": "default",
            "processStartupTime": 0,
            "processShutdownTime": None,
            "registerTime": 0,
            "unregisterTime": None,
            "pausedRanges": [],
            "samples": _samples(profile.runs, indexes, mode, profile.header.period_ns),
            "markers": _markers(profile, indexes, tables),
        }


def _samples(runs: Runs, indexes: Sequence[int], mode: Mode, period_ns: int) -> dict[str, object]:
    stacks, times, weights = array("I"), array("q"), array("I")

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
        points = min(samples, _MOST_POINTS)
        for point in range(points):
            weight = samples * (point + 1) // points - samples * point // points
            add(runs.stacks[index], start_ns + length * point // points, weight)
        end_ns = start_ns + length
    return {
        "stack": iter(stacks),
        "time": map(_milliseconds, times),
        "weight": iter(weights),
        "weightType": "samples",
        "length": len(stacks),
    }


def _markers(profile: Profile, indexes: Sequence[int], tables: SharedTables) -> dict[str, object]:
    runs, stacks = profile.runs, profile.stacks
    kinds: list[tuple[str, str]] = []  # the schema and the name of each
    starts: list[int] = []
    ends: list[int] = []
    latest: dict[tuple[str, str], int] = {}
    for index in indexes:
        now = [("tag", f"{key}={value}") for key, value in profile.labels[runs.labels[index]]]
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
    return table(
        len(kinds),
        name=[tables.string(name) for _, name in kinds],
        data=[{"type": schema} for schema, _ in kinds],
        startTime=list(map(_milliseconds, starts)),
        endTime=list(map(_milliseconds, ends)),
        category=[CATEGORY_OF[Origin.GC if schema == "gc" else Origin.GROUP] for schema, _ in kinds],
        phase=_INTERVAL,
    )


def _milliseconds(ns: int) -> float:
    return ns // 1000 / 1000
