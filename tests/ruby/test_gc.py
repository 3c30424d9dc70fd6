"""Time in the collector."""

import os
import signal
from collections import Counter

import psutil
import pytest

from rbsample.ruby.attach.collector import gc_bits
from rubystructs.catalog import nearest_layout
from rubystructs.heap import heap_layout
from tests.support.sampling import sample_until, share, stack_times
from tests.support.scripts import on_rubies, script, since

ALLOCATOR = """
$kept = Array.new(100_000) { |n| n.to_s }
def litter() 500.times { |n| $kept[n * 37 % 100_000] = "x" * 30; [n] } end
def compute() i = 0; i += 1 while i < 400_000 end
def cpu() Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID, :nanosecond) end
trap("USR1") { $stdout.syswrite "#{GC.total_time} #{cpu}\\n" }
puts "ready"
loop { litter; compute; GC.start }
"""


def is_gc(stack):
    return stack[-1].startswith("(garbage collection")


def test_the_leaf_and_its_phases(start, every_ruby):
    source = """
    $kept = Array.new(100_000) { |n| n.to_s }
    def collect() Array.new(100_000) { "x" * 30 }; GC.start end
    asleep(named("idle") { sleep })
    puts "ready"
    loop { collect }
    """
    phases = {"(garbage collection: marking)", "(garbage collection: sweeping)"}

    def collecting(profile):
        return [stack for stack in stack_times(profile, lambda run: True) if is_gc(stack)]

    program = script(start, every_ruby, source)
    stacks = collecting(sample_until(program.pid, lambda it: phases <= {s[-1] for s in collecting(it)}))
    assert all(stack[0] == "<main>" for stack in stacks)
    assert any("Object#collect" in stack for stack in stacks)


@on_rubies(*since(3, 1), "debian")
def test_its_share_is_what_ruby_measures(start, every_ruby):
    program = script(start, every_ruby, ALLOCATOR)

    def clocks():
        program.process.send_signal(signal.SIGUSR1)
        return map(int, program.line().split())

    gc_before, cpu_before = clocks()
    process = psutil.Process(program.pid)
    times = stack_times(sample_until(program.pid, lambda _: process.cpu_times().user > cpu_before / 1e9 + 1))
    gc_after, cpu_after = clocks()
    measured = 100 * (gc_after - gc_before) / (cpu_after - cpu_before)
    assert 10 < measured < 90
    assert abs(share(times, is_gc) - measured) < 15


def test_a_collection_counts_for_the_ractor_that_runs_it(start, ruby):
    source = """
    def litter() kept = Array.new(100_000) { |n| n.to_s }; loop { kept.map!(&:dup) } end
    Ractor.new { spin }
    Ractor.new { litter }
    ready
    """

    def of(method, profile):
        times = stack_times(profile)
        return Counter({stack: time for stack, time in times.items() if f"Object#{method}" in stack})

    def is_enough(profile):
        return min(of("spin", profile).total(), of("litter", profile).total()) > 0.5e9

    profile = sample_until(
        script(start, ruby, source, env={**os.environ, "RUBY_MAX_CPU": "4"}).pid, is_enough
    )
    assert share(of("litter", profile), is_gc) > 10
    if ruby.series >= (4, 1):  # until then the others stop for it
        assert share(of("spin", profile), is_gc) < 2


@pytest.mark.parametrize(
    ("version", "compacting", "minor"),
    [("3.0.0", 0xC0, 0x400), ("3.0.3", 0xC0, 0x400), ("3.0.4", 0x40, 0x200), ("3.0", 0x40, 0x200)],
)
def test_the_flags_of_each_release_of_3_0(version, compacting, minor):
    """No 3.0 can be installed. These are the bits that gc.c declares in each."""
    bits = gc_bits(heap_layout(nearest_layout((3, 0)), version))
    assert (bits.compacting, bits.minor) == (compacting, minor)
