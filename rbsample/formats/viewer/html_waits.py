"""For the report: what each run waited for, how full the servers were, and which processes ended."""

import signal
from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.operations.dependencies import WAITS, waited_for
from rbsample.profile.analysis.operations.gvl import NOBODY, GvlHolders
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.model import Process, Profile

GVL = "GVL"

_WHOLE = 1000  # of a run, as report/waits.js has it
_LONGEST_GAP_NS = 10 * 10**9  # between two readings of one recording

Json = dict[str, Any]


def waits_of(profile: Profile, activities: Sequence[Activity]) -> tuple[list[Json], dict[str, "array[int]"]]:
    """The distinct waits, and rows of a run, a wait and the part of the run that it took.

    The rows are in the order of their runs. One that waited for the GVL has a row for each holder.
    """
    numbers: dict[tuple[str, str, str], int] = {}
    columns = {name: array("I") for name in ("run", "wait", "part")}
    holders, runs = GvlHolders(profile), profile.runs

    def add(run: int, wait: tuple[str, str, str], part: int) -> None:
        for column, value in zip(
            columns.values(), (run, numbers.setdefault(wait, len(numbers)), part), strict=True
        ):
            column.append(value)

    for run, activity in enumerate(activities):
        if activity in WAITS:
            add(run, (*waited_for(profile.labels[runs.labels[run]], activity), ""), _WHOLE)
        elif activity is Activity.GVL:
            for holder, ns in holders.of([run]).items():
                name = "(on its way between threads)" if holder == NOBODY else holder.name
                add(run, (GVL, name, holder.line), round(_WHOLE * ns / runs.durations[run]))
    return [{"kind": kind, "text": text, "line": line} for kind, text, line in numbers], columns


def servers_of(profile: Profile, processes: Collection[int], unit_ns: int) -> list[Json]:
    """For each process, a row for the time up to each of its readings."""
    by_process = defaultdict(list)
    for reading in profile.servers:
        if reading.process in processes:
            by_process[reading.process].append(reading)
    found = []
    for process, readings in by_process.items():
        rows = []
        for before, (time_ns, _, load) in pairwise([readings[0]._replace(time_ns=0), *readings]):
            queued, backlog = (None if each == UNKNOWN else each for each in (load.queued, load.backlog))
            row = {
                "from": max(before.time_ns, profile.processes[process].start_ns, time_ns - _LONGEST_GAP_NS)
                // unit_ns,
                "to": time_ns // unit_ns,
                "busy": load.busy,
                "capacity": load.capacity,
                "queue": None if queued is None and backlog is None else (queued or 0) + (backlog or 0),
                "backlog": backlog,
                "waited": None if load.waited_ns == UNKNOWN else load.waited_ns / 1e9,
            }
            rows.append(row)
        found.append({"pid": profile.processes[process].pid, "rows": rows})
    return found


def deaths_of(profile: Profile, processes: Collection[int], unit_ns: int) -> list[Json]:
    """The processes that failed, were killed, or ended with work in hand."""
    cut_off = defaultdict(list)
    for each in profile.operations.values():
        if each.cut_off:
            cut_off[profile.threads[each.thread].process].append(each.label)
    return [
        {"pid": it.pid, "time": it.end_ns // unit_ns, "how": _ending(it), "cutOff": cut_off[key]}
        for key, it in profile.processes.items()
        if key in processes and it.end_ns is not None and (it.exit_code or cut_off[key])
    ]


def _ending(process: Process) -> str:
    if process.exit_code is None:
        return "ended"
    if process.exit_code >= 0:
        return f"exited with status {process.exit_code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"died of {names.get(-process.exit_code, f'signal {-process.exit_code}')}"
