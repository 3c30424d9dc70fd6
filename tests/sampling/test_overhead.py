"""What the sampler does to its target's CPU and to its own host, and what it says of that."""

import gc
import os
import re
import resource
import sys

import pytest

import rbsample as api
from rbsample.profile.model import HELD_NS, LATE, TICKS
from tests.support.sampling import sample, sampling, share, stack_times
from tests.support.scripts import script
from tests.support.situations import require_root
from tests.support.tools import rbsample, tool

BUSY = 'def work() spin end; puts "ready"; work'


def test_a_high_rate_gets_fewer_ticks_and_says_so(start, ruby, either_core):
    require_root()
    profile = sample(script(start, ruby, BUSY).pid, 1.5, rate=10_000)
    assert 0 < profile.counters[HELD_NS] < 0.06 * profile.duration_ns  # with no budget, it is over 25%
    assert profile.counters[TICKS] + profile.counters[LATE] == 15_000
    assert stack_times(profile).total() == pytest.approx(1.5e9, rel=0.1)
    assert any("--avoid-target-cpus" in note for note in profile.notes)


def test_it_can_keep_off_the_targets_cpu(start, ruby, either_core):
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        pytest.skip("there is only one CPU")
    program = script(start, ruby, BUSY, prefix=[tool("taskset"), "-c", max(cpus)])
    with sampling(program.pid, avoid_target_cpus=True) as (profile, until):
        until(lambda: profile.counters[TICKS] > 20)
        threads = [int(task) for task in os.listdir("/proc/self/task")]
        assert cpus - {max(cpus)} in [os.sched_getaffinity(task) for task in threads]
        assert {os.sched_getscheduler(task) for task in threads} == {os.SCHED_OTHER}
    assert profile.counters[HELD_NS] == 0
    assert share(stack_times(profile), lambda stack: "Object#work" in stack) > 90


def test_the_library_leaves_its_host_as_it_was(start, ruby, either_core):
    def host():
        limits, scheduling = resource.getrlimit(resource.RLIMIT_NOFILE), os.sched_getscheduler(0)
        python = gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), sys.getswitchinterval()
        return limits, scheduling, os.sched_getaffinity(0), python

    program, (soft, hard) = script(start, ruby, BUSY), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, hard - 1), hard))
    before, descriptors = host(), set(os.listdir("/proc/self/fd"))
    try:
        with api.attach(program.pid, subprocesses=True, duration=0.3) as sampler:
            during = host()
            assert sampler.record()
        api.snapshot(program.pid)
        assert host() == before
        # The Python core pauses the collector for the moment of each copy.
        assert (during[:3], during[3][0], during[3][2:]) == (before[:3], before[3][0], before[3][2:])
        del sampler
        gc.collect()
        assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_record_states_its_cost_and_its_core(start, ruby, either_core, tmp_path):
    require_root()
    pid = script(start, ruby, BUSY).pid
    said = rbsample("record", "-p", pid, "-d", 0.3, "-v", "-f", tmp_path / "out.svg").stderr
    assert re.search(
        r"[\d.]+% of a core, and held the target's CPU for .+ in all and .+ at the longest", said
    )
    assert re.search(r"cache misses: [1-9].*retries: \d.*cpu moves: [1-9]", said)
    assert said.count("slow path") == (either_core == "python")
    for arguments in (["--version"], ["inspect", "-p", pid]):
        assert f"{either_core} core" in rbsample(*arguments).stdout.lower()


def test_verbose_says_why_reads_were_repeated(start, ruby, either_core, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one CPU")
    source = 'def a() b end; def b() 1 end; def c() d end; def d() 2 end; puts "ready"; (a; c) while true'
    flags = ["-d", 1.5, "-r", 500, "-v", "--avoid-target-cpus", "-f", tmp_path / "out.svg"]
    said = rbsample("record", "-p", script(start, ruby, source).pid, *flags).stderr
    assert re.search(r"\d+ reads? had to be repeated: a (callee|caller|frame) ", said)
    assert "never held the target's CPU" in said
