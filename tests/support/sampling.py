"""Sampling in this process, and the shares that tests and benchmarks judge it by."""

import re
from array import array
from collections import Counter
from contextlib import contextmanager

from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.model import TICKS, Profile
from rbsample.profile.samples import ACTIVE
from rbsample.sampling.sampler import Sampler, SamplerOptions


def sample(pid, seconds, rate=500, **options):
    with sampling(pid, duration=seconds, rate=rate, **options) as (profile, until):
        until(lambda: False, must=False)
    return profile


def sample_until(pid, is_enough, rate=500, **options):
    """For a test that needs so many samples of some kind, which take longer to come on a busy machine."""
    with sampling(pid, duration=60, rate=rate, **options) as (profile, until):
        until(lambda: is_enough(profile))
    return profile


@contextmanager
def sampling(pid, **options):
    """A profile, and a function that lets it grow until a condition holds."""
    profile = Profile()
    with Sampler(pid, SamplerOptions(**{"duration": 30, **options})) as sampler:

        def until(condition, must=True):
            for batch in sampler:
                profile.add(batch)
                if condition():
                    return
            assert not must, "the condition never held"

        yield profile, until


def frames_of(profile, run):
    """Without the mark of a wait for a CPU, which any sample may have while other tests run."""
    return [frame for frame in profile.stacks.frames_of(run.stack) if frame != WAITING_FOR_CPU]


def stack_times(profile, keep=lambda run: run.status & ACTIVE):
    """Nanoseconds by the tuple of a stack's names."""
    times = Counter()
    for run in profile.runs:
        if keep(run):
            times[tuple(frame.name for frame in frames_of(profile, run))] += run.duration_ns
    return times


def stack_counts(pid, ticks):
    """The active samples of so many ticks. Their times would give one that was late too much weight."""
    profile = sample_until(pid, lambda it: it.counters[TICKS] >= ticks)
    profile.runs.durations[:] = array("q", profile.runs.samples.tolist())
    return stack_times(profile)


def share(times, test):
    """The percentage that the stacks which pass `test` have."""
    return 100 * sum(time for stack, time in times.items() if test(stack)) / times.total()


def is_torn(stack):
    """For tear.rb, where every true stack ends in the start of a1;a2;a3;a4 or of b1;b2;b3;b4."""
    calls = [name[-2:] for name in stack if re.search(r"(^|#)[ab]\d$", name)]
    return calls != [f"{calls[0][0]}{depth}" for depth in range(1, len(calls) + 1)] if calls else False


def leaf_shares(times):
    leaves = Counter()
    for stack, time in times.items():
        leaves[stack[-1].rpartition("#")[2]] += 100 * time / times.total()
    return leaves


def distance(one, other):
    """The total variation between two distributions, in points."""
    return sum(abs(one[key] - other[key]) for key in one.keys() | other.keys()) / 2
