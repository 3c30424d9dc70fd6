"""The longest that a target is kept from its CPU, and the first tick among thousands of threads"""

import os
import signal
import subprocess
import time
from functools import partial
from statistics import median

import psutil

from ci.benchmarks.harness import figure, running, workload
from ci.benchmarks.recordings import record, recording
from rbsample.profile.model import HELD_NS
from rbsample.sampling.sampler import Sampler, SamplerOptions
from tests.support.rubies import LATEST, find_ruby
from tests.support.tools import WORKLOADS, tool

THREADS = 5000
SECONDS = 3
GROWING_SECONDS = 60
ROUNDS, WINDOWS = 7, 15
FLAGS = ([], ["--native"])


def run():
    first, *others = sorted(os.sched_getaffinity(0))
    with crowd(20, prefix=on([first])) as program:
        program.line()
        for title, cpus in {"on one CPU": [first], "on any CPU": [first, *others]}.items():
            for flags in FLAGS:
                stall = reading_over(program, partial(record, program.pid, SECONDS, *flags, prefix=on(cpus)))
                figure(f"{' '.join([title, *flags])}: the longest stall", stall, "ms", at_most=25)
        on_a_cpu_of_its_own(program, on(others))
    first_tick()
    highest_rate(first)
    growing_tables()


def on(cpus):
    return [tool("taskset"), "--cpu-list", ",".join(map(str, cpus))]


def on_a_cpu_of_its_own(program, prefix):
    """The machine itself stalls the target for milliseconds now and then, so one run tells little."""
    loop = [*prefix, "timeout", str(SECONDS), "sh", "-c", "while :; do :; done"]
    controls = {
        "unprofiled": partial(time.sleep, SECONDS),
        "beside a shell loop": partial(subprocess.run, loop),
    }
    actions = controls | {
        " ".join(["on a CPU of its own", *flags]): partial(
            record, program.pid, SECONDS, *flags, prefix=prefix
        )
        for flags in FLAGS
    }
    rounds = [
        {title: reading_over(program, action) for title, action in actions.items()} for _ in range(ROUNDS)
    ]
    for name, summarise in (("median", median), ("worst", max)):
        stalls = {title: summarise(each[title] for each in rounds) for title in actions}
        limit = round(stalls["unprofiled"] + 2, 2)
        for title, stall in stalls.items():
            at_most = None if title in controls else limit
            figure(f"{title}: the longest stall, {name}", stall, "ms", at_most=at_most)


def crowd(depth, prefix=()):
    return running(*prefix, find_ruby(LATEST).path, WORKLOADS / "stall.rb", THREADS, depth)


def reading_over(program, action):
    """What the program reports for the time that the action takes."""
    for step in (action, lambda: None):
        program.process.send_signal(signal.SIGUSR1)
        reading = float(program.line())
        step()
    return reading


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


def highest_rate(cpu):
    """The target's own clock is the judge of the budget, since much of a hold is the kernel's work."""
    command = [*on([cpu]), find_ruby(LATEST).path, WORKLOADS / "gaps.rb"]
    with running(*command) as program:
        program.line()
        for flags in FLAGS:
            unprofiled = lost_time(program)
            with recording(program.pid, "--rate", 10_000, *flags) as recorder:
                recorder.settle()
                profiled = lost_time(program)
            lost = profiled - (unprofiled + lost_time(program)) / 2
            held = 100 * recorder.profile.counters[HELD_NS] / recorder.profile.duration_ns
            title = ", ".join(["asked for 10,000 Hz", *flags])
            figure(f"{title}: rate achieved", recorder.achieved_rate(), "Hz")
            figure(f"{title}: held, by our count", held, "%", at_most=5)
            figure(f"{title}: lost, by the target's clock", lost, "%", at_most=5)


def lost_time(program):
    """A percentage. It is the median of many windows, as the machine takes a varying share of its own."""
    return median(reading_over(program, lambda: time.sleep(SECONDS / WINDOWS)) for _ in range(WINDOWS))


def growing_tables():
    """Code that never repeats fills the core's tables, again and again."""
    options = SamplerOptions(rate=1000, duration=GROWING_SECONDS)
    with workload("churn.rb") as program, Sampler(program.pid, options) as sampler:
        for _ in sampler:
            pass
    figure("while the tables fill: the longest hold", sampler.cost.longest_hold_ns / 1e6, "ms", at_most=1)
