"""The shortcuts for threads that wait, and for one that runs steadily, must never show what is past."""

import random
import re
import signal
from pathlib import Path

import pytest

from rbsample.profile.samples import State
from tests.support.scripts import ERAS, on_rubies, script, since
from tests.support.ticking import ticking

IDLERS = """
class Left;  def wait(queue) queue.pop end end
class Right; def wait(queue) queue.pop end end
def here(queue)  queue.pop end
def there(queue) queue.pop end
queues = Array.new(200) { Queue.new }
threads = queues.each_with_index.map do |queue, n|
  named(n.to_s) do
    place = "here"
    loop do
      place, Thread.current[:job] = place.split(":") if place.include?(":")
      place = place =~ /^[LR]/ ? Object.const_get(place).new.wait(queue) : send(place, queue)
    end
  end
end
asleep(*threads)
Thread.new { Thread.current.priority = -3; spin } if ENV["BUSY"]
puts "ready"
while line = gets
  n, place = line.split
  queues[n.to_i] << place
  Thread.pass until queues[n.to_i].empty? && threads[n.to_i].status == "sleep"
  puts "done"
end
"""
PLACES = {"here": "Object#here", "there": "Object#there", "Left": "Left#wait", "Right": "Right#wait"}


@on_rubies(*ERAS)
@pytest.mark.parametrize("busy", [{}, {"BUSY": "1"}], ids=["idle", "busy"])
def test_one_of_200_idle_threads_moves_between_two_ticks(start, every_ruby, busy):
    program = script(start, every_ruby, IDLERS, env=busy)
    choose = random.Random(1).choice
    with ticking(program.pid, ("job",)) as ticker:
        ticker.ticks(20)
        for job in range(5 if busy else 30):
            name, place = choose(["0", "77", "199"]), choose(list(PLACES))
            program.tell(f"{name} {place}:{job}")
            program.line()
            seen = ticker.ticks(3)[0]
            assert len(seen) == 201 + len(busy)
            assert PLACES[place] in seen[name].names
            assert seen[name].tags == {"job": str(job)}


def test_a_waiting_fiber_is_resumed_from_another_place(start, every_ruby):
    source = """
    queue = Queue.new
    jobs = Fiber.new { loop { Fiber.yield queue.pop } }
    def here(jobs) jobs.resume end
    def there(jobs) jobs.resume end
    asleep(*Array.new(20) { Thread.new { sleep } })
    Thread.new do
      loop { Thread.pass until queue.empty?; asleep(Thread.main); puts "ready"; queue << gets }
    end
    %i[here there].cycle { |place| send(place, jobs) }
    """
    program = script(start, every_ruby, source)
    with ticking(program.pid) as ticker:
        for place in ("here", "there") * 3:
            assert all(f"Object#{place}" in seen["main"].names for seen in ticker.ticks(3))
            program.tell()
            program.line()


def test_a_thread_that_waits_within_a_resumed_fiber_is_read_once(start, ruby):
    source = 'asleep(named("nested") { Fiber.new { Fiber.new { sleep }.resume }.resume }); ready'
    with ticking(script(start, ruby, source).pid) as ticker:
        ticker.until(lambda seen: seen["main"].state is State.BLOCKED)
        ticker.ticks(3)
        reads = ticker.loop.counters["thread_reads"]
        ticker.ticks(20)
        assert ticker.loop.counters["thread_reads"] == reads


# It moves on at a signal, for which it needs no second thread.
STEADY = """
$stop = false
trap("USR1") { $stop = true }
def go(line) $stop = false; puts line end
def first()  go "first";  i = 0; i += 1 until $stop end
def second() go "second"; i = 0; i += 1 until $stop end
def lines
  go __LINE__; i = 0; i += 1 until $stop
  go __LINE__; i = 0; i += 1 until $stop
end
def tagged
  text = String.new("a")
  [text, text, :symbol].each do |value|
    text.succ!
    Thread.current[:job] = value
    go value; i = 0; i += 1 until $stop
  end
end
def joined
  [proc {}, proc { asleep($other = named("other") { sleep }) }, proc { $other.kill.join }].each do |step|
    step.call
    go Thread.list.size; i = 0; i += 1 until $stop
  end
end
%i[first second].each { |name| send(name) }
lines
tagged
joined
go "asleep"; sleep
"""


def test_a_steady_thread_changes(start, every_ruby):
    program = script(start, every_ruby, STEADY)

    def settle():
        """Every tick after the program has spoken, for long enough to be taken for steady."""
        return ticker.ticks(35)

    def step():
        program.process.send_signal(signal.SIGUSR1)
        return program.line()

    def places(ticks):
        return {(frame.name, frame.line) for seen in ticks for frame in seen["main"].frames}

    with ticking(program.pid, ("job",)) as ticker:
        assert all("Object#first" in seen["main"].names for seen in settle())
        step()
        assert all("Object#second" in seen["main"].names for seen in settle())
        for _ in range(2):
            line = int(step())
            assert {at for name, at in places(settle()) if name == "Object#lines"} == {line}
        for _ in range(3):
            value = step()
            assert {seen["main"].tags["job"] for seen in settle()} == {value}
        for _ in range(3):
            count = int(step())
            assert {len(seen) for seen in settle()} == {count}
        step()
        ticker.until(lambda seen: seen["main"].state is State.BLOCKED)
        assert ticker.tick()["main"].names[-1] == "Kernel#sleep"


RELOADER = """
$main = self
def work(n)
  name = n.to_s
  eval "class Job; def run#{name}(text) $main.send(:pause, text) end end", binding, "file#{name}.rb"
  ($job ||= Job.new).send("run#{name}", name)
  Job.send(:remove_method, "run#{name}")
end
(10_000..Float::INFINITY).each do |n|
  work(n)
  GC.respond_to?(:compact) && n % 8 == 0 ? GC.compact : GC.start(full_mark: n.even?)
end
"""
PAUSES = {
    "waiting": "def pause(text) puts text; gets end",
    "running": 'trap("USR1") { $stop = true }; def pause(text) $stop = false; puts text; nil until $stop end',
}


@pytest.mark.parametrize("how", PAUSES)
def test_reloaded_code_at_old_addresses_has_its_own_name(start, every_ruby, how):
    program = script(start, every_ruby, PAUSES[how] + RELOADER)
    name = program.said
    with ticking(program.pid) as ticker:
        for _ in range(15):
            for seen in ticker.ticks(4):
                ours = [(it.name, it.path) for it in seen["main"].frames if it.name.startswith("Job")]
                assert ours == [(f"Job#run{name}", f"file{name}.rb")]
            program.tell() if how == "waiting" else program.process.send_signal(signal.SIGUSR1)
            name = program.line()


# Only the file or the class tells one generation from the next, and each is old by the time that it runs.
AGING = """
$main = self
module Shared; def run(text) $main.send(:pause, text) end end
def old(job) 4.times { GC.start }; job end
def define(body, n) eval "class Job; def run(text) #{body} end end", TOPLEVEL_BINDING, "file#{n}.rb" end
def method_of(n) define("$main.send(:pause, text)", n); old(Job).new.run(n); Job.remove_method(:run) end
def block_of(n) define("tap { $main.send :pause, text }", n); old(Job).new.run(n); Job.remove_method(:run) end
def eval_of(n) eval "pause(old(n))", binding, "file#{n}.rb" end
def owner_of(n)
  job = Object.const_set("Job#{n}", Class.new { define_method(:run, Shared.instance_method(:run)) })
  old(job).new.run(n)
  Object.send(:remove_const, "Job#{n}")
end
(10_000..Float::INFINITY).each { |n| send("#{ENV["KIND"]}_of", n); old(nil) }
"""


@on_rubies(*since(2, 7))
def test_an_anonymous_class_has_its_new_name_after_a_major_collection(start, every_ruby, either_core):
    source = """
    job = Class.new { def run() pause("paused") end }
    GC.start(full_mark: false)
    4.times { GC.start }
    job.new.run
    Job = job
    GC.start
    job.new.run
    ready
    """
    program = script(start, every_ruby, PAUSES["waiting"] + source)
    with ticking(program.pid) as ticker:
        for name in ("run", "Job#run"):
            for seen in ticker.ticks(2):
                assert seen["main"].frames[1].name == name
            program.tell()
            program.line()


@on_rubies(*since(2, 7))
@pytest.mark.parametrize("kind", ["method", "block", "eval", "owner"])
def test_old_code_that_is_replaced_by_its_like(start, every_ruby, either_core, kind):
    program = script(start, every_ruby, PAUSES["waiting"] + AGING, env={"KIND": kind})
    generation = program.said
    with ticking(program.pid) as ticker:
        for _ in range(100):
            for seen in ticker.ticks(2):
                text = " ".join(f"{it.name} {Path(it.path).name}" for it in seen["main"].frames)
                assert set(re.findall(r"(?:Job|file)(\d+)", text)) == {str(generation)}
            program.tell()
            generation = program.line()
