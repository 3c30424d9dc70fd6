"""Threads that had stood in one place for long when they were last seen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.operations.dependencies import waited_for
from rbsample.profile.analysis.runs import by_thread
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU
from rbsample.profile.model import Profile
from rbsample.profile.operations import AUTOLOAD, INTERLOCK, MUTEX, POOL, REQUIRE, WAITS_ON_TAG
from rbsample.profile.samples import BLOCKED, STATE_MASK

LOCKS = (MUTEX, REQUIRE, AUTOLOAD, INTERLOCK)
LONG_NS = 5 * 10**9

_LONG_IF_THROUGHOUT_NS = 2 * 10**9
_NEARLY_ALL = 0.9


class Stall(NamedTuple):
    thread: int
    process: int
    instance: int  # key of Profile.operations, or 0
    stack: int
    tag: str  # with `text`, what it waits for
    text: str
    start_ns: int
    ns: int

    @property
    def is_on_lock(self) -> bool:
        return self.text in (*LOCKS, POOL)


def stalls_of(profile: Profile, instances: Sequence[int]) -> Iterator[Stall]:
    """`instances` has the key of each run's operation. Idle threads are among those found."""
    runs, stacks = profile.runs, profile.stacks
    for thread, indexes in by_thread(runs).items():
        last, start_ns, blocked_ns, labels = None, 0, 0, 0
        for index in reversed(indexes):
            top = (
                stacks.frames[stacks.leaves[stack := runs.stacks[index]]]
                if runs.stacks[index]
                else UNREADABLE
            )
            if top == UNREADABLE:
                continue
            place = instances[index], stacks.parents[stack] if top == WAITING_FOR_CPU else stack
            if (last := last or place) != place:
                break
            start_ns = runs.starts[index]
            if runs.statuses[index] & STATE_MASK == BLOCKED:
                blocked_ns, labels = blocked_ns + runs.durations[index], labels or runs.labels[index]
        end_ns, process = (
            runs.starts[indexes[-1]] + runs.durations[indexes[-1]],
            profile.threads[thread].process,
        )
        ns = end_ns - start_ns
        is_throughout = ns >= _NEARLY_ALL * profile.duration_ns
        if not last or blocked_ns < max(
            _NEARLY_ALL * ns, _LONG_IF_THROUGHOUT_NS if is_throughout else LONG_NS
        ):
            continue
        operation = profile.operations.get(last[0])
        is_over = (
            not (operation.unfinished or operation.cut_off)
            if operation
            else end_ns < _NEARLY_ALL * profile.duration_ns
        )
        if not is_over:
            is_pool = (WAITS_ON_TAG, POOL) in profile.labels[labels]
            wait = waited_for(profile.labels[labels], Activity.POOL if is_pool else Activity.IO)
            yield Stall(thread, process, *last, *wait, start_ns, ns)
