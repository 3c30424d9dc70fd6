"""The sampler's CPU for each sample on real programs, beside rbspy's and stackprof's"""

import os
from contextlib import contextmanager
from statistics import geometric_mean

import psutil

from ci.benchmarks.harness import figure, measure, running
from ci.benchmarks.recordings import RBSPY_RUBY, recording
from tests.support.rubies import DEBIAN, find_ruby
from tests.support.tools import ROOT, WORKLOADS

PROGRAMS = {
    "rubocop": ("lint.rb", DEBIAN),
    "asciidoctor": ("convert.rb", DEBIAN),
    "rss and REXML": ("feed.rb", DEBIAN),
    "RDoc under YJIT": ("document.rb", RBSPY_RUBY, "--yjit"),
}
SECONDS, OUR_SECONDS = {99: 5, 1000: 2}, 27  # by rate; only our cost falls as a program goes on
STACKPROF_SECONDS, STACKPROF_INTERVAL = 4, 100  # at 1000 Hz its cost would be lost in the noise


def run():
    ratios = []
    for name, (script, ruby, *flags) in PROGRAMS.items():
        with program(script, ruby, flags) as pid:
            ratios.append(at_99_hz(name, pid))
            at_1000_hz(name, pid)
        if ruby == DEBIAN:  # which alone has stackprof
            figure(f"{name}: stackprof, CPU per sample in the target", stackprof_cost(script, flags), "µs")
    figure("times cheaper than rbspy at 99 Hz: geometric mean", geometric_mean(ratios), at_least=8)


@contextmanager
def program(script, ruby, flags):
    with running(find_ruby(ruby).path, *flags, WORKLOADS / script, cwd=ROOT) as started:
        started.line()
        yield started.pid
        if psutil.Process(started.pid).cpu_percent(0.5) < 10:
            raise RuntimeError(f"{script} has stopped working, and an idle program is cheap to sample")


def per_sample(profiler, pid, rate, seconds=None):
    """Microseconds of CPU, samples a second, and megabytes."""
    with recording(pid, "--rate", rate, profiler=profiler) as recorder:
        recorder.settle()
        core_share = recorder.core_share(seconds or SECONDS[rate])
        memory = psutil.Process(recorder.process.pid).memory_info().rss / 2**20
    achieved = recorder.achieved_rate()
    return 1e4 * core_share / achieved, achieved, memory


def at_99_hz(name, pid):
    title = f"{name} at 99 Hz"
    ours, achieved, memory = per_sample("rbsample", pid, 99, OUR_SECONDS)
    theirs = per_sample("rbspy", pid, 99)[0]
    figure(f"{title}: CPU per sample", ours, "µs")
    figure(f"{title}: rbspy's", theirs, "µs")
    figure(f"{title}: times cheaper than rbspy", theirs / ours, at_least=6)
    figure(f"{title}: rate achieved", achieved, "Hz", at_least=97)
    figure(f"{title}: memory", memory, "MB", at_most=80)
    return theirs / ours


def at_1000_hz(name, pid):
    for profiler in ("rbsample", "rbspy"):
        cost, achieved, _ = per_sample(profiler, pid, 1000)
        figure(f"{name} at 1000 Hz, {profiler}: CPU per sample", cost, "µs")
        figure(f"{name} at 1000 Hz, {profiler}: rate achieved", achieved, "Hz")


def stackprof_cost(script, flags):
    wrapper = (WORKLOADS / "stackprofiled.rb", STACKPROF_SECONDS, STACKPROF_INTERVAL)
    environment = {**os.environ, "LINT": "ostruct"}
    output = measure(
        find_ruby(DEBIAN).path, *flags, *wrapper, WORKLOADS / script, cwd=ROOT, env=environment
    ).stdout
    return float(output.split()[-1])
