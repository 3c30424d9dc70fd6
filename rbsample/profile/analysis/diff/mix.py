"""Gives two profiles the same mix of operations, lest a change of traffic look like one of speed."""

from collections import Counter

from rbsample.profile.model import Profile
from rbsample.profile.operations import OPERATION_TAG, TEST
from rbsample.profile.samples import IN_OPERATION, Runs

SAMPLE_PARTS = 256  # what a whole sample counts as in weighted runs, whose counts must stay integers

_MOST_SAMPLES = 0xFFFF_FFFF


def common_mix(before: Profile, after: Profile) -> Counter[str]:
    """How many instances of each name stand for both: the lesser count, so no sample counts more than once.

    A request or job that one side lacks can't be compared. A test that it lacks took no time to speak of.
    """
    old, new = (Counter(each.label for each in side.operations.values()) for side in (before, after))
    tests = {each.label for side in (before, after) for each in side.operations.values() if each.kind == TEST}
    return old & new | Counter({name: old[name] or new[name] for name in tests - (old & new).keys()})


def weighted_to(mix: Counter[str], profile: Profile) -> Runs:
    """The runs inside operations, as if the profile had `mix`. Their samples are in SAMPLE_PARTS."""
    seen = Counter(each.label for each in profile.operations.values())
    by_name = {name: mix[name] / count for name, count in seen.items()}
    unnamed = mix.total() / (seen.total() or 1)  # where a --tag has taken the place of the name
    weights = [by_name.get(dict(tags).get(OPERATION_TAG, ""), unnamed) for tags in profile.labels]
    return Runs(
        run._replace(
            duration_ns=round(run.duration_ns * weight),
            samples=min(_MOST_SAMPLES, max(1, round(run.samples * weight * SAMPLE_PARTS))),
        )
        for run in profile.runs
        if run.status & IN_OPERATION and (weight := weights[run.labels])
    )
