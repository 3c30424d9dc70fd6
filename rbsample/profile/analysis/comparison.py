"""Two profiles side by side, and which differences are more than chance."""

import re
from collections import defaultdict
from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

from rbsample.profile.analysis.merging import StackMapper
from rbsample.profile.analysis.names import file_of, method_of
from rbsample.profile.analysis.origins import source_of
from rbsample.profile.analysis.tables import Row, Table
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Profile
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import Stacks

_FALSE_ALARMS = 0.05  # the chance that two profiles of the same work show any change as real

# What differs from one run of a program to the next: addresses, the hash and id in the name of a compiled
# Rails template, and the ids of threads and processes.
_ACCIDENTS = re.compile(r":0x[0-9a-f]{8,}|(?<=_)_[_\d]+_\d+$| \(tid \d+\)(?: #\d+)?$|(?<=^process) \d+")
_RELEASE = re.compile(r".*/(?:releases/[^/]+|current)/")
_EVAL_LINE = re.compile(r":-?\d+\)$")

_Rough = tuple[str, Kind, str, str]  # name, kind, library and the file's own name


class Change(NamedTuple):
    before: float  # shares of the time, from 0 to 1
    after: float
    is_real: bool  # else it is within sampling noise

    @property
    def size(self) -> float:
        return self.after - self.before


class MethodChange(NamedTuple):
    frame: Frame
    own: Change
    total: Change


class Comparison:
    """Holds the runs of both profiles on one set of stacks, which has a frame for each method."""

    def __init__(self, before: Profile, after: Profile) -> None:
        self.stacks = Stacks()
        identity = identities(before.stacks.frames, after.stacks.frames)
        # A method is shown as it is now, if it still exists.
        shown = {
            identity[frame]: method_of(frame) for side in (before, after) for frame in side.stacks.frames
        }
        frames = {frame: self.stacks.frame_id(shown[same]) for frame, same in identity.items()}
        self.before, self.after = self._adopt(before, frames), self._adopt(after, frames)
        self._samples = sum(self.before.samples), sum(self.after.samples)
        self._ns = sum(self.before.durations) or 1, sum(self.after.durations) or 1
        tables = (Table(self.stacks, runs).rows() for runs in (self.before, self.after))
        self._rows = [{row.frame: row for row in rows} for rows in tables]
        # Each method is tested twice, and among hundreds of tests some pass by luck (Bonferroni's bound).
        tests = 2 * max(1, len(self._rows[0].keys() | self._rows[1].keys()))
        self._least_score = NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests / 2)

    def _adopt(self, profile: Profile, frame_ids: dict[Frame, int]) -> Runs:
        runs = Runs()
        runs.extend(profile.runs)
        frames = [frame_ids[frame] for frame in profile.stacks.frames]
        StackMapper(profile.stacks, self.stacks, frames.__getitem__).renumber(runs)
        return runs

    def change(self, ns: tuple[int, int], samples: tuple[int, int]) -> Change:
        """How something changed that took `ns` and `samples`, each before and after."""
        before, after = ns[0] / self._ns[0], ns[1] / self._ns[1]
        if not all(self._samples):
            return Change(before, after, False)
        # The test of two proportions, with a continuity correction for small counts.
        pooled = sum(samples) / sum(self._samples)
        fineness = 1 / self._samples[0] + 1 / self._samples[1]
        by_count = samples[1] / self._samples[1] - samples[0] / self._samples[0]
        gap = min(abs(after - before), abs(by_count)) - fineness / 2
        return Change(before, after, gap > self._least_score * sqrt(pooled * (1 - pooled) * fineness))

    def methods(self) -> list[MethodChange]:
        """Every method: the real changes first, and the largest first."""
        changes = []
        for frame in {**self._rows[0], **self._rows[1]}:
            old, new = (rows.get(frame) or Row(frame) for rows in self._rows)
            own = self.change((old.self_ns, new.self_ns), (old.self_samples, new.self_samples))
            total = self.change((old.total_ns, new.total_ns), (old.total_samples, new.total_samples))
            changes.append(MethodChange(frame, own, total))
        return sorted(changes, key=_importance, reverse=True)


def _importance(method: MethodChange) -> tuple[float, float, float]:
    changes = method.own, method.total
    real = max((abs(change.size) for change in changes if change.is_real), default=0)
    return round(real, 9), abs(method.own.size), abs(method.total.size)


def identities(*profiles: Iterable[Frame]) -> dict[Frame, Frame]:
    """For each frame, one that equals that of the same method in the other profiles.

    A method is known by its name, its library and its file's name. Folders count only as far as it takes to
    tell apart the files of any one profile, so it matters not where the app or its gems were installed.
    """
    parts: dict[Frame, tuple[_Rough, tuple[str, ...]]] = {}
    folders_needed: defaultdict[_Rough, int] = defaultdict(int)
    for frames in profiles:
        namesakes = defaultdict(set)
        for frame in frames:
            rough, folders = parts[frame] = _split(frame)
            namesakes[rough].add(folders)
        for rough, paths in namesakes.items():
            while len({path[: folders_needed[rough]] for path in paths}) < len(paths):
                folders_needed[rough] += 1
    found = {}
    for frame, (rough, folders) in parts.items():
        name, kind, library, file = rough
        found[frame] = Frame(name, "/".join((library, file, *folders[: folders_needed[rough]])), kind=kind)
    return found


def _split(frame: Frame) -> tuple[_Rough, tuple[str, ...]]:
    """The rough identity of `frame`, and its folders from the innermost out."""
    name = _ACCIDENTS.sub("", frame.name)
    if frame.kind is not Kind.RUBY:  # a library's file name holds its version
        return (name, frame.kind, "", ""), ()
    source = source_of(path := file_of(frame))
    if source.library:
        path = source.short_path.split("/", 1)[-1]
    elif release := _RELEASE.match(path):
        path = path[release.end() :]
    file, *folders = reversed(_EVAL_LINE.sub("", path).split("/"))
    return (name, frame.kind, source.library, file), tuple(folders)
