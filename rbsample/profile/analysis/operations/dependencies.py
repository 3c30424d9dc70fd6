"""What a profile waited for, across all operations: each query, outbound call, pool and other wait."""

from collections import Counter
from dataclasses import dataclass, field

from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.model import Labels, Profile
from rbsample.profile.operations import CALL_TAG, OPERATION_TAG, QUERY_TAG, TRANSACTION_TAG, WAITS_ON_TAG

WAITS = (Activity.DATABASE, Activity.IO, Activity.POOL)


@dataclass
class Dependency:
    """The times are nanoseconds of samples, and never of waits for the GVL or a CPU."""

    tag: str  # `query`, `call` or `waits_on`, whichever says most. Empty for the time that has none
    text: str  # that tag's value
    by_operation: Counter[str] = field(default_factory=Counter)  # by name; "" outside any
    by_line: Counter[str] = field(default_factory=Counter)  # the app's, as --blame words it
    in_transaction_ns: int = 0

    @property
    def total_ns(self) -> int:
        return self.by_operation.total()


def waited_for(labels: Labels, activity: Activity) -> tuple[str, str]:
    """A tag and its value. Active Record may take its connection only once the query is under way."""
    tags = dict(labels)
    order = (WAITS_ON_TAG,) if activity is Activity.POOL else (QUERY_TAG, CALL_TAG, WAITS_ON_TAG)
    return next(((tag, tags[tag]) for tag in order if tag in tags), ("", ""))


def dependencies(profile: Profile) -> list[Dependency]:
    """Most time first. Together they make up the time in databases, pools and other I/O."""
    runs = profile.runs
    times: Counter[tuple[int, int, Activity]] = Counter()
    for labels, stack, activity, ns in zip(
        runs.labels, runs.stacks, Activities(profile).of(runs), runs.durations, strict=True
    ):
        if activity in WAITS:
            times[labels, stack, activity] += ns
    charges = Charges(profile.stacks)
    found: dict[tuple[str, str], Dependency] = {}
    for (labels, stack, activity), ns in times.items():
        tags, key = dict(profile.labels[labels]), waited_for(profile.labels[labels], activity)
        dependency = found.setdefault(key, Dependency(*key))
        dependency.by_operation[tags.get(OPERATION_TAG, "")] += ns
        dependency.by_line[charges.text_of(stack)] += ns
        dependency.in_transaction_ns += ns * (TRANSACTION_TAG in tags)
    return sorted(found.values(), key=lambda each: (-each.total_ns, each.tag, each.text))
