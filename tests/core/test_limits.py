"""Stacks that are too deep, and ticks that take too long."""

import os
from contextlib import closing

from rbsample.profile.frames import FRAMES_CUT, UNREADABLE
from rbsample.ruby.attach.discovery import attach
from rbsample.sampling.interface import Settings
from rbsample.sampling.reader import Reader
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.frozen import captured
from tests.support.scripts import ERAS, on_rubies, script

# Each block is in the scope of the one before, so finding its method means passing all of them.
NESTED_BLOCKS = """
innermost = "again = proc { |n| n.zero? ? sleep : again[n - 1] }"
dive = eval("again = nil; " + "proc { " * 150 + innermost + " }.call" * 150)
asleep(*Array.new(40) { Thread.new { dive[2000] } })
ready
"""


@on_rubies(*ERAS)
def test_half_a_million_frames_are_cut_to_both_ends(start, every_ruby, either_core):
    source = "def down(n) n.zero? ? ready : down(n - 1) end; down 500_000"
    program = script(start, every_ruby, source, env=os.environ | {"RUBY_THREAD_VM_STACK_SIZE": "100000000"})
    frames = snapshot_process(program.pid).threads[0].frames
    assert (frames[0].name, frames.count(FRAMES_CUT)) == ("<main>", 1)
    assert "Object#ready" in [frame.name for frame in frames[-3:]]


def test_a_tick_gives_up_on_a_process_that_takes_too_long(start, ruby, either_core):
    """All of its threads take 12 million steps, which is far more than any machine does in a millisecond."""
    settings = Settings(period_ns=1, start_ns=0, longest_tick_ns=1_000_000)
    with captured(start, ruby, NESTED_BLOCKS) as process, closing(Reader(settings)) as reader:
        reader.add_process(1, attach(process))
        reader.core.tick()
        list(reader.take())
        stacks = [reader.backtraces.stacks.frames_of(reader.stack_of(it)) for it in reader.samples.values()]
    assert len(stacks) == 41
    assert stacks.count([UNREADABLE]) >= 38
