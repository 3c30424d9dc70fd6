"""What the sampler does to its target's CPU and to its own host, and what it says of that."""

import gc
import os
import re
import resource
import subprocess
import sys
from contextlib import suppress
from itertools import cycle

import pytest

import rbsample as api
from rbsample.profile.model import HELD_NS, LATE, TICKS
from tests.support.recording import until
from tests.support.sampling import sample, sampling, share, stack_times
from tests.support.scripts import script
from tests.support.situations import repeating, require_root, two_cpus
from tests.support.tools import RBSAMPLE, rbsample, tool

BUSY = 'def work() spin end; puts "ready"; work'


def sample_within_the_budget(pid):
    require_root()
    profile = sample(pid, 1.5, rate=10_000)
    assert 0 < profile.counters[HELD_NS] < 0.06 * profile.duration_ns  # with no budget, it is over 25%
    return profile


def test_a_high_rate_gets_fewer_ticks_and_says_so(start, ruby):
    profile = sample_within_the_budget(script(start, ruby, BUSY).pid)
    assert profile.counters[TICKS] + profile.counters[LATE] == 15_000
    assert stack_times(profile).total() == pytest.approx(1.5e9, rel=0.1)
    assert any("--avoid-target-cpus" in note for note in profile.notes)


def test_the_budget_follows_a_thread_from_cpu_to_cpu(start, ruby):
    cpus, pid = cycle(two_cpus()), script(start, ruby, BUSY).pid
    with repeating(lambda: os.sched_setaffinity(pid, [next(cpus)]), 0.02):
        sample_within_the_budget(pid)


def test_threads_that_share_a_gvl_share_a_budget(start, ruby):
    source = """
    def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end
    def take_turns() loop { finish = now + 0.02; nil while now < finish; Thread.pass } end
    tids = Queue.new
    2.times { Thread.new { tids << tid; take_turns } }
    ready [tids.pop, tids.pop].inspect
    """
    cpus, program = two_cpus(), script(start, ruby, source)
    for tid, cpu in zip(program.said, cpus, strict=True):
        os.sched_setaffinity(tid, [cpu])
    sample_within_the_budget(program.pid)


def test_waiting_for_pythons_gil_is_no_hold(start, ruby):
    with repeating(lambda: sum(range(1_000_000)), 0):
        sample_within_the_budget(script(start, ruby, BUSY).pid)


def test_it_can_keep_off_the_targets_cpu(start, ruby):
    cpus, cpu = os.sched_getaffinity(0), max(two_cpus())
    program = script(start, ruby, BUSY, prefix=[tool("taskset"), "-c", cpu])
    with sampling(program.pid, avoid_target_cpus=True) as (profile, until):
        until(lambda: profile.counters[TICKS] > 20)
        threads = [int(task) for task in os.listdir("/proc/self/task")]
        assert cpus - {cpu} in [os.sched_getaffinity(task) for task in threads]
        assert {os.sched_getscheduler(task) for task in threads} == {os.SCHED_OTHER}
    assert profile.counters[HELD_NS] == 0
    assert share(stack_times(profile), lambda stack: "Object#work" in stack) > 90


def test_the_plain_reader_changes_no_scheduling(start, ruby, monkeypatch):
    monkeypatch.setenv("RBSAMPLE_PURE_PYTHON", "1")
    allowed, seen = frozenset(os.sched_getaffinity(0)), set()
    with (
        sampling(script(start, ruby, BUSY).pid, rate=200) as (profile, until),
        repeating(lambda: seen.update(scheduling_of(os.getpid())), 0.001),
    ):
        until(lambda: profile.counters[TICKS] > 50)
    assert (seen, profile.counters[HELD_NS]) == ({(os.SCHED_OTHER, allowed)}, 0)
    assert share(stack_times(profile), lambda stack: "Object#work" in stack) > 90


def scheduling_of(pid):
    found = []
    for task in map(int, os.listdir(f"/proc/{pid}/task")):
        with suppress(ProcessLookupError):
            found.append((os.sched_getscheduler(task), frozenset(os.sched_getaffinity(task))))
    return found


@pytest.mark.parametrize("flag", ["-p", "-ap"], ids=["its main thread", "all its threads"])
def test_it_stays_within_the_cpus_that_an_operator_gives_it(start, ruby, tmp_path, flag):
    (ours, theirs), raw = two_cpus(), tmp_path / "raw"
    program = script(start, ruby, BUSY, prefix=[tool("taskset"), "-c", theirs])
    recorder = start(*RBSAMPLE, "record", "-p", program.pid, "--silent", "--raw-file", raw, "-f", os.devnull)
    until(
        lambda: (
            (os.SCHED_FIFO, {theirs}) in [(it, set(cpus)) for it, cpus in scheduling_of(recorder.pid)]
            or os.geteuid()
        )
    )
    subprocess.run(
        [tool("taskset"), flag + "c", str(ours), str(recorder.pid)], check=True, capture_output=True
    )
    for batch in range(4):
        size = raw.stat().st_size if raw.exists() else 0
        until(lambda before=size: raw.exists() and raw.stat().st_size > before)
        masks = [cpus for _, cpus in scheduling_of(recorder.pid)]
        assert batch < 2 or (
            masks.count({ours}) >= 2 and {theirs} not in masks
        )  # the main thread, and the sampler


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
        assert during == before
        del sampler
        gc.collect()
        assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_record_states_its_cost_and_its_core(start, ruby, either_core, tmp_path):
    require_root()
    pid = script(start, ruby, BUSY).pid
    said = rbsample("record", "-p", pid, "-d", 0.3, "-v", "-f", tmp_path / "out.svg").stderr
    if either_core == "compiled":
        assert re.search(
            r"[\d.]+% of a core, and held the target's CPU for .+ in all and .+ at the longest", said
        )
        assert re.search(r"cache misses: [1-9].*retries: \d.*cpu moves: [1-9]", said)
    assert said.count("slow path") == (either_core == "python")
    for arguments in (["--version"], ["inspect", "-p", pid]):
        assert f"{either_core} core" in rbsample(*arguments).stdout.lower()


def test_verbose_says_why_reads_were_repeated(start, ruby, tmp_path):
    two_cpus()
    source = 'def a() b end; def b() 1 end; def c() d end; def d() 2 end; puts "ready"; (a; c) while true'
    flags = ["-d", 1.5, "-r", 500, "-v", "--avoid-target-cpus", "-f", tmp_path / "out.svg"]
    said = rbsample("record", "-p", script(start, ruby, source).pid, *flags).stderr
    assert re.search(r"\d+ reads? had to be repeated: a (callee|caller|frame) ", said)
    assert "never held the target's CPU" in said
