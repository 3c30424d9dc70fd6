"""How threads spent their time: running, collecting garbage, waiting for the GVL or blocked."""

from collections import Counter
from typing import NamedTuple

from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.model import Profile
from rbsample.profile.operations import OPERATION_TAG
from rbsample.profile.samples import Runs, State, state_of


class TimeKey(NamedTuple):
    """All that the header and the choosers tell samples apart by."""

    thread: int
    labels: int
    operation: str | None  # the value of that tag
    state: State
    activity: Activity


def times_of(profile: Profile, runs: Runs, activities: Activities) -> Counter[TimeKey]:
    """In nanoseconds."""
    sums: Counter[tuple[int, int, int, Activity]] = Counter()
    keys = zip(runs.threads, runs.labels, runs.statuses, activities.of(runs), strict=True)
    for key, ns in zip(keys, runs.durations, strict=True):
        sums[key] += ns
    found: Counter[TimeKey] = Counter()
    for (thread, labels, status, activity), ns in sums.items():
        operation = dict(profile.labels[labels]).get(OPERATION_TAG)
        found[TimeKey(thread, labels, operation, state_of(status), activity)] += ns
    return found


class Shares(NamedTuple):
    """Each is from 0 to 1."""

    gc: float  # of the time that passed, for each GVL
    gvl_held: float  # likewise
    gvl_wait: float  # of the time in which threads were not blocked


def shares(profile: Profile, times: Counter[TimeKey]) -> Shares:
    by_thread: Counter[int] = Counter()
    by_state: Counter[State] = Counter()
    gc_ns = 0
    for each, ns in times.items():
        by_thread[each.thread] += ns
        by_state[each.state] += ns
        gc_ns += ns * (each.activity is Activity.GC)
    # Each Ractor has a GVL, and has lived as long as its oldest thread.
    lives: Counter[tuple[int, int]] = Counter()
    for key, ns in by_thread.items():
        ractor = profile.threads[key].process, profile.threads[key].ractor
        lives[ractor] = max(lives[ractor], ns)
    passed_ns = max(lives.total(), by_state[State.RUNNING], gc_ns, 1)
    ready_ns = by_state.total() - by_state[State.BLOCKED]
    return Shares(
        gc_ns / passed_ns, by_state[State.RUNNING] / passed_ns, by_state[State.GVL_WAIT] / (ready_ns or 1)
    )
