"""Names are copied at the tick, and decoded later. By then the code may be gone, and so may the process."""

import signal
import time

import pytest

from rbsample.profile.frames import UNREADABLE
from tests.support.scripts import ERAS, on_rubies, script
from tests.support.ticking import latest

REPLACING = """
def define(n)
  eval "class Job#{n}; def run#{n}() puts #{n}; $stdin.gets end end", TOPLEVEL_BINDING, "#{n}.rb"
end
(100..999).each do |n|
  define(n)
  4.times { GC.start } if ENV["OLD"]
  Object.const_get("Job#{n}").new.send("run#{n}")
  Object.send(:remove_const, "Job#{n}")
  2.times { GC.start }
end
"""


@on_rubies(*ERAS)
@pytest.mark.parametrize("environment", [{}, {"OLD": "1"}], ids=["young", "old"])
def test_code_that_was_replaced_before_it_was_decoded_has_its_own_name(start, every_ruby, environment):
    program = script(start, every_ruby, REPLACING, env=environment)
    with latest(program.pid) as reader:
        for number in range(100, 106):
            time.sleep(0.02)
            reader.source.tick()
            program.tell()
            program.line()
            (frames,) = reader.take()
            ours = [
                (frame.name, frame.path) for frame in frames if "run" in frame.name or "Job" in frame.name
            ]
            assert ours == [(f"Job{number}#run{number}", f"{number}.rb")]


def test_a_process_that_was_killed_keeps_all_its_names(start, every_ruby):
    program = script(start, every_ruby, "class Job; def self.run() [1].each_index { ready } end end; Job.run")
    with latest(program.pid) as reader:
        time.sleep(0.05)
        reader.source.tick()
        program.process.send_signal(signal.SIGKILL)
        program.process.wait()
        (frames,) = reader.take()
    names = ["<main>", "Job.run", "Array#each_index", "block in Job.run", "Object#ready", "IO#read"]
    assert [frame.name for frame in frames] == names


def test_a_fork_shares_the_code_that_has_been_named(start, ruby):
    source = "def work() ready($$) end; (fork { work }; gets; exit!) if fork { work }"
    program = script(start, ruby, source)
    with latest(program.said) as reader, latest(int(program.line())) as other:
        time.sleep(0.05)
        (frames,), count = reader.tick(), len(reader.source.codes.codes)
        reader.source.add_process(2, other.source._vms[1])
        assert [[frame.name for frame in each] for each in reader.tick()] == [[it.name for it in frames]] * 2
        assert len(reader.source.codes.codes) <= count + 1  # its own block


def test_stacks_are_the_same_after_the_cache_has_been_emptied(start, ruby):
    with latest(script(start, ruby, "[1].each { ready }").pid) as reader:
        time.sleep(0.1)
        before, misses = reader.tick(), reader.source.counters()["cache_misses"]
        assert UNREADABLE not in before[0]
        reader.source.empty_cache()
        assert reader.tick() == before
        assert reader.source.counters()["cache_misses"] == 2 * misses


@pytest.mark.parametrize(
    ("depth", "is_replaced", "thousands_kept"),
    [(3100, False, [3, 3, 3, 3]), (3100, True, [3, 0, 3, 0]), (1100, True, [1, 2, 0, 1])],
    ids=["a large program", "much churn", "little churn"],
)
def test_a_period_ends_by_emptying_only_caches_that_keep_growing(
    start, ruby, depth, is_replaced, thousands_kept
):
    source = f"""
    def m{depth}() puts "down"; gets end
    loop {{ {depth}.times {{ |n| eval "def m#{{n}}() m#{{n + 1}} end" }}; m0 }}
    """
    program, kept = script(start, ruby, source), []
    with latest(program.pid) as reader:
        for _ in thousands_kept:
            assert len(reader.tick()[0]) > depth
            reader.source.end_period()
            kept.append(len(reader.source.codes.codes) // 1000)
            if is_replaced:
                program.tell()
                program.line()
    assert kept == thousands_kept
