"""How long the sampler keeps a target from its CPU, by the target's own clock.

Other programs and the hypervisor stop the target too, but only now and then. A sampler whose holds were too
long would do so in every quarter of a second. So the test waits for quarters in which nothing did.
"""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from rbsample.profile.io.loading import load
from rbsample.profile.model import HELD_NS
from tests.support.recording import Recording
from tests.support.scripts import script
from tests.support.situations import require_root

LONGEST_HOLD_NS = 1_000_000
CALM_QUARTERS, MOST_QUARTERS = 8, 160

# Reads the clock at every call. Its stack is never the same for long, so a tick has all of it to read.
WATCHFUL = """
def now() Process.clock_gettime(Process::CLOCK_REALTIME, :nanosecond) end
def look() time = now; $longest = time - $last if time - $last > $longest; $last = time end
def down(depth, &block) depth.zero? ? yield : down(depth - 1, &block) end
def left(depth) look; depth.zero? ? 3000.times { look } : left(depth - 1); look end
def right(depth) look; depth.zero? ? 3000.times { look } : right(depth - 1); look end

asleep(*Array.new(%(idle_threads)d) { Thread.new { down(100) { sleep } } })
GC.disable
puts "ready"
while true
  began = $last = now
  $longest = 0
  (left(%(depth)d); right(%(depth)d)) while $last - began < 250_000_000
  puts "#{began} #{$last} #{$longest}"
end
"""


def favour(pid):
    """Programs of normal priority then seldom get its CPU. The kernel may share that out by session."""
    os.sched_setaffinity(pid, [max(os.sched_getaffinity(0))])
    os.setpriority(os.PRIO_PROCESS, pid, -20)
    with suppress(FileNotFoundError):
        Path(f"/proc/{pid}/autogroup").write_text("-20")


def quarters(program):
    """When each began and ended, and its longest stall."""
    while True:
        yield tuple(map(int, program.line().split()))


@pytest.mark.alone
@pytest.mark.parametrize(("depth", "idle_threads"), [(3500, 0), (20, 1000)])
def test_no_hold_lasts_a_millisecond(start, ruby, tmp_path, depth, idle_threads):
    require_root()
    source = WATCHFUL % {"depth": depth, "idle_threads": idle_threads}
    program = script(start, ruby, source, start_new_session=True)
    favour(program.pid)
    recording = Recording(start, tmp_path, "-p", program.pid)
    recording.await_samples("Object#look")
    since_ns, stalls, calm = load([recording.raw]).header.start_unix_ns, [], []
    for began_ns, ended_ns, longest_ns in islice(quarters(program), MOST_QUARTERS):
        if began_ns > since_ns:
            stalls.append(longest_ns / 1e6)
            calm += [(began_ns, ended_ns)] * (longest_ns < LONGEST_HOLD_NS)
        if len(calm) == CALM_QUARTERS:
            break
    assert len(calm) == CALM_QUARTERS, f"the longest stall of each quarter, in ms: {stalls}"

    assert recording.stop() == 0
    profile = load([recording.raw])
    assert profile.counters[HELD_NS] > 0
    starts = {since_ns + run.start_ns for run in profile.runs}
    ticks = sum(began_ns < start_ns < ended_ns for start_ns in starts for began_ns, ended_ns in calm)
    assert ticks >= 5 * CALM_QUARTERS, "it was calm for want of ticks"
