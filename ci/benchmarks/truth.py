"""Torn stacks, bias, the collector's share, stale names, and rubocop beside stackprof"""

import json
import os
import re
import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

from ci.benchmarks.harness import figure, scratch, workload
from ci.benchmarks.meter import metered
from ci.benchmarks.programs import debian_program
from ci.benchmarks.recordings import RBSPY_RUBY, record, record_with_rbspy, recording, span_of
from rbsample.profile.frames import UNREADABLE, Kind
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES
from rbsample.profile.samples import ACTIVE
from tests.support.rubies import DEBIAN, LATEST
from tests.support.sampling import distance, frames_of, is_torn, leaf_shares, share, stack_times
from tests.support.situations import unprivileged
from tests.support.tools import tool

RATE = 1000
TEAR_SECONDS, PLAIN_TEAR_SECONDS = 3, 10
# 5,600 samples at 100 Hz put three standard errors within 2 points. Several recorders gather them sooner.
SHARES_RECORDERS, SHARES_SECONDS = 4, 13
GC_RUBIES = ("3.1.2", "3.2.2", "3.3.6", "3.4.8", LATEST, DEBIAN)
RELOAD_RUBIES = ("2.7.2", DEBIAN, "3.4.8", LATEST)
STACKPROF_SECONDS = 8
TOP_METHODS = 10

_GC = "(garbage collection)"
_STACKPROF_GC = ("(marking)", "(sweeping)")


def run():
    tearing("interpreter")
    tearing("YJIT", "--yjit")
    tearing_in_plain_python()
    lock_step()
    gc_shares()
    stale_names()
    beside_stackprof()


def tearing(name, *ruby_flags):
    """All of it on one process, since the leaves' shares vary with where its code happens to lie."""
    with workload("tear.rb", *ruby_flags, ruby=RBSPY_RUBY, prefix=unprivileged()) as program:
        paused = record_with_rbspy(program.pid, TEAR_SECONDS, "--rate", RATE)
        moving = record_with_rbspy(program.pid, 1, "--rate", RATE, "--nonblocking")
        figure(f"{name}, rbspy pausing: impossible stacks", share(paused, is_torn), "%")
        figure(f"{name}, rbspy --nonblocking: impossible stacks", share(moving, is_torn), "%")
        figure(f"{name}, rbspy --nonblocking: ticks that give a sample", 100 * moving.total() / RATE, "%")
        figure(f"{name}, rbspy --nonblocking: leaves, from paused", leaf_distance(moving, paused), "points")
        for situation, prefix, most_points in situations(program.pid):
            profile = record(program.pid, TEAR_SECONDS, "--rate", RATE, prefix=prefix)
            judge_tearing(f"{name}, {situation}", profile, paused, most_points)


def situations(pid):
    """Each with what to put before the recorder's command, and how far its leaves may be from the true ones.

    The last leaves the target pinned.
    """
    if os.geteuid() == 0:
        yield "as root", [], 10
    yield "unprivileged", unprivileged(), 10
    theirs, *others = os.sched_getaffinity(0)
    if others:
        os.sched_setaffinity(pid, [theirs])
        yield "on another CPU", [tool("taskset"), "--cpu-list", others[0]], None


def tearing_in_plain_python():
    with workload("tear.rb") as program, patch.dict(os.environ, RBSAMPLE_PURE_PYTHON="1"):
        profile = record(program.pid, PLAIN_TEAR_SECONDS)
    times = stack_times(profile)
    figure("in plain Python: unreadable samples", share(times, lambda stack: UNREADABLE.name in stack), "%")
    del times[(UNREADABLE.name,)]
    figure("in plain Python: impossible stacks", share(times, is_torn), "%")


def judge_tearing(title, profile, paused, most_points):
    counters, times = profile.counters, stack_times(profile)
    del times[(UNREADABLE.name,)]
    given = 100 * (counters[TICKS] - counters[UNREADABLE_SAMPLES]) / (counters[TICKS] + counters[LATE])
    called_c = [
        each for each in profile.stacks.frames if each.kind is Kind.C_METHOD and "Object#" in each.name
    ]
    figure(f"{title}: impossible stacks", share(times, is_torn), "%", at_most=0.2)
    figure(f"{title}: ticks that give a sample", given, "%", at_least=95)
    figure(f"{title}: unreadable samples", counters[UNREADABLE_SAMPLES])
    figure(f"{title}: leaves, from paused", leaf_distance(times, paused), "points", at_most=most_points)
    figure(f"{title}: Ruby methods shown as C", len(called_c), at_most=0)


def leaf_distance(one, other):
    return distance(leaf_shares(one), leaf_shares(other))


def lock_step():
    with workload("shares.rb", ruby=RBSPY_RUBY) as program:
        with ExitStack() as stack:
            recorders = [
                stack.enter_context(recording(program.pid, "--rate", 100)) for _ in range(SHARES_RECORDERS)
            ]
            time.sleep(SHARES_SECONDS)
        theirs = record_with_rbspy(program.pid, 2, "--rate", 100)
    ours = sum((stack_times(each.profile) for each in recorders), Counter())
    figure("shares.rb at 100 Hz: samples", sum(each.profile.counters[TICKS] for each in recorders))
    figure("shares.rb at 100 Hz: `calm`", share(ours, is_calm), "%", at_least=48, at_most=52)
    figure("shares.rb at 100 Hz: `calm`, by rbspy", share(theirs, is_calm), "%")


def is_calm(stack):
    return any(name.endswith("calm") for name in stack)


def gc_shares():
    for ruby in GC_RUBIES:
        with metered("garbage.rb", ruby) as meter:
            profile = record(meter.pid, 1.5, "--rate", RATE)
            (spent,) = meter.paces([span_of(profile)])
        seen = share(stack_times(profile), lambda stack: method_name(stack[-1]) == _GC)
        true = 100 * spent.gc_seconds / spent.cpu_seconds  # GC.total_time is CPU time
        figure(f"GC on {ruby}: by GC.total_time", true, "%")
        figure(f"GC on {ruby}: ours less that", seen - true, "points", at_least=-5, at_most=5)


def stale_names():
    for ruby in RELOAD_RUBIES:
        with workload("reload.rb", ruby=ruby) as program:
            profile = record(program.pid, 1.5, "--rate", RATE, "--tag", "generation")
        verdicts = Counter()
        for each in profile.runs:
            if generations := generations_in(profile.stacks.frames_of(each.stack)):
                tag = dict(profile.labels[each.labels])["generation"]
                verdicts[generations == {int(tag)} if tag.isdigit() else None] += each.samples
        title = f"reloading on {ruby}"
        figure(f"{title}: generations", len(profile.labels) - 1, at_least=20)
        figure(f"{title}: samples in reloaded code", verdicts.total(), at_least=100)
        figure(f"{title}: with a stale name, file or line", verdicts[False], at_most=0)
        figure(f"{title}: unreadable samples", profile.counters[UNREADABLE_SAMPLES])
        figure(f"{title}: unreadable tags", verdicts[None])


def generations_in(frames):
    """Those that the frames' names, files and lines speak of."""
    found = set()
    for frame in frames:
        found.update(map(int, re.findall(r"(?:eloaded|outer|inner)_(\d+)", f"{frame.name} {frame.path}")))
        method = re.search(r"(outer|inner)_", frame.name)
        if method and frame.line:  # Ruby 2.7's own table has no line for some instructions
            found.add(frame.line - (method[1] == "inner"))
    return found


def beside_stackprof():
    """Both profilers watch the same run."""
    with scratch() as folder, debian_program("lint", folder / "stackprof.json") as program:
        profile = record(program.pid, STACKPROF_SECONDS, "--rate", RATE)
        program.process.stdin.close()
        program.process.wait(30)
        theirs = by_method(json.loads((folder / "stackprof.json").read_text()))
    active = (each for each in profile.runs if each.status & ACTIVE)
    leaves = [(frames_of(profile, each)[-1].name, each.duration_ns) for each in active]
    ours = by_method(leaves)
    for name, _ in (ours + theirs).most_common(TOP_METHODS):
        print(f"{name[-64:]:<64} {ours[name]:>10.2f} %      stackprof: {theirs[name]:.2f} %")
    figure("rubocop: self times of all methods, from stackprof's", distance(ours, theirs), "points")
    by_chance = distance(by_method(leaves[::2]), by_method(leaves[1::2])) / 2**0.5
    figure("rubocop: the same by chance, going by our odd and even samples", by_chance, "points")


def by_method(weights):
    shares, total = Counter(), sum(weight for _, weight in weights)
    for name, weight in weights:
        shares[method_name(name)] += 100 * weight / total
    return shares


def method_name(name):
    """As stackprof has it: blocks are part of their method."""
    if name.startswith(_GC[:-1]) or name in _STACKPROF_GC:
        return _GC
    return re.sub(r"^((block( \(\d+ levels\))?|rescue|ensure) in )+", "", name)
