"""Two profiles side by side, and which differences are more than chance."""

from collections import defaultdict
from dataclasses import replace
from enum import Enum
from functools import cached_property
from math import sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from rbsample.profile.analysis.diff.matching import match_methods
from rbsample.profile.analysis.diff.mix import SAMPLE_PARTS, common_mix, weighted_to
from rbsample.profile.analysis.merging import StackMapper
from rbsample.profile.analysis.names import method_of, names_its_place
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.selection import EVERYTHING, select
from rbsample.profile.analysis.tables import Row, Table
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import LATE, TICKS, Profile
from rbsample.profile.operations import OPERATION_TAG, TEST
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import Stacks

_FALSE_ALARMS = 0.05  # the chance that two profiles of the same work show any change as real


class Measure(Enum):
    SHARE = "Share of time"  # from 0 to 1
    SECONDS = "Time"
    PER_OPERATION = "Time per operation"  # in seconds, of the samples inside operations, at one mix of them

    @property
    def is_share(self) -> bool:
        return self is Measure.SHARE


class Change(NamedTuple):
    before: float  # in the comparison's measure
    after: float
    is_real: bool  # else it is within sampling noise

    @property
    def size(self) -> float:
        return self.after - self.before


class MethodChange(NamedTuple):
    frame: Frame
    own: Change
    total: Change


class OperationChange(NamedTuple):
    name: str
    seen: tuple[int, int]
    mean: Change  # of the instances' durations, in seconds; 0 on a side that has none
    is_comparable: bool = True  # a request or job that one side lacks is not


class Regression(NamedTuple):
    what: Frame | str | None  # a method, an operation's name, or None for the whole
    change: Change
    percent: float


class Comparison:
    """Holds the runs of both profiles on one set of stacks, whose frames are common to both."""

    def __init__(self, before: Profile, after: Profile, measure: Measure = Measure.SHARE) -> None:
        self.measure = measure
        self.profiles = before, after
        self.durations_ns = before.duration_ns, after.duration_ns
        self.stacks = Stacks()
        self._mix = common_mix(before, after)
        self._sample_parts = 1
        if measure is Measure.PER_OPERATION:
            self._sample_parts = SAMPLE_PARTS
            before, after = (
                _under_operations(replace(side, runs=weighted_to(self._mix, side))) for side in self.profiles
            )
        keys = match_methods(before, after)
        methods = self._shown_methods(keys)
        self.before, self.after = (
            self._adopt(profile, [_moved(frame, methods[own[frame]]) for frame in profile.stacks.frames])
            for profile, own in zip((before, after), keys, strict=True)
        )
        self._samples = sum(self.before.samples), sum(self.after.samples)
        self._ns = sum(self.before.durations), sum(self.after.durations)
        self.scales = self._scale(0), self._scale(1)  # the nanoseconds that make 1 of the measure
        self._spreads = [self._spread(profile) for profile in self.profiles]
        self._rows = [
            {row.frame: row for row in Table(self.stacks, runs).rows() if not operation_of(row.frame)}
            for runs in (self.before, self.after)
        ]
        self._least_score = _least_score(tests=2 * len(self._rows[0].keys() | self._rows[1].keys()))
        self.whole = self.change(self._ns, self._samples)

    def _shown_methods(self, keys: tuple[dict[Frame, Frame], ...]) -> dict[Frame, Frame]:
        """A frame for each key. A method is shown as it is now, if it still exists."""
        old, new = ({key: method_of(frame) for frame, key in side.items()} for side in keys)
        current = set(new.values())
        for key, frame in old.items():
            if key not in new:  # another block may have taken its place
                new[key] = frame._replace(name=f"{frame.name} (before)") if frame in current else frame
        return new

    def _adopt(self, profile: Profile, frames: list[Frame]) -> Runs:
        runs = Runs()
        runs.extend(profile.runs)
        StackMapper(profile.stacks, self.stacks, lambda old: self.stacks.frame_id(frames[old])).renumber(runs)
        return runs

    def _scale(self, side: int) -> int:
        if self.measure is Measure.SHARE:
            return self._ns[side] or 1
        return 10**9 * (max(1, self._mix.total()) if self.measure is Measure.PER_OPERATION else 1)

    def _spread(self, profile: Profile) -> float:
        """The relative variance that comes of which instances were recorded, averaged over names by time."""
        if self.measure is not Measure.PER_OPERATION:
            return 0
        weighted = whole = 0.0
        for name, lengths in _durations_by_name(profile).items():
            if mean := fmean(lengths):
                weighted += self._mix[name] * _variance_of_mean(lengths, profile) / mean
                whole += self._mix[name] * mean
        return weighted / whole if whole else 0

    def change(self, ns: tuple[int, int], samples: tuple[int, int]) -> Change:
        """How something changed that took `ns` and `samples`, each before and after."""
        before, after = ns[0] / self.scales[0], ns[1] / self.scales[1]
        if not all(self._samples) or not all(self._ns):
            return Change(before, after, False)
        # The test of two proportions, with a continuity correction, scaled by what a sample is worth.
        counts, wholes = ([count / self._sample_parts for count in pair] for pair in (samples, self._samples))
        worth = [self._ns[side] / self.scales[side] / wholes[side] for side in (0, 1)]
        pooled = sum(counts) / (1 / worth[0] + 1 / worth[1])
        variance = sum(
            pooled * max(0, worth[side] - pooled / wholes[side]) + pooled**2 * self._spreads[side]
            for side in (0, 1)
        )
        by_count = counts[1] * worth[1] - counts[0] * worth[0]
        gap = min(abs(after - before), abs(by_count)) - sum(worth) / 2
        return Change(before, after, gap > self._least_score * sqrt(variance))

    def methods(self) -> list[MethodChange]:
        """Every method: the real changes first, and the largest first."""
        changes = []
        for frame in {**self._rows[0], **self._rows[1]}:
            old, new = (rows.get(frame) or Row(frame) for rows in self._rows)
            own = self.change((old.self_ns, new.self_ns), (old.self_samples, new.self_samples))
            total = self.change((old.total_ns, new.total_ns), (old.total_samples, new.total_samples))
            changes.append(MethodChange(frame, own, total))
        return sorted(changes, key=_importance, reverse=True)

    @cached_property
    def blamed(self) -> list[MethodChange]:
        """The methods and lines of both profiles under --blame."""
        before, after = (select(side, replace(EVERYTHING, blame=True)) for side in self.profiles)
        return Comparison(before, after, self.measure).methods()

    def lines(self) -> list[tuple[Frame, Change]]:
        """The app's lines whose time changed beyond noise, as --blame words them. The largest comes first."""
        changed = [(frame, own) for frame, own, _ in self.blamed if own.is_real and names_its_place(frame)]
        return sorted(changed, key=lambda each: -abs(each[1].size))

    def operations(self) -> list[OperationChange]:
        """The names with whole instances, if both have operations: the real and costliest changes first."""
        if not all(side.operations for side in self.profiles):
            return []
        sides = [_durations_by_name(side) for side in self.profiles]
        labels = [{each.label: each.kind for each in side.operations.values()} for side in self.profiles]
        names = {**sides[0], **sides[1]}
        changes, least_score = [], _least_score(len(names))
        for name in names:
            old, new = (side.get(name, []) for side in sides)
            # A test that was never seen is gone, or is now shorter than a tick.
            is_unseen_test = [each.get(name) for each in labels] in ([TEST, None], [None, TEST])
            is_comparable = bool(old and new) or is_unseen_test
            lengths = old or [0], new or [0]
            before, after = map(fmean, lengths)
            error = sqrt(sum(map(_variance_of_mean, lengths, self.profiles)))
            # Welch's test. The factor is the first term of Student's correction for few instances.
            factor = 1 + (least_score**2 + 1) / (4 * max(1, min(map(len, lengths)) - 1))
            is_real = is_comparable and abs(after - before) > least_score * factor * error
            mean = Change(before, after, is_real)
            changes.append(OperationChange(name, (len(old), len(new)), mean, is_comparable))
        return sorted(
            changes, key=lambda each: (not each.mean.is_real, -abs(each.mean.size) * max(each.seen))
        )

    def regressions(self, percent: float) -> list[Regression]:
        """What grew beyond noise, by over `percent` of the whole before, or of an operation's own mean."""
        grown: list[tuple[Frame | str | None, Change, float]] = [(None, self.whole, self.whole.before)]
        if self.measure is Measure.PER_OPERATION:
            grown += ((each.name, each.mean, each.mean.before) for each in self.operations())
        # A method that is new may only have been renamed. If not, it shows in its caller.
        grown += (
            (each.frame, each.total, self.whole.before)
            for each in self.methods()
            if each.total.before and origin_of(each.frame) is Origin.APP
        )
        return [
            Regression(what, change, 100 * change.size / base)
            for what, change, base in grown
            if change.is_real and base and 100 * change.size > percent * base
        ]


def operation_of(frame: Frame) -> str:
    """The name of the operation whose stacks `frame` is the root of, if it is such a frame."""
    key, _, name = frame.name.partition("=")
    return name if frame.kind is Kind.GROUP and key == OPERATION_TAG else ""


def _under_operations(profile: Profile) -> Profile:
    if any(map(operation_of, profile.stacks.frames)):
        return profile
    return select(profile, replace(EVERYTHING, by_tag=(OPERATION_TAG,)))


def _moved(frame: Frame, method: Frame) -> Frame:
    """The frame of `method` for the line of `frame`, which has moved as far as the method has."""
    return method._replace(
        line=max(0, frame.line + method.first_line - frame.first_line) if frame.line else 0
    )


def _least_score(tests: int) -> float:
    """Among hundreds of tests some pass by luck, so each must be stricter (Bonferroni's bound)."""
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(1, tests) / 2)


def _durations_by_name(profile: Profile) -> dict[str, list[float]]:
    found = defaultdict(list)
    for operation in profile.operations.values():
        if operation.is_whole:
            found[operation.label].append(operation.duration_ns / 1e9)
    return found


def _variance_of_mean(seconds: list[float], profile: Profile) -> float:
    mean = fmean(seconds)
    seen = sum((each - mean) ** 2 for each in seconds) / max(1, len(seconds) - 1)
    lateness = 1 + profile.counters[LATE] / (profile.counters[TICKS] or 1)
    of_ticks = (lateness * profile.header.period_ns / 1e9) ** 2 / 6  # each end is rounded to a tick
    return max(seen, of_ticks) / len(seconds)


def _importance(method: MethodChange) -> tuple[float, float, float]:
    changes = method.own, method.total
    real = max((abs(change.size) for change in changes if change.is_real), default=0)
    return round(real, 9), abs(method.own.size), abs(method.total.size)
