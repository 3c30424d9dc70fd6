"""The sampler's CPU time over that of the release, and of rbspy, on the same running target

A machine's speed drifts, so the two take turns, in an order in which a steady drift cancels out.
"""

import os
import time
from contextlib import contextmanager
from functools import partial
from statistics import mean
from unittest.mock import patch

from ci.benchmarks.cost import PROGRAMS, program
from ci.benchmarks.harness import figure, running
from ci.benchmarks.rails import rails_server
from ci.benchmarks.recordings import RBSPY_RUBY, recording
from ci.benchmarks.releases import released_command
from ci.benchmarks.server import THREADS, WORKERS, under_load
from tests.support.rubies import DEBIAN, find_ruby
from tests.support.tools import WORKLOADS

TURNS = ("release", "rbsample", "rbsample", "release")
# Of each turn, once the profiler has settled. With the default, one ratio takes under a minute.
SECONDS = float(os.environ.get("RBSAMPLE_BENCH_SECONDS", "4"))
WARMING_SECONDS = 2
MANY_WORKERS, MANY_THREADS = 60, 2000


def compare(title, target, *options, at_most=None):
    released_command()  # built before the target starts
    shares, rates = {name: [] for name in TURNS}, {name: [] for name in TURNS}
    with target() as pid:
        for profiler in TURNS:
            with recording(pid, *options, profiler=profiler) as recorder:
                recorder.settle()
                shares[profiler].append(recorder.core_share(SECONDS))
            rates[profiler].append(recorder.achieved_rate())
        with recording(pid, *options, profiler="rbspy") as rbspy:
            rbspy_share = rbspy.core_share(SECONDS / 2)
    for name in shares:
        figure(f"{title}, {name}: share of a core", mean(shares[name]), "%")
        figure(f"{title}, {name}: rate achieved", mean(rates[name]), "Hz")
    ours, released = mean(shares["rbsample"]), mean(shares["release"])
    spread = max((max(each) - min(each)) / mean(each) for each in shares.values())
    figure(f"{title}: between two turns of one profiler", 100 * spread, "%")
    figure(f"{title}: over rbspy", ours / rbspy_share, "x")
    more_ticks = mean(rates["rbsample"]) / mean(rates["release"])
    figure(f"{title}: over the release, for each tick taken", ours / released / more_ticks, "x")
    figure(f"{title}: over the release", ours / released, "x", at_most=at_most)


@contextmanager
def loaded_rails(workers):
    with rails_server(workers, THREADS) as server, under_load(server):
        time.sleep(WARMING_SECONDS)
        yield server.pid


@contextmanager
def threads_in_shifts():
    with running(find_ruby(RBSPY_RUBY).path, WORKLOADS / "shifts.rb", "threads", MANY_THREADS) as started:
        started.line()
        yield started.pid


def real_program(name):
    script, ruby_name, *flags = PROGRAMS[name]
    compare(name, partial(program, script, ruby_name, flags), at_most=1.15)


def without_the_compiled_core():
    with patch.dict(os.environ, RBSAMPLE_PURE_PYTHON="1"):
        compare("rubocop, in plain Python", partial(program, "lint.rb", DEBIAN, []))


PARTS = {
    "rails": partial(compare, "saturated Rails", partial(loaded_rails, WORKERS), "-s", at_most=0.55),
    **{name.split()[0].lower(): partial(real_program, name) for name in PROGRAMS},
    "workers": partial(
        compare, f"{MANY_WORKERS} workers", partial(loaded_rails, MANY_WORKERS), "-s", at_most=0.5
    ),
    "threads": partial(compare, f"{MANY_THREADS:,} threads", threads_in_shifts, at_most=0.5),
    "python": without_the_compiled_core,
}


def run():
    for part in PARTS.values():
        part()
