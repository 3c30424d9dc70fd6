"""Two profiles side by side, and which differences are more than chance."""

from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

from rbsample.profile.analysis.matching import identities
from rbsample.profile.analysis.merging import copy_stacks
from rbsample.profile.analysis.names import method_of
from rbsample.profile.analysis.runs import renumber
from rbsample.profile.analysis.tables import Row, Table
from rbsample.profile.frames import Frame
from rbsample.profile.model import Profile
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import Stacks

_FALSE_ALARMS = 0.05  # the chance that two profiles of the same work show any change as real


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
        renumber(runs.stacks, copy_stacks(profile.stacks, self.stacks, frames))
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
