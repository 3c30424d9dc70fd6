"""Where the time of requests, jobs and tests went: for each instance, and summed by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median

from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.analysis.operations.gvl import GvlHolders
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.model import Profile
from rbsample.profile.operations import CALL_TAG, QUERY_TAG, WAITS_ON_TAG, Operation


@dataclass(slots=True)
class Instance:
    """One operation, and the nanoseconds of its samples."""

    key: int
    operation: Operation
    times: Counter[Activity] = field(default_factory=Counter)
    runs: list[int] = field(default_factory=list)  # indexes into the profile's


@dataclass
class OperationTotals:
    """The instances of one name."""

    name: str
    kind: str
    operations: list[Operation] = field(default_factory=list)  # the slowest first
    times: Counter[Activity] = field(default_factory=Counter)

    @property
    def seen(self) -> int:
        return len(self.operations)

    @property
    def cut_off(self) -> int:
        return sum(each.cut_off for each in self.operations)

    @property
    def middle(self) -> list[Operation]:
        """The one or two that make the median."""
        return self.operations[(self.seen - 1) // 2 : self.seen // 2 + 1]

    @property
    def total_ns(self) -> int:
        """Of the samples, so a filter lessens it, as does the time for which another operation was nested."""
        return self.times.total()

    @property
    def median_ns(self) -> int:
        return round(median(each.duration_ns for each in self.middle))


def summed(groups: Mapping[str, list[Instance]]) -> list[OperationTotals]:
    """Most time first."""
    found = []
    for name, instances in groups.items():
        found.append(totals := OperationTotals(name, instances[0].operation.kind))
        for instance in instances:
            totals.operations.append(instance.operation)
            totals.times.update(instance.times)
    return sorted(found, key=lambda totals: (-totals.total_ns, totals.name))


@dataclass
class Costs:
    """The nanoseconds of some samples, by the app's line as --blame words it, by query, call and peer.

    Time spent waiting for a CPU is in none of them.
    """

    lines: Counter[str] = field(default_factory=Counter)
    queries: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)


class OperationAnalysis:
    """Of a profile loaded with its times, in wall mode. Instances with no sample are left out."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._charges = Charges(profile.stacks)
        self.gvl = GvlHolders(profile)
        runs, found = profile.runs, {}
        keys, activities = SpanIndex(profile.spans).instances(runs), Activities(profile).of(runs)
        for index, (key, activity, ns) in enumerate(zip(keys, activities, runs.durations, strict=True)):
            if key in profile.operations:
                if key not in found:
                    found[key] = Instance(key, profile.operations[key])
                found[key].times[activity] += ns
                found[key].runs.append(index)
        self.instances = sorted(found.values(), key=lambda each: (-each.operation.duration_ns, each.key))

    def by_name(self) -> list[OperationTotals]:
        """Most time first."""
        groups = defaultdict(list)
        for instance in self.instances:
            groups[instance.operation.label].append(instance)
        return summed(groups)

    def slowest(self, count: int, most_of_a_name: int = 3) -> list[Instance]:
        """Slowest first. One slow endpoint must not crowd out the others, so it gives way after a few."""
        seen: Counter[str] = Counter()
        ranks = {}
        for instance in self.instances:
            ranks[instance.key] = seen[instance.operation.label] >= most_of_a_name
            seen[instance.operation.label] += 1
        chosen = set(sorted(ranks, key=ranks.__getitem__)[:count])
        return [instance for instance in self.instances if instance.key in chosen]

    def costs(self, instances: Iterable[Instance]) -> Costs:
        profile, runs, costs = self._profile, self._profile.runs, Costs()
        for index in (index for instance in instances for index in instance.runs):
            ns, tags = runs.durations[index], dict(profile.labels[runs.labels[index]])
            if (line := self._charges.text_of(runs.stacks[index])) == WAITING_FOR_CPU.name:
                continue
            costs.lines[line] += ns
            if QUERY_TAG in tags:
                costs.queries[tags[QUERY_TAG]] += ns
            elif CALL_TAG in tags:
                costs.calls[tags[CALL_TAG]] += ns
            elif WAITS_ON_TAG in tags:
                costs.waits[tags[WAITS_ON_TAG]] += ns
        return costs
