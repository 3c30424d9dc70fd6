"""The longest that a target is kept from its CPU, and the first tick among thousands of threads"""

import os
import signal
import time

import psutil

from ci.benchmarks.harness import figure, running, workload
from ci.benchmarks.recordings import record, recording
from rbsample.profile.model import HELD_NS, TICKS
from tests.support.rubies import LATEST, find_ruby
from tests.support.tools import WORKLOADS, tool

THREADS = 5000
SECONDS = 3


def run():
    first, *others = sorted(os.sched_getaffinity(0))
    with crowd(20, prefix=[tool("taskset"), "--cpu-list", first]) as program:
        program.line()
        unprofiled = longest_stall(program, lambda: time.sleep(SECONDS))
        figure("unprofiled: the longest stall", unprofiled, "ms")
        places = {
            "on one CPU": ([first], 25),
            "on any CPU": ([first, *others], 25),
            "on a CPU of its own": (others, unprofiled + 2),
        }
        for title, (cpus, limit) in places.items():
            for flags in ([], ["--native"]):
                prefix = [tool("taskset"), "--cpu-list", ",".join(map(str, cpus))]
                stall = longest_stall(program, lambda: record(program.pid, SECONDS, *flags, prefix=prefix))  # noqa: B023
                figure(
                    f"{' '.join([title, *flags])}: the longest stall", stall, "ms", at_most=round(limit, 2)
                )
    first_tick()
    highest_rate()


def crowd(depth, prefix=()):
    return running(*prefix, find_ruby(LATEST).path, WORKLOADS / "stall.rb", THREADS, depth)


def longest_stall(program, action):
    for step in (action, lambda: None):
        program.process.send_signal(signal.SIGUSR1)
        longest = float(program.line())
        step()
    return longest


def first_tick():
    with crowd(130) as program:
        program.line()
        with recording(program.pid) as recorder:
            time.sleep(SECONDS)
            memory = psutil.Process(recorder.process.pid).memory_info().rss / 2**20
    profile = recorder.profile
    # The ticks that were missed during the first are carried by the second.
    late_ns = max(run.duration_ns - run.samples * profile.header.period_ns for run in profile.runs)
    figure(f"{THREADS:,} threads, 130 deep: the first tick", late_ns / 1e9, "s", at_most=1)
    figure(f"{THREADS:,} threads, 130 deep: memory", memory, "MB", at_most=150)


def highest_rate():
    with workload("restless.rb") as program:
        profile = record(program.pid, SECONDS, "--rate", 10_000)
    figure("asked for 10,000 Hz: rate achieved", profile.counters[TICKS] / SECONDS, "Hz")
    figure(
        "asked for 10,000 Hz: the target's CPU was held",
        100 * profile.counters[HELD_NS] / profile.duration_ns,
        "%",
        at_most=5,
    )
