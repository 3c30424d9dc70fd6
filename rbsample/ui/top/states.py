"""How threads spent their time: running, collecting garbage, waiting for the GVL or blocked."""

from collections import Counter
from typing import NamedTuple

from rbsample.profile.frames import Kind
from rbsample.profile.model import Profile
from rbsample.profile.samples import Runs, State, state_of


class Activity(NamedTuple):
    thread: int
    labels: int
    state: State
    in_gc: bool


def activities(profile: Profile, runs: Runs) -> Counter[Activity]:
    """The nanoseconds of each activity."""
    frames, leaves = profile.stacks.frames, profile.stacks.leaves
    in_gc = {stack: bool(stack) and frames[leaves[stack]].kind is Kind.GC for stack in set(runs.stacks)}
    sums: Counter[tuple[int, int, int, bool]] = Counter()
    keys = zip(runs.threads, runs.labels, runs.statuses, map(in_gc.__getitem__, runs.stacks), strict=True)
    for key, ns in zip(keys, runs.durations, strict=True):
        sums[key] += ns
    found: Counter[Activity] = Counter()
    for (thread, labels, status, gc), ns in sums.items():
        found[Activity(thread, labels, state_of(status), gc)] += ns
    return found


class Shares(NamedTuple):
    """Each is from 0 to 1."""

    gc: float  # of the time that passed, for each GVL
    gvl_held: float  # likewise
    gvl_wait: float  # of the time in which threads were not blocked


def shares(profile: Profile, times: Counter[Activity]) -> Shares:
    by_thread: Counter[int] = Counter()
    by_state: Counter[State] = Counter()
    gc_ns = 0
    for activity, ns in times.items():
        by_thread[activity.thread] += ns
        by_state[activity.state] += ns
        gc_ns += ns * activity.in_gc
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
