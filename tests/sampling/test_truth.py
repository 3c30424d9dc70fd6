"""No torn and no biased stacks. ci/bench measures the same with many more samples."""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from rbsample.profile.frames import UNREADABLE, Kind
from tests.support.rubies import LATEST
from tests.support.sampling import is_torn, sample, sample_until, share, stack_counts, stack_times
from tests.support.scripts import ERAS, on_rubies, script, since
from tests.support.situations import two_cpus
from tests.support.tools import WORKLOADS, tool

JITS = [("3.3.6", "--yjit"), ("4.0.6", "--yjit")]


def workload(start, ruby, name, *flags, **options):
    return script(start, ruby, f'puts "ready"; load "{WORKLOADS / name}"', *filter(None, flags), **options)


def is_unreadable(stack):
    return UNREADABLE.name in stack


def within(times, method):
    """Without the samples from before the workload had been loaded."""
    return type(times)({s: time for s, time in times.items() if method in s or is_unreadable(s)})


@pytest.mark.parametrize(
    ("every_ruby", "jit"), [("2.3.3", ""), ("3.1.2", ""), ("4.0.6", ""), *JITS], indirect=["every_ruby"]
)
def test_stacks_are_not_torn(start, every_ruby, jit, either_core):
    times = within(stack_counts(workload(start, every_ruby, "tear.rb", jit).pid, 400), "Object#run")
    # The core may tear one, of a thread that changes CPUs as we come. The plain reader never holds a CPU.
    assert share(times, is_torn) < (1 if either_core == "python" else 0.3)
    assert share(times, is_unreadable) < (2 if either_core == "python" else 1)
    # The plain reader gives the briefest calls, which a JIT makes briefer still, to their callers.
    most = (80 if jit else 40) + (15 if either_core == "python" else 0)
    assert share(times, lambda stack: stack[-1] == "Object#run") < most


@on_rubies("2.3.3", "2.4.5", "2.7.2")
def test_a_frame_that_is_being_pushed_is_not_read_as_an_earlier_call(start, every_ruby):
    """Unchecked, one sample in 250 has such a frame."""
    one_cpu = [tool("taskset"), "-c", max(os.sched_getaffinity(0))]
    counts = stack_counts(workload(start, every_ruby, "tear.rb", prefix=one_cpu).pid, 1500)
    assert sum(count for stack, count in counts.items() if is_torn(stack)) <= 1
    assert share(counts, is_unreadable) < 0.2


@on_rubies("2.7.2")
def test_frames_that_are_left_out_are_counted(start, every_ruby, caplog):
    def counts_one():
        stack_counts(pid, 500)
        return re.search(r"unfilled frames: [1-9]", caplog.text)

    one_cpu = [tool("taskset"), "-c", max(os.sched_getaffinity(0))]
    pid = workload(start, every_ruby, "tear.rb", prefix=one_cpu).pid
    caplog.set_level("DEBUG", "rbsample")
    assert any(counts_one() for _ in range(12))


@pytest.fixture
def other_cpu():
    """A prefix for a command that is to run on a CPU which this process may not use."""
    allowed, cpu = os.sched_getaffinity(0), max(two_cpus())
    os.sched_setaffinity(0, allowed - {cpu})
    yield [tool("taskset"), "-c", cpu]
    os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("every_ruby", "jit"), [*((name, "") for name in since(2, 3)), *JITS], indirect=["every_ruby"]
)
def test_stacks_are_not_torn_from_another_cpu(start, every_ruby, jit, other_cpu):
    program = workload(start, every_ruby, "tear.rb", jit, prefix=other_cpu)
    times = within(stack_counts(program.pid, 800), "Object#run")
    assert share(times, is_torn) < 0.5  # without the check of call sites, 1.5 to 4.5
    assert share(times, is_unreadable) < 2


CALLS_BY_THE_VM = """
class Base; def up() yield end; def coerce(n) spin_for; [n, 1] end; def to_s() spin_for; "" end end
class Sub < Base
  def up() super end
  def method_missing(*) spin_for end
  def ==(other) spin_for end
  def [](key) spin_for end
  def +(other) spin_for end
  def initialize() spin_for end
  def to_proc() spin_for; proc {} end
  def keywords(a: 1) spin_for end
  def ===(other) spin_for end
  def hash() spin_for; 1 end
  def to_a() spin_for; [] end
  define_method(:defined) { spin_for }
  alias other_name keywords
end
def spin_for() i = 0; i += 1 while i < 300 end
puts "ready"
while true
  it = Sub.new
  it.up { spin_for }; it.absent; it != 1; it[1]; it + 1; 1 + it; "#{it}"; it.up(&it); it.keywords(a: 2)
  it.defined; it.other_name; it.send(:keywords); it.method(:keywords).call; [it].each(&:keywords); [*it]
  case 1 when it then end
  { it => 1 }
end
"""


@on_rubies(*ERAS)
def test_unusual_calls_are_read_from_another_cpu(start, every_ruby, other_cpu):
    def has_most_callers(profile):
        return len({stack[-2] for stack in stack_times(profile) if stack[-1] == "Object#spin_for"}) >= 11

    program = script(start, every_ruby, CALLS_BY_THE_VM, prefix=other_cpu)
    assert share(stack_times(sample_until(program.pid, has_most_callers)), is_unreadable) < 5


SWITCHING = """
def burn() i = 0; i += 1 while i < 100 end
def make_a() loop { burn; Fiber.yield } end
def make_b() burn end
def take_a(fiber) fiber.resume end
def take_b() Fiber.new { make_b }.resume end
a = Fiber.new { make_a }
puts "ready"
loop { 20.times { take_a(a) }; take_b }
"""


def has_wrong_resumer(stack):
    return "<main>" in stack and any(
        f"Object#make_{x}" in stack and f"Object#take_{x}" not in stack for x in "ab"
    )


def has_no_resumer(stack):
    """Ruby forgets the resumer shortly before Fiber.yield switches, so a few such stacks are true."""
    return "<main>" not in stack and "Object#make_a" in stack


@on_rubies(*ERAS)
def test_fibers_that_switch_rapidly_keep_their_resumers(start, every_ruby):
    times = stack_counts(script(start, every_ruby, SWITCHING).pid, 1000)
    assert share(times, lambda stack: "Object#make_a" in stack) > 10
    assert share(times, has_wrong_resumer) < 0.3
    assert share(times, lambda stack: has_no_resumer(stack) and "Fiber.yield" not in stack) < 1
    assert share(times, is_unreadable) < 1


@on_rubies("2.7.2", "3.4.8")
def test_fibers_keep_their_resumers_from_another_cpu(start, every_ruby, other_cpu):
    """Unless a chain of fibers is read again when it has changed, about 3% have no resumer."""
    times = stack_counts(script(start, every_ruby, SWITCHING, prefix=other_cpu).pid, 1500)
    assert share(times, has_wrong_resumer) < 10  # about 5 switch away and back between two reads
    assert share(times, lambda stack: has_no_resumer(stack) and "Fiber.yield" not in stack) < 1.5
    assert share(times, is_unreadable) < 3


def test_no_lock_step_at_100_hz(start, ruby):
    """Of 2,000 samples, five points are over four standard errors. Several samplers gather them sooner."""
    pid = workload(start, ruby, "shares.rb").pid
    with ThreadPoolExecutor(5) as pool:
        times = sum(pool.map(lambda _: stack_times(sample(pid, 4, rate=100)), range(5)), Counter())
    assert 45 < share(times, lambda stack: "Object#calm" in stack) < 55
    assert 45 < share(times, lambda stack: "Object#frantic" in stack) < 55


RELOADING = """
GC.auto_compact = true if RUBY_VERSION >= "3"
puts "ready"
(10_000..99_999).cycle do |n|
  eval <<-CODE, binding, "file#{n}.rb"
    class Job#{n}
      def outer#{n}() 2.times { inner#{n} } end
      def inner#{n}() i = 0; i += 1 while i < 20_000 end
    end
  CODE
  Thread.current[:n] = n
  Object.const_get("Job#{n}").new.send("outer#{n}")
  Object.send(:remove_const, "Job#{n}")
  GC.respond_to?(:compact) && n % 20 == 0 ? GC.compact : GC.start(full_mark: n % 4 == 0)
end
"""


@pytest.mark.parametrize(
    ("every_ruby", "jit"), [(name, "") for name in ERAS] + JITS[1:], indirect=["every_ruby"]
)
def test_no_stale_names_while_code_is_reloaded(start, every_ruby, jit):
    def inner_runs(profile):
        stacks = ((profile.stacks.frames_of(run.stack), profile.labels[run.labels]) for run in profile.runs)
        return [(frames, tags) for frames, tags in stacks if any("inner" in frame.name for frame in frames)]

    program = script(start, every_ruby, RELOADING, *filter(None, [jit]))
    runs = inner_runs(sample_until(program.pid, lambda it: len(inner_runs(it)) > 60, tags=("n",)))
    for frames, tags in runs[1:]:  # a thread's tags are found only after its first sample
        numbers = {n for frame in frames for n in re.findall(r"\d{5}", frame.name + frame.path)}
        assert len(numbers) == 1, frames
        assert dict(tags)["n"] in (*numbers, "(unreadable)")
    assert sum(dict(tags)["n"] == "(unreadable)" for _, tags in runs) <= len(runs) // 10


COMPACTING = """
GC.disable # so that the only collections are those that compact
KEPT = [Object.new] * 500_000 # so that marking lasts for a tick, in a heap that stays small
puts "ready"
(1..).each do |n|
  garbage = Array.new(30_000) { |i| "#{i}" }
  eval "def tidy() sleep 0.02; GC.compact end", binding, "#{n}.rb"
  garbage.clear  # so that the names lie behind holes, into which they are moved
  tidy
end
"""


@on_rubies("3.2.2", "3.4.8", LATEST)
def test_frames_keep_their_names_while_those_are_being_moved(start, every_ruby, either_core):
    def compactions(profile):
        """Those whose marking was sampled. A frame that is first met in a locked page can't be read."""
        stacks = ([frame.name for frame in profile.stacks.frames_of(run.stack)] for run in profile.runs)
        return [
            after
            for before, after in pairwise(stacks)
            if {"Object#tidy", "(garbage collection: marking)"} <= set(before)
            and "(garbage collection: compacting)" in after
        ]

    pid = script(start, every_ruby, COMPACTING).pid
    stacks = compactions(sample_until(pid, lambda it: len(compactions(it)) >= 80))
    # On a busy machine, two samples in a row may be of different collections.
    assert sum("Object#tidy" not in names for names in stacks) <= 3


HOT = """
class Cart
  def initialize(n) @items = Array.new(n) { |i| i } end
  def total() @items.each_with_index.map { |item, i| price(item) + tax(i) }.inject(0) { |a, b| a + b } end
  def price(item) item.to_s.size * fib(5) end
  def tax(i) i.even? ? zero : [i, 3].min end
  def zero() 0 end
  def fib(n) n < 2 ? n : fib(n - 1) + fib(n - 2) end
end
def shop() 3.times { Cart.new(20).total } end
200.times { shop }
puts "ready"
loop { shop }
"""


@pytest.mark.parametrize(
    ("every_ruby", "jit"),
    [*((name, "--yjit") for name in ("3.1.2", "3.3.6", "3.4.8", "4.0.6")), ("4.0.6", "--zjit")],
    indirect=["every_ruby"],
)
def test_under_a_jit_no_ruby_method_passes_for_c(start, every_ruby, jit):
    def has_seen_fib(profile):
        return sum(time for stack, time in stack_times(profile).items() if "Cart#fib" in stack) > 0.15e9

    profile = sample_until(script(start, every_ruby, HOT, jit).pid, has_seen_fib)
    ours = [frame for frame in profile.stacks.frames if "Cart" in frame.name or "shop" in frame.name]
    assert {frame.kind for frame in ours} == {Kind.RUBY}
    times = stack_times(profile)
    assert share(times, lambda stack: "Cart#fib" in stack and "Cart#price" not in stack) < 2
    assert share(times, is_unreadable) < 5
