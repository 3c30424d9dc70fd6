"""Stacks that are too deep, and ticks that take too long."""

import os
from contextlib import closing

from rbsample.profile.frames import FRAMES_CUT, UNREADABLE
from rbsample.ruby.attach.discovery import attach
from tests.support.frozen import captured
from tests.support.scripts import ERAS, on_rubies, script
from tests.support.ticking import Latest, latest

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
    with latest(program.pid) as reader:
        (frames,) = reader.tick()
    assert (frames[0].name, frames.count(FRAMES_CUT)) == ("<main>", 1)
    assert "Object#ready" in [frame.name for frame in frames[-3:]]


def test_a_tick_gives_up_on_a_process_that_takes_too_long(start, ruby, either_core):
    """All of its threads take 12 million steps, which is far more than any machine does in a millisecond."""
    with (
        captured(start, ruby, NESTED_BLOCKS) as process,
        closing(Latest(attach(process), longest_tick_ns=1_000_000)) as reader,
    ):
        stacks = reader.tick()
    assert len(stacks) == 41
    assert stacks.count([UNREADABLE]) >= 38


def test_nested_evals_take_no_more_of_the_cache_than_other_code(start, ruby):
    """From 3.4 each has the label of the code around it, which is found through all of its parents."""
    source = (
        'def nest(n, scope) n.zero? ? ready : scope.eval("nest(#{n - 1}, binding)") end; nest(190, binding)'
    )
    with latest(script(start, ruby, source).pid) as reader:
        (frames,) = reader.tick()
        assert len(frames) > 3 * 190
        assert reader.source.codes.size < 190 * 1000


def test_the_cache_is_emptied_once_its_copies_are_too_large(start, ruby):
    source = """
    def pause() puts "ready"; gets end
    loop { eval "def long(n = 0) pause; return if $*\n" + "n += 1\n" * 100_000 + "end"; long }
    """
    program, sizes = script(start, ruby, source), []
    with latest(program.pid) as reader:
        while len(sizes) < 2 or sizes[-1] >= sizes[-2]:
            assert "Object#long" in [frame.name for frame in reader.tick()[0]]
            sizes.append(reader.source.codes.size)
            program.tell()
            program.line()
            assert len(sizes) < 40
    assert 24 << 20 < max(sizes) <= 32 << 20
