"""A running fiber continues into those that resumed it; parked ones are found in the heap."""

from collections import Counter

from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.scripts import on_rubies, script
from tests.support.ticking import ticking

NESTED = """
require "fiber" if RUBY_VERSION < "3.1"
def produce() sleep end
def consume() Enumerator.new { |y| y << 1; produce }.tap(&:next).next end
def outer() Fiber.new { middle }.resume end
def middle() Fiber.new { inner }.resume end
def inner() sleep end
def leave() Fiber.new { arrive }.transfer end
def arrive() Fiber.new { inner }.resume end
def back() Fiber.new { Fiber.yield }.resume; inner end
def twice() fiber = Fiber.new { Fiber.yield; inner }; fiber.resume; again(fiber) end
def again(fiber) fiber.resume end
asleep(*ARGV.map { |name| named(name) { send(name) } })
ready
"""
CHAINS = {
    "leave": ["arrive", "inner"],  # a transfer has no way back
    "consume": ["consume", "produce"],
    "outer": ["outer", "middle", "inner"],
    "back": ["back", "inner"],
    "twice": ["twice", "again", "inner"],
}


def methods(frames):
    return [frame.name.removeprefix("Object#") for frame in frames if frame.name.startswith("Object#")]


def test_a_fiber_keeps_those_that_resumed_it(start, every_ruby):
    program = script(start, every_ruby, f"ARGV.replace({list(CHAINS)})" + NESTED)
    threads = snapshot_process(program.pid).threads[1:]
    assert {thread.name: methods(thread.frames) for thread in threads} == CHAINS


def test_a_fiber_that_is_first_met_after_a_transfer(start, every_ruby):
    source = """
    require "fiber" if RUBY_VERSION < "3.1"
    def inner() puts "ready"; gets end
    def arrive() inner; Fiber.new { inner }.resume end
    Fiber.new { arrive }.transfer
    """
    program = script(start, every_ruby, source)
    with ticking(program.pid) as ticker:
        assert methods(ticker.tick()["main"].frames) == ["arrive", "inner"]
        program.tell()
        program.line()
        assert methods(ticker.tick()["main"].frames) == ["arrive", "inner"]


def test_parked_fibers(start, every_ruby):
    source = """
    def park_a() Fiber.yield end
    def park_b() Fiber.yield end
    def wait() sleep end
    $kept = Array.new(30) { Fiber.new { park_a }.tap(&:resume) }
    $kept << Fiber.new { :never_resumed } << Fiber.new { :finished }.tap(&:resume)
    asleep(named("other") { $kept << Fiber.new { park_b }.tap(&:resume); Fiber.new { wait }.resume })
    ready
    """
    threads = snapshot_process(script(start, every_ruby, source).pid, fibers=True).threads
    parked = [Counter(tuple(methods(fiber)) for fiber in thread.parked_fibers) for thread in threads]
    assert parked == [{("park_a",): 30}, {("park_b",): 1}]


@on_rubies("debian")
def test_the_tasks_of_async(start, every_ruby):
    source = """
    require "async"
    def fetch() sleep 1000 end
    Async { |task| 5.times { task.async { fetch } }; puts "ready" }
    """
    program = script(start, every_ruby, source, "--enable-gems")
    fibers = snapshot_process(program.pid, fibers=True).threads[0].parked_fibers
    assert sum("fetch" in methods(fiber) for fiber in fibers) == 5
