"""Time is accounted for as what it was: on a CPU, waiting for one, or not seen at all."""

import os
import signal
import time
from contextlib import closing

import psutil
import pytest

from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.io.loading import load
from rbsample.profile.model import CPU_WAIT_NS, LATE, Profile
from rbsample.profile.samples import ON_CPU, RUNNING, STATE_MASK
from rbsample.ruby.attach.discovery import attach
from rbsample.sampling.loop import Loop
from rbsample.sampling.options import SamplerOptions
from rbsample.target.memory import Memory
from rbsample.target.process import LiveProcess
from tests.support.recording import until
from tests.support.sampling import sample, share, stack_times
from tests.support.scripts import on_rubies, script
from tests.support.tools import RBSAMPLE, tool

# Asking for its own CPU time makes the scheduler notice that a thread's slice is over, so it waits there.
STAMPING = """
def work() i = 0; i += 1 while i < 20_000 end
puts "ready"
(work; Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)) while true
"""


def cpu_ns_of(pid):
    return time.clock_gettime_ns(~pid << 3 | 2)


def charged(pid, seconds, rate):
    """A profile, and the nanoseconds of CPU that the kernel charged meanwhile."""
    began, before = time.monotonic_ns(), cpu_ns_of(pid)
    profile = sample(pid, seconds, rate)
    return profile, (cpu_ns_of(pid) - before) * profile.duration_ns / (time.monotonic_ns() - began)


def test_a_wait_for_a_cpu_is_not_time_on_one(start, ruby):
    pinned = [tool("taskset"), "-c", max(os.sched_getaffinity(0))]
    program = script(start, ruby, STAMPING, prefix=pinned)
    script(start, ruby, 'puts "ready"; spin', prefix=pinned)
    profile, cpu_ns = charged(program.pid, 6, rate=99)
    on_cpu = stack_times(profile, lambda run: run.status & ON_CPU)
    assert share(on_cpu, lambda stack: stack[-1] == "Process.clock_gettime") < 5
    assert on_cpu.total() == pytest.approx(cpu_ns, rel=0.1)
    waits = [run for run in profile.runs if profile.stacks.frames_of(run.stack)[-1] == WAITING_FOR_CPU]
    assert {run.status & (STATE_MASK | ON_CPU) for run in waits} == {RUNNING}
    assert sum(run.duration_ns for run in waits) == profile.counters[CPU_WAIT_NS]
    assert on_cpu.total() + profile.counters[CPU_WAIT_NS] == pytest.approx(profile.duration_ns, rel=0.02)


@pytest.mark.alone
def test_cpu_time_adds_up_even_if_we_get_a_cpu_only_when_the_thread_has_lost_it(start, ruby, tmp_path):
    raw, pinned = tmp_path / "raw", [tool("taskset"), "-c", max(os.sched_getaffinity(0))]
    idle = [tool("chrt"), "--idle", 0]
    program = script(start, ruby, STAMPING, prefix=[*idle, *pinned])
    script(start, ruby, 'puts "ready"; spin', prefix=[*idle, *pinned])
    flags = ["--silent", "-d", 8, "--raw-file", raw, "-f", tmp_path / "out.svg"]
    began, before = time.monotonic_ns(), cpu_ns_of(program.pid)
    assert start(*idle, *RBSAMPLE, "record", "-p", program.pid, *flags).process.wait(60) == 0
    load_share = (cpu_ns_of(program.pid) - before) / (time.monotonic_ns() - began)
    profile = load([raw])
    on_cpu = stack_times(profile, lambda run: run.status & ON_CPU)
    assert on_cpu.total() == pytest.approx(load_share * profile.duration_ns, rel=0.2)


def test_time_in_which_a_throttle_stops_us_both_is_not_time_on_a_cpu(start, ruby, either_core, tmp_path):
    """As it is in one container with the target. Signals stand in for the cgroup, which needs privileges."""
    raw, target = tmp_path / "raw", script(start, ruby, 'puts "ready"; spin').process
    target.send_signal(signal.SIGSTOP)
    flags = ["--silent", "--raw-file", raw, "-f", tmp_path / "out.svg"]
    recorder = start(*RBSAMPLE, "record", "-p", target.pid, *flags).process
    until(lambda: raw.exists() and raw.stat().st_size)
    before = cpu_ns_of(target.pid)
    while (cpu_ns := cpu_ns_of(target.pid) - before) < 3e9:
        for number, order in ((signal.SIGCONT, (target, recorder)), (signal.SIGSTOP, (recorder, target))):
            for process in order:
                process.send_signal(number)
            time.sleep(0.05)
    recorder.send_signal(signal.SIGINT)
    recorder.send_signal(signal.SIGCONT)
    recorder.wait(20)
    on_cpu = stack_times(load([raw]), lambda run: run.status & ON_CPU)
    assert on_cpu.total() == pytest.approx(cpu_ns, rel=0.1)


@on_rubies("4.0.6")
def test_a_ractor_that_has_no_native_thread_is_not_running(start, every_ruby, either_core):
    source = """
    def busy(n) i = 0; i += 1 while i < n end
    4.times.map { Ractor.new { loop { busy(100_000); sleep 0.001 } } }
    ready
    """
    profile = sample(script(start, every_ruby, source, env={"RUBY_MAX_CPU": "1"}).pid, 1, rate=99)
    running = stack_times(profile, lambda run: run.status & STATE_MASK == RUNNING)
    assert (
        0.5 * profile.duration_ns < running.total() < 1.25 * profile.duration_ns
    )  # all four would be 3 times


class SlowMemory(Memory):
    """Computes for over a second at one read, as a tick among thousands of threads can."""

    def __init__(self, memory):
        self.slow_from = float("inf")
        self._memory = memory

    def read(self, address, size):
        if time.monotonic() > self.slow_from:
            self.slow_from, end = float("inf"), time.monotonic() + 1.2
            while time.monotonic() < end:
                pass
        return self._memory.read(address, size)


@pytest.mark.parametrize("duration", [1, 1.6], ids=["to the end", "midway"])
def test_our_own_slowness_loses_no_time(start, ruby, either_core, duration):
    profile = Profile()
    with LiveProcess(script(start, ruby, "ready").pid) as process:
        process.memory = memory = SlowMemory(process.memory)
        with closing(Loop(process, attach(process), SamplerOptions(100, duration), profile.add)) as loop:
            memory.slow_from = time.monotonic() + 0.05
            loop.run(lambda: False)
    assert profile.counters[LATE] > 80
    assert stack_times(profile).total() == profile.duration_ns == duration * 1e9


def test_no_tick_speaks_for_the_time_in_which_we_were_stopped(start, ruby, tmp_path):
    raw, pid = tmp_path / "raw", script(start, ruby, "ready").pid
    recorder = start(
        *RBSAMPLE, "record", "-p", pid, "--silent", "--raw-file", raw, "-f", tmp_path / "out.svg"
    )
    until(lambda: raw.exists() and raw.stat().st_size)
    time.sleep(1)  # past its start-up, in which it computes
    psutil.Process(recorder.pid).suspend()
    time.sleep(1.5)
    psutil.Process(recorder.pid).resume()
    time.sleep(0.3)
    recorder.process.send_signal(signal.SIGINT)
    recorder.process.wait(20)
    profile = load([raw])
    assert profile.duration_ns - stack_times(profile).total() > 1.4e9
