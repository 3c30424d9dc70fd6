"""Code is named a while after it was on a stack. By then it may be gone, and must not get another's name."""

import signal
import time
from contextlib import closing, contextmanager

import pytest

from rbsample.profile.frames import UNREADABLE
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.gc import MARKING, MODE_MASK, major_collections
from rbsample.ruby.stack.names import VOID_CODE
from rbsample.ruby.stack.offsets import offsets_of, word_at
from rbsample.sampling.interface import Settings
from rbsample.sampling.reader import Reader
from rbsample.target.memory import WORD
from rbsample.target.process import LiveProcess
from tests.support.frozen import captured
from tests.support.scripts import ERAS, on_rubies, script, since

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


@contextmanager
def reading(pid):
    with LiveProcess(pid) as process, closing(Reader(Settings(period_ns=1, start_ns=0))) as reader:
        reader.add_process(1, attach(process))
        yield reader


def frames_taken(reader):
    list(reader.take())
    (sample,) = reader.samples.values()
    return reader.backtraces.stacks.frames_of(reader.stack_of(sample))


def named_late(program, rounds):
    """The number of each round, and its frames as they are named once the next round has begun."""
    number = program.said
    with reading(program.pid) as reader:
        for _ in range(rounds):
            time.sleep(0.02)
            reader.core.tick()
            program.tell()
            earlier, number = number, program.line()
            yield earlier, frames_taken(reader)


@on_rubies(*ERAS)
@pytest.mark.parametrize("environment", [{}, {"OLD": "1"}], ids=["young", "old"])
def test_code_that_was_replaced_meanwhile_is_unreadable(start, every_ruby, either_core, environment):
    rounds = list(named_late(script(start, every_ruby, REPLACING, env=environment), 6))
    for number, frames in rounds:
        ours = [(frame.name, frame.path) for frame in frames if "run" in frame.name or "Job" in frame.name]
        assert ours == [(f"Job{number}#run{number}", f"{number}.rb")] or (not ours and UNREADABLE in frames)
    assert environment or any(UNREADABLE in frames for _, frames in rounds)  # caches may keep old code alive


@on_rubies(*ERAS)
def test_young_code_of_a_known_class_outlives_its_collection(start, every_ruby, either_core):
    source = """
    class Job; def pause(n) puts n; $stdin.gets end end
    4.times { GC.start }
    (100..999).each do |n|
      eval "class Job; def run#{n}() pause(#{n}) end end", binding, "#{n}.rb", n
      Job.new.send("run#{n}")
      Job.send(:remove_method, "run#{n}")
      2.times { GC.start }
    end
    """
    program = script(start, every_ruby, source)
    with reading(program.pid) as reader:
        for number in range(100, 106):
            time.sleep(0.02)
            reader.core.tick()
            if number == 100:
                frames_taken(reader)  # which names the classes
            program.tell()
            program.line()
            assert (f"Job#run{number}", f"{number}.rb", number) in [it[:3] for it in frames_taken(reader)]


@on_rubies(*ERAS)
def test_old_code_outlives_a_minor_collection(start, every_ruby, either_core):
    source = """
    (100..110).each { |n| eval "class Job#{n}; def run#{n}() puts #{n}; $stdin.gets end end" }
    GC.start(full_mark: false)
    4.times { GC.start }
    (100..110).each { |n| Object.const_get("Job#{n}").new.send("run#{n}"); GC.start(full_mark: false) }
    """
    program = script(start, every_ruby, source)
    for number, frames in named_late(program, 4):
        assert f"Job{number}#run{number}" in [frame.name for frame in frames]


# Once it has run, `pause` allocates nothing, so the collector stays where it is.
PAUSING = """
PAUSED, ANSWER = "paused\\n".freeze, "x" * 100
def pause() $stdout.syswrite(PAUSED); $stdin.sysread(1, ANSWER) end
def mark_and_pause() GC.start(immediate_mark: false, immediate_sweep: false); pause end
ballast = Array.new(200_000) { [] }
GC.start(full_mark: false)
4.times { GC.start }
"""


@contextmanager
def deferring(program):
    settings = Settings(period_ns=1_000_000, start_ns=time.monotonic_ns())
    with LiveProcess(program.pid) as process, closing(Reader(settings)) as reader:
        reader.add_process(1, vm := attach(process))
        reader.core.defer_naming(1, 60_000_000)
        yield reader, vm


def go_on(program):
    program.tell()
    program.line()
    time.sleep(0.02)


@on_rubies(*ERAS)
def test_an_old_class_is_named_while_a_major_collection_still_marks(start, every_ruby, either_core):
    source = """
    class Job; def run() pause; mark_and_pause end end
    mark_and_pause
    4.times { GC.start }
    pause
    Job.new.run
    """
    program = script(start, every_ruby, PAUSING + source)
    with deferring(program) as (reader, vm):
        go_on(program)
        reader.core.tick()
        frames_taken(reader)
        go_on(program)
        reader.core.tick()
        go_on(program)
        assert vm.gc_state()[0] & MODE_MASK == MARKING
        reader.core.run(time.monotonic_ns() + 200_000_000, 1 << 40, 0, 0)
        assert len(list(reader.take())) == 2  # ticks


@on_rubies(*ERAS)
def test_an_old_class_outlives_minor_collections_and_the_marking_of_a_major(start, every_ruby, either_core):
    source = """
    class Job; def run() pause end end
    mark_and_pause
    4.times { GC.start }
    Job.new.run
    2.times { GC.start(full_mark: false) }
    mark_and_pause
    """
    program = script(start, every_ruby, PAUSING + source)
    with deferring(program) as (reader, vm):
        go_on(program)
        reader.core.tick()
        go_on(program)
        assert vm.gc_state()[0] & MODE_MASK == MARKING
        assert "Job#run" in [frame.name for frame in frames_taken(reader)]


@on_rubies(*since(2, 7), "debian")
def test_the_flag_that_tells_a_minor_collection_from_a_major(start, every_ruby):
    source = """
    def collect(full) GC.start(full_mark: full); pause end
    [true, false, true].each { |full| collect(full) }
    """
    program, is_minor = script(start, every_ruby, PAUSING + source), []
    with deferring(program) as (_, vm):
        for _ in range(2):
            go_on(program)
            is_minor.append(bool(word_at(vm.gc_state(), 0) & offsets_of(vm).gc_minor))
    assert is_minor == [True, False]


def test_an_old_class_outlives_a_tick_between_two_increments_of_the_counters(start, ruby, either_core):
    scene = (
        "class Job; def run() ready end end; GC.start(full_mark: false); 4.times { GC.start }; Job.new.run"
    )
    with (
        captured(start, ruby, scene) as process,
        closing(Reader(Settings(period_ns=1, start_ns=0))) as reader,
    ):
        vm, memory = attach(process), process.memory
        _, (first, size), _ = vm.findings.gc.spans
        runs, majors = vm.findings.gc.runs, major_collections(vm.gc_state())
        minors = (memory.word(runs) - majors).to_bytes(WORD, "little")
        minors_at = first + memory.read(first, size).index(minors + majors.to_bytes(WORD, "little"))

        def add(address, amount):
            memory.write(address, (memory.word(address) + amount).to_bytes(WORD, "little"))

        reader.add_process(1, vm)
        reader.core.tick()
        add(runs, 3)
        add(minors_at, 2)
        reader.core.wake(1, vm.word("vm.main_thread"), False)
        reader.core.tick()
        add(minors_at, 1)
        list(reader.take())
        assert "Job#run" in [code.first.name for code in reader.backtraces.codes.values() if code.first]
        assert VOID_CODE not in reader.backtraces.codes.values()


def test_an_idle_thread_is_read_again_if_its_code_could_not_be_trusted(start, ruby, either_core):
    source = """
    asleep(Thread.new { eval "def nap() sleep end; nap" })
    puts "ready"
    gets
    3.times { GC.start }
    ready
    """
    program = script(start, ruby, source)
    with reading(program.pid) as reader:

        def leaves():
            list(reader.take())
            stacks = reader.backtraces.stacks
            return {stacks.frames_of(reader.stack_of(each))[-1].name for each in reader.samples.values()}

        reader.core.tick()
        program.tell()
        program.line()
        assert UNREADABLE.name in leaves()
        reader.core.tick()
        assert "Kernel#sleep" in leaves()


def test_only_the_classes_of_a_process_that_was_killed_are_unreadable(start, ruby, either_core):
    program = script(start, ruby, "ready")
    with reading(program.pid) as reader:
        reader.core.tick()
        program.process.send_signal(signal.SIGKILL)
        program.process.wait()
        main, rest = frames_taken(reader)
        assert (main.name, main.path, rest) == ("<main>", "-e", UNREADABLE)


def test_stacks_are_the_same_after_the_caches_have_been_emptied(start, ruby, either_core):
    with reading(script(start, ruby, "[1].each { ready }").pid) as reader:
        time.sleep(0.1)
        reader.core.tick()
        before, misses = frames_taken(reader), reader.core.counters()["cache_misses"]
        reader.empty_caches()
        reader.core.tick()
        assert frames_taken(reader) == before
        assert reader.core.counters()["cache_misses"] == 2 * misses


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
    with reading(program.pid) as reader:
        for _ in thousands_kept:
            reader.core.tick()
            assert len(frames_taken(reader)) > depth
            reader.end_period()
            kept.append(len(reader.backtraces.codes) // 1000)
            if is_replaced:
                program.tell()
                program.line()
    assert kept == thousands_kept
