"""Holding a recording against the app's own log.

A busy machine makes a sampler miss ticks, and what happened meanwhile can't be known. So an operation must be
found, and have its full duration, only if every tick around it was taken. No gap excuses a longer one.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rbsample.profile.io.inputs import read_batches
from rbsample.profile.io.loading import load
from tests.support.tools import rbsample

_ID = re.compile(r"[0-9a-f-]{24,}")  # a request's UUID or a job's id
_LISTED = re.compile(r"^ *(\d+) +\d+\.\d\d s .* UTC", re.MULTILINE)


class Logged(NamedTuple):
    id: str
    thread: str
    began_ns: int
    ended_ns: int

    @property
    def duration_ns(self):
        return self.ended_ns - self.began_ns


def read_log(path):
    lines = map(str.split, path.read_text().split("\n")[:-1]) if path.exists() else ()
    return {id: Logged(id, thread, int(began), int(ended)) for id, thread, began, ended in lines}


class Observed:
    """The stretches of time in which no tick was missed, by the wall clock."""

    def __init__(self, paths):
        whole_runs = []
        # As they were recorded, since the loader cuts runs and shares out their ticks.
        for batch in (batch for path in paths for batch in read_batches([path.read_bytes()])):
            if batch.header:
                origin_ns, self._tick_ns = batch.header.start_unix_ns, batch.header.period_ns
            whole_runs += (
                (origin_ns + run.start_ns, origin_ns + run.start_ns + run.duration_ns)
                for run in batch.runs
                if round(run.duration_ns / self._tick_ns) <= run.samples
            )
        self._starts, self._ends = [], []
        for start_ns, end_ns in sorted(whole_runs):
            if self._ends and start_ns < self._ends[-1] + self._tick_ns // 2:
                self._ends[-1] = max(self._ends[-1], end_ns)
            else:
                self._starts.append(start_ns)
                self._ends.append(end_ns)

    def covers(self, start_ns, end_ns):
        """With a tick to spare at either end."""
        index = bisect_right(self._starts, start_ns - self._tick_ns) - 1
        return index >= 0 and end_ns + self._tick_ns <= self._ends[index]


@dataclass
class Verdict:
    """The faults in one or more recordings."""

    due: int = 0  # logged operations of two ticks or more, around which every tick was taken
    instances: int = 0
    missed: list = field(default_factory=list)  # of those that were due
    mistimed: list = field(default_factory=list)  # of those too, by more than two ticks
    inflated: list = field(default_factory=list)  # of any instances, likewise
    merged: list = field(default_factory=list)
    split: list = field(default_factory=list)
    falsely_slow: list = field(default_factory=list)  # of the ten slowest in the report

    def add(self, paths, log_path):
        profile, observed = load(paths), Observed(paths)
        origin_ns, two_ticks_ns = profile.header.start_unix_ns, 2 * profile.header.period_ns
        log, seen, due_by_thread = read_log(log_path), defaultdict(list), defaultdict(list)
        for operation in profile.operations.values():
            seen[id_of(operation)].append(operation)

        for logged in log.values():
            if logged.duration_ns >= two_ticks_ns and observed.covers(logged.began_ns, logged.ended_ns):
                self.due += 1
                due_by_thread[logged.thread].append(logged)
                if logged.id not in seen:
                    self.missed.append(logged.id)
                elif abs(seen[logged.id][0].duration_ns - logged.duration_ns) > two_ticks_ns:
                    self.mistimed.append(_both(seen[logged.id][0], logged))

        for logged in (log[id] for id in seen.keys() & log.keys()):
            if len(seen[logged.id]) > 1:
                self.split.append([_both(each, logged) for each in seen[logged.id]])
            for operation in seen[logged.id]:
                self.instances += 1
                start_ns, end_ns = origin_ns + operation.start_ns, origin_ns + operation.end_ns
                if operation.duration_ns > logged.duration_ns + two_ticks_ns:
                    self.inflated.append(_both(operation, logged))
                if any(
                    min(end_ns, other.ended_ns) - max(start_ns, other.began_ns) >= two_ticks_ns
                    for other in due_by_thread[logged.thread]
                    if other is not logged
                ):
                    self.merged.append(_both(operation, logged))

        for operation in map(profile.operations.get, _ten_slowest(paths)):
            logged = log.get(id_of(operation))
            # These are the worst of thousands, and a request begins a little before its log line does.
            if not logged or operation.duration_ns > logged.duration_ns + 1.5 * two_ticks_ns:
                self.falsely_slow.append(_both(operation, logged))

    def faults(self):
        """What there is too much of: by its kind, how many and a few examples."""
        allowed = {
            "missed": self.due // 100,
            "mistimed": self.due // 100,
            "inflated": self.instances // 100,
            "merged": 0,
            "split": 0,
            "falsely_slow": 0,
        }
        found = {kind: getattr(self, kind) for kind in allowed}
        return {kind: (len(each), each[:3]) for kind, each in found.items() if len(each) > allowed[kind]}


def id_of(operation):
    return next(iter(_ID.findall(operation.detail)), None)


def _ten_slowest(paths):
    done = rbsample("report", "-i", *paths, "-f", "operations")
    keys = list(map(int, _LISTED.findall(done.stdout)))
    assert len(keys) == 10, done.stdout + done.stderr
    return keys


def _both(operation, logged):
    truth = f"logged as {logged.duration_ns / 1e6:.0f} ms" if logged else f"not logged: {operation.detail}"
    return f"{operation.duration_ns / 1e6:.0f} ms at {operation.start_ns / 1e9:.2f} s, {truth}"
