"""Two profiles side by side, and which differences are more than chance."""

from collections import defaultdict
from enum import Enum
from math import sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from rbsample.profile.analysis.diff.matching import match_methods
from rbsample.profile.analysis.merging import StackMapper
from rbsample.profile.analysis.names import method_of
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.runs import kept
from rbsample.profile.analysis.tables import Row, Table
from rbsample.profile.frames import Frame
from rbsample.profile.model import Profile
from rbsample.profile.samples import IN_OPERATION, Runs
from rbsample.profile.stacks import Stacks

_FALSE_ALARMS = 0.05  # the chance that two profiles of the same work show any change as real


class Measure(Enum):
    SHARE = "Share of time"  # from 0 to 1
    SECONDS = "Time"
    PER_OPERATION = "Time per operation"  # in seconds, of the samples inside operations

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
    mean: Change  # of the instances' durations, in seconds


class Regression(NamedTuple):
    what: Frame | str | None  # a method, an operation's name, or None for the whole
    change: Change
    percent: float


class Comparison:
    """Holds the runs of both profiles on one set of stacks, which has a frame for each method."""

    def __init__(self, before: Profile, after: Profile, measure: Measure = Measure.SHARE) -> None:
        self.measure = measure
        self.profiles = before, after
        self.durations_ns = before.duration_ns, after.duration_ns
        self.stacks = Stacks()
        keys = match_methods(before, after)
        frame_ids = self._add_frames(keys)
        self.before, self.after = (
            self._adopt(profile, [frame_ids[own[frame]] for frame in profile.stacks.frames])
            for profile, own in zip(self.profiles, keys, strict=True)
        )
        self._samples = sum(self.before.samples), sum(self.after.samples)
        self._ns = sum(self.before.durations), sum(self.after.durations)
        self.scales = self._scale(0), self._scale(1)  # the nanoseconds that make 1 of the measure
        self._spreads = [self._spread(profile) for profile in self.profiles]
        self._rows = [
            {row.frame: row for row in Table(self.stacks, runs, lambda frame: frame).rows()}
            for runs in (self.before, self.after)
        ]
        self._least_score = _least_score(tests=2 * len(self._rows[0].keys() | self._rows[1].keys()))
        self.whole = self.change(self._ns, self._samples)

    def _add_frames(self, keys: tuple[dict[Frame, Frame], ...]) -> dict[Frame, int]:
        """A frame for each key. A method is shown as it is now, if it still exists."""
        old, new = ({key: method_of(frame) for frame, key in side.items()} for side in keys)
        current = set(new.values())
        for key, frame in old.items():
            if key not in new:  # another block may have taken its place
                new[key] = frame._replace(name=f"{frame.name} (before)") if frame in current else frame
        return {key: self.stacks.frame_id(frame) for key, frame in new.items()}

    def _adopt(self, profile: Profile, frame_ids: list[int]) -> Runs:
        counts_all = self.measure is not Measure.PER_OPERATION
        runs = kept(profile.runs, [counts_all or status & IN_OPERATION for status in profile.runs.statuses])
        StackMapper(profile.stacks, self.stacks, frame_ids.__getitem__).renumber(runs)
        return runs

    def _scale(self, side: int) -> int:
        if self.measure is Measure.SHARE:
            return self._ns[side] or 1
        operations = len(self.profiles[side].operations) if self.measure is Measure.PER_OPERATION else 1
        return 10**9 * max(1, operations)

    def _spread(self, profile: Profile) -> float:
        """The relative variance that comes of which operations happened to be recorded."""
        lengths = [each.duration_ns / 1e9 for each in profile.operations.values()]
        if self.measure is not Measure.PER_OPERATION or not any(lengths):
            return 0
        return _variance_of_mean(lengths, profile) / fmean(lengths) ** 2

    def change(self, ns: tuple[int, int], samples: tuple[int, int]) -> Change:
        """How something changed that took `ns` and `samples`, each before and after."""
        before, after = ns[0] / self.scales[0], ns[1] / self.scales[1]
        if not all(self._samples) or not all(self._ns):
            return Change(before, after, False)
        # The test of two proportions, with a continuity correction, scaled by what a sample is worth.
        worth = [self._ns[side] / self.scales[side] / self._samples[side] for side in (0, 1)]
        pooled = sum(samples) / (1 / worth[0] + 1 / worth[1])
        variance = sum(
            pooled * max(0, worth[side] - pooled / self._samples[side]) + pooled**2 * self._spreads[side]
            for side in (0, 1)
        )
        by_count = samples[1] * worth[1] - samples[0] * worth[0]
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

    def operations(self) -> list[OperationChange]:
        """The names that both have whole instances of: the real changes first, and the costliest first."""
        old, new = map(_durations_by_name, self.profiles)
        names = [name for name in new if name in old]
        changes, least_score = [], _least_score(len(names))
        for name in names:
            lengths = old[name], new[name]
            before, after = map(fmean, lengths)
            error = sqrt(sum(map(_variance_of_mean, lengths, self.profiles)))
            # Welch's test. The factor is the first term of Student's correction for few instances.
            factor = 1 + (least_score**2 + 1) / (4 * max(1, min(map(len, lengths)) - 1))
            change = Change(before, after, abs(after - before) > least_score * factor * error)
            changes.append(OperationChange(name, (len(old[name]), len(new[name])), change))
        return sorted(changes, key=lambda each: (not each.mean.is_real, -abs(each.mean.size) * each.seen[1]))

    def regressions(self, percent: float) -> list[Regression]:
        """What grew beyond noise, by over `percent` of the whole before, or of an operation's own mean."""
        grown: list[tuple[Frame | str | None, Change, float]] = [(None, self.whole, self.whole.before)]
        # A method that is new may only have been renamed. If not, it shows in its caller.
        grown += (
            (each.frame, each.total, self.whole.before)
            for each in self.methods()
            if each.total.before and origin_of(each.frame) is Origin.APP
        )
        if self.measure is Measure.PER_OPERATION:
            grown += ((each.name, each.mean, each.mean.before) for each in self.operations())
        return [
            Regression(what, change, 100 * change.size / base)
            for what, change, base in grown
            if change.is_real and base and 100 * change.size > percent * base
        ]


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
    of_ticks = (profile.header.period_ns / 1e9) ** 2 / 6  # each end is rounded to a tick
    return max(seen, of_ticks) / len(seconds)


def _importance(method: MethodChange) -> tuple[float, float, float]:
    changes = method.own, method.total
    real = max((abs(change.size) for change in changes if change.is_real), default=0)
    return round(real, 9), abs(method.own.size), abs(method.total.size)
