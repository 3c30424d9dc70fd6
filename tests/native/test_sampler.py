"""What capturing costs: memory with many threads, and perf events on threads that switch often."""

import os
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

from rbsample.native.markers import NOT_CAPTURED
from rbsample.native.sampler import NativeSampler
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.extension import WORKLOAD
from tests.support.sampling import frames_of, sampling
from tests.support.ticking import latest

THREADS = 1000
# Each has 100 KB of C stack, so that they do not all fit into the queue at once.
IDLE = f"""
{THREADS}.times {{ Thread.new {{ Ext.padded {{ sleep }} }} }}
sleep 0.05 until Thread.list.count(&:stop?) == {THREADS}
$stdout.sync = true
puts :ready
sleep
"""
PINGPONG = """
$stdout.sync = true
puts :ready
Ext.inner(10**6) until IO.select([$stdin], nil, nil, 0)
there, back = Queue.new, Queue.new
Thread.new { loop { back << there.pop } }
loop { there << 1; back.pop }
"""


def open_events():
    links = [Path("/proc/self/fd", name) for name in os.listdir("/proc/self/fd")]
    return sum("perf_event" in str(link.resolve()) for link in links)


def test_every_idle_thread_gets_native_frames(ruby, extension, start):
    program = start(*extension(ruby), "-e", IDLE)
    assert program.line() == "ready"

    def whole():
        stacks = {run.stack: run for run in profile.runs}
        padded = {
            n for n, run in stacks.items() if "ext_padded" in [it.name for it in frames_of(profile, run)]
        }
        return {run.thread for run in profile.runs if run.stack in padded}

    with sampling(program.pid, rate=20, duration=60, native=True) as (profile, until):
        until(lambda: len(whole()) == THREADS)
    assert not [note for note in profile.notes if "--rate" in note]
    threads = snapshot_process(program.pid, native=True).threads
    assert sum("ext_padded" in [frame.name for frame in thread.frames] for thread in threads) == THREADS


def test_copies_are_bounded_and_let_go_of_once_unwound(ruby, extension, start):
    program = start(*extension(ruby), "-e", IDLE)
    assert program.line() == "ready"
    with (
        closing(NativeSampler(False, 10**7, print)) as native,
        latest(program.pid, period_ns=10**7, native=native) as reader,
    ):
        tracemalloc.start()
        try:
            reader.tick()
            copied = tracemalloc.get_traced_memory()[0]
            for sample in reader.samples.values():
                sample.mixed.frames()
            unwound = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert 20e6 < copied < 32e6
    assert unwound < 10e6


def test_captures_that_find_no_room_are_counted(privileged, ruby, extension, start):
    script = "$stdout.sync = true; puts :ready; Ext.padded { Ext.inner(10**6) while true }"
    program, notes, samples = start(*extension(ruby), "-e", script), [], []
    assert program.line() == "ready"
    with (
        closing(NativeSampler(False, 10**7, notes.append)) as native,
        latest(program.pid, period_ns=10**6, native=native) as reader,
    ):
        while not notes and len(samples) < 20_000:  # and none is unwound
            reader.tick()
            samples += [sample.mixed for sample in reader.samples.values()]
        assert native.keep_only({program.pid}) > 0
        assert "Lower --rate" in notes[0]
        assert samples[-1].frames()[-1] == NOT_CAPTURED
        assert "Ext.padded" in [frame.name for frame in samples[-1].frames()]


def test_threads_that_begin_to_take_turns_lose_their_events(either_way, ruby, extension, start):
    program = start("taskset", "-c", max(os.sched_getaffinity(0)), *extension(ruby), "-e", PINGPONG)
    assert program.line() == "ready"
    with sampling(program.pid, rate=99, native=True) as (profile, until):
        until(open_events)
        program.tell()
        until(lambda: any("would slow them down" in note for note in profile.notes) and not open_events())


def test_the_hook_runs_at_normal_priority(privileged, ruby, extension, start):
    program, policies = start(*extension(ruby), "-e", WORKLOAD), []
    assert program.line() == "ready"

    class Watching(NativeSampler):
        def capture(self, *arguments):
            policies.append(os.sched_getscheduler(0))
            number = super().capture(*arguments)
            policies.append(os.sched_getscheduler(0))
            return number

    with (
        closing(Watching(False, 10**7, print)) as native,
        latest(program.pid, period_ns=10**7, start_ns=time.monotonic_ns(), native=native) as reader,
    ):
        while len(policies) < 10:
            reader.source.run(time.monotonic_ns() + 10**8, 1 << 40, 0, 0)
            reader.take()
    assert set(policies) == {os.SCHED_OTHER}
