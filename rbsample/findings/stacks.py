"""What the shape of a stack tells: that it is loading code, is in a loop, or holds a lock."""

import re
from collections.abc import Sequence
from itertools import groupby

from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.frames import Frame
from rbsample.profile.model import Profile
from rbsample.profile.stacks import EMPTY_STACK

_REQUIRES = re.compile(r"(?:^|[#.])require(?:_relative)?$")
_INITIALIZES = re.compile(r"^(?:Rails::Application#initialize!|Bundler\.setup|Zeitwerk::\S+#eager_load)$")
_LAUNCHER = re.compile(r"(?:^|/)(?:s?bin|exe)/[^/]+$")
_ITERATORS = (
    r"each(?:_\w+)?|find_each|(?:flat_|filter_)?map!?|collect|select|reject|sum|inject|reduce|count|times|upto"
    r"|(?:sort|group|index|min|max)_by|to_h|any\?|all\?|detect|find|partition|transform_values"
)
_LOOP = re.compile(rf"#(?:{_ITERATORS})$")
_CORE_LOOP = re.compile(rf"^(?:Array|Hash|Integer|Range)#(?:{_ITERATORS})$")
_LIBRARY_LOOP = re.compile(r"CollectionRenderer#|^Array#as_json$|CollectionSerializer#")
_LOCKS = re.compile(r"(?:^|::)(?:Mutex|Monitor)#synchronize$")


def is_apps(frame: Frame) -> bool:
    return bool(frame.path) and origin_of(frame) is Origin.APP


def loop_line(frames: Sequence[Frame]) -> Frame | None:
    """The innermost line of the app that is going through a collection. `frames` has the outermost first."""
    groups = [list(group) for _, group in groupby(frames, is_apps)]
    for at in reversed(range(1, len(groups))):
        called = groups[at]
        if is_apps(called[0]):
            continue
        # A relation's `each` also runs the one query that loads it, before it calls anything back.
        loop = _LOOP if at < len(groups) - 1 else _CORE_LOOP
        if loop.search(called[0].name) or any(_LIBRARY_LOOP.search(each.name) for each in called):
            return groups[at - 1][-1]
    return None


def is_iterator(frame: Frame) -> bool:
    return bool(_LOOP.search(frame.name))


def locks_held(frames: Sequence[Frame]) -> int:
    """At least so many. The frame of a thread that still waits for its lock is the topmost."""
    return sum(bool(_LOCKS.search(frame.name)) for frame in frames[:-1])


class Boots:
    """Tells the stacks that load or initialize the program."""

    def __init__(self, profile: Profile) -> None:
        self._stacks = profile.stacks
        self._known = {EMPTY_STACK: False}
        self._endless = _endless_stacks(profile)

    def has(self, stack: int) -> bool:
        missing = []
        while (found := self._known.get(stack)) is None:
            missing.append(stack)
            stack = self._stacks.parents[stack]
        for stack in reversed(missing):
            found = self._known[stack] = found or self._begins_at(stack)
        return found

    def _begins_at(self, stack: int) -> bool:
        stacks = self._stacks
        name = stacks.frames[stacks.leaves[stack]].name
        if not _REQUIRES.search(name):
            return bool(_INITIALIZES.match(name))
        if stack in self._endless:
            return False
        while stack and _REQUIRES.search((caller := stacks.frames[stacks.leaves[stack]]).name):
            stack = stacks.parents[stack]
        # bin/rails runs its whole command inside a `require`.
        return not (stack and _LAUNCHER.search(caller.path))


def _endless_stacks(profile: Profile) -> set[int]:
    """Those beneath both the first and the last sample of a living thread, as when it runs in a `require`."""
    runs, parents = profile.runs, profile.stacks.parents
    last = dict(zip(runs.threads, runs.stacks, strict=True))
    first = dict(zip(reversed(runs.threads), reversed(runs.stacks), strict=True))
    found = set()
    for thread, one in first.items():
        if profile.processes[profile.threads[thread].process].end_ns is None:
            other = last[thread]
            while one != other:  # a parent precedes its children
                one, other = parents[max(one, other)], min(one, other)
            while one and one not in found:
                found.add(one)
                one = parents[one]
    return found
