"""The fibers of any scheduler are found in Ruby's pool of stacks, and followed from tick to tick."""

from collections import Counter
from pathlib import Path
from unittest.mock import patch

from rbsample.operations.finder import Recognisers
from rbsample.profile.samples import BLOCKED, STATE_MASK
from rbsample.ruby.threads.fiber_pool import FiberPool
from tests.support.rubies import LATEST
from tests.support.scripts import on_rubies, script, since
from tests.support.ticking import latest

SCHEDULER = (Path(__file__).parent / "scheduler.rb").read_text()
# The main thread runs each line of its input, and then waits outside the scheduler.
OBEDIENT = """
def nap() sleep end
def pop() Queue.new.pop end
def read() IO.pipe.tap { |ends| $kept << ends }[0].wait_readable end
def twice() nap; tap { tap { pop } } end
def park(name, count = 1) count.times { $kept << Fiber.schedule { send(name) } } end
require "io/wait"
$kept = [Enumerator.new { |items| items << 1 }.tap(&:next)]
Fiber.set_scheduler(Least.new)
puts "ready"
while line = $stdin.gets do eval line; puts "done" end
"""


def obedient(start, ruby):
    return script(start, ruby, SCHEDULER + OBEDIENT)


def after(program, line, reader, ticks=2):
    """The app's innermost method and the wait of each fiber."""
    program.tell(line)
    assert program.line() == "done"
    for _ in range(ticks):
        reader.tick()
    source, found = reader.source, Counter()
    for key, sample in reader.samples.items():
        if source.threads[key].description.fiber:
            assert sample.flags & STATE_MASK == BLOCKED
            names = [it.name for it in source.stacks.frames_of(sample.stack) if it.name.startswith("Object#")]
            found[names[-1].removeprefix("Object#"), sample.wait] += 1
    return found


@on_rubies(*since(3, 0), "debian")
def test_fibers_begin_move_and_end(start, every_ruby, either_core):
    program = obedient(start, every_ruby)
    with latest(program.pid, recognisers=Recognisers()) as reader:
        assert not after(program, "", reader)
        assert after(program, "park(:read); park(:twice)", reader) == {
            ("read", "pipe"): 1,
            ("nap", "sleep"): 1,
        }
        assert after(program, "$kept.last.resume", reader) == {("read", "pipe"): 1, ("pop", "Queue"): 1}
        keys = set(reader.samples)
        replaced = "$kept.last.raise('end') rescue park(:nap)"
        assert after(program, replaced, reader) == {("read", "pipe"): 1, ("nap", "sleep"): 1}
        assert set(reader.samples) == keys
        assert after(program, "park(:pop, 100)", reader)["pop", "Queue"] == 100  # the pool has grown
        assert not after(program, "Fiber.set_scheduler(nil)", reader)
        (note,) = reader.source.notes
        assert note.startswith("The fiber scheduler Least is not known to rbsample.")


@on_rubies(LATEST)
def test_one_of_many_is_seen_to_move_at_the_next_tick(start, every_ruby):
    program = obedient(start, every_ruby)
    with latest(program.pid, recognisers=Recognisers()) as reader:
        assert after(program, "park(:twice, 200)", reader) == {("nap", "sleep"): 200}
        for moved in range(1, 6):
            assert after(program, f"$kept[{moved * 30}].resume", reader, 1)["pop", "Queue"] == moved


@on_rubies(LATEST)
def test_an_enumerator_that_waits_counts_with_its_resumer(start, every_ruby, either_core):
    program = obedient(start, every_ruby)
    line = (
        "class Least; def kernel_sleep(*) = $loop.transfer end; $loop = Fiber.current;"
        "def rows() Enumerator.new { nap }.next end; $kept << Fiber.new { rows }.tap(&:transfer)"
    )
    with latest(program.pid, recognisers=Recognisers()) as reader:
        assert after(program, line, reader) == {("nap", "sleep"): 1}
        assert any({"Object#rows", "Object#nap"} <= {it.name for it in frames} for frames in reader.tick())


@on_rubies(LATEST)
def test_the_fibers_of_each_thread(start, every_ruby, either_core):
    program = obedient(start, every_ruby)
    other = "asleep(named('other') { Fiber.set_scheduler(Least.new); park(:pop, 2); sleep })"
    plain = "asleep(named('plain') { $kept << Fiber.new { Fiber.yield }.tap(&:resume); sleep })"
    with latest(program.pid) as reader:
        after(program, f"park(:nap); {other}; {plain}", reader)
        described = [it.description for it in reader.source.threads.values()]
        assert Counter(it.name for it in described if it.fiber) == {"main": 1, "other": 2}
        assert len({(it.name, it.tid) for it in described}) == 3


@on_rubies(LATEST)
def test_a_scheduler_that_cannot_be_followed(start, every_ruby, either_core):
    program = obedient(start, every_ruby)
    with patch.object(FiberPool, "address", 0), latest(program.pid) as reader:
        assert not after(program, "park(:nap)", reader)
        (note,) = reader.source.notes
    assert note.startswith("The fiber scheduler Least can't be followed")
