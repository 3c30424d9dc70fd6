"""Every thread, with its name, its id and its state."""

import os
import struct
from contextlib import closing, contextmanager

import pytest

from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import TICKS
from rbsample.profile.samples import BLOCKED, GVL_WAIT, STATE_MASK, State
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.threads.lists import list_nodes
from tests.support.frozen import captured
from tests.support.rubies import find_ruby
from tests.support.sampling import frames_of, sample_until, share, stack_times
from tests.support.scripts import ERAS, on_rubies, script, since
from tests.support.ticking import Ticker, ticking

# Zlib takes the GVL whenever its output grows, so the zipper gets text that is slow to compress.
FOUR_STATES = """
require "zlib"
def scene
  ids, noise = { "pid" => Process.pid, "main" => tid }, Random.new(1).bytes(1 << 20).unpack("b*")[0]
  jobs = {
    "sleeper" => proc { sleep }, "popper" => proc { Queue.new.pop },
    "reader" => proc { pipe = IO.pipe; pipe[0].read },
    "zipper" => proc { loop { Zlib::Deflate.deflate(noise, 9) } },
    "one" => proc { sleep; spin }, "two" => proc { sleep; spin },
  }
  threads = jobs.map { |name, job| named(name) { ids[name] = tid; job.call } }
  Thread.pass until ids.size == 8
  asleep(*threads)
  threads.last(2).each(&:wakeup)
  ready ids.inspect.gsub("=>", ":")
end
"""


@pytest.mark.parametrize(
    "ending", ["scene", "Thread.new { Process.wait(fork { scene }) }.join"], ids=["direct", "forked"]
)
def test_names_ids_and_the_four_states(start, every_ruby, ending):
    ids = script(start, every_ruby, FOUR_STATES + ending).said
    blocked = {"main": "IO#read", "sleeper": "Kernel#sleep", "popper": "Queue#pop", "reader": "IO#read"}

    def shows_all(seen):
        return (
            {seen["one"].state, seen["two"].state} == {State.RUNNING, State.GVL_WAIT}
            and seen["zipper"].state is State.NATIVE
            and all(seen[name].state is State.BLOCKED for name in blocked)
            and all(seen[name].names[-1].endswith(leaf) for name, leaf in blocked.items())
        )

    with ticking(ids.pop("pid")) as ticker:
        seen = ticker.until(shows_all)
    assert {name: thread.tid for name, thread in seen.items()} == ids
    assert "Zlib::Deflate.deflate" in seen["zipper"].names


def test_a_sleeper_that_is_woken_waits_for_the_gvl(start, every_ruby):
    program = script(
        start,
        every_ruby,
        """
        sleeper = named("sleeper") { sleep }
        asleep(sleeper, *Array.new(100) { Thread.new { sleep } })
        puts "ready"; gets
        Thread.current.priority = 3
        sleeper.wakeup; puts "woken"; spin
        """,
    )
    with ticking(program.pid) as ticker:
        ticker.until(lambda seen: seen["sleeper"].state is State.BLOCKED)
        ticker.ticks(5)
        program.tell()
        program.line()
        states = [seen["sleeper"].state for seen in ticker.ticks(60) if "sleeper" in seen]
    assert states.count(State.GVL_WAIT) >= states.count(State.BLOCKED)


@on_rubies(*since(2, 6), "debian")
def test_threads_that_pass_the_gvl_are_never_blocked(start, every_ruby, either_core):
    source = 'def pass_on() loop { Thread.pass } end; Thread.new { pass_on }; puts "ready"; pass_on'
    profile = sample_until(script(start, every_ruby, source).pid, lambda it: it.counters[TICKS] >= 100)
    passing = [run for run in profile.runs if frames_of(profile, run)[-1].name.endswith("pass")]
    states = {run.status & STATE_MASK for run in passing}
    assert GVL_WAIT in states
    assert BLOCKED not in states


class FrozenGvl:
    """A stopped Ruby with one sleeper, whose place at the GVL a test can change."""

    def __init__(self, process):
        self.image, vm = process.memory, attach(process)
        self._at = at = offsets_of(vm)
        self._home = vm.word("vm.main_ractor") if at.ractors else at.vm
        self.threads, self.queue = self._home + at.home_threads, self._home + at.gvl_queue
        self._main, self._sleeper = (node - at.thread_link for node in list_nodes(self.image, self.threads))

    def _link(self, head, node):
        self.image.write(head, struct.pack("QQ", node, node))
        self.image.write(node, struct.pack("QQ", head, head))

    def enqueue_sleeper(self):
        self._link(self.queue, self._sleeper + self._at.thread_gvl_link)

    def unlist_sleeper(self):
        self._link(self.threads, self._main + self._at.thread_link)

    def hand_to_sleeper(self):
        self.image.write(self._home + self._at.gvl_owner, struct.pack("Q", self._sleeper))

    def wake_sleeper(self):
        at, address = self._at, self._sleeper + self._at.thread_status
        status = self.image.word(address) & ~at.thread_status_mask | at.thread_runnable
        self.image.write(address, struct.pack("Q", status))

    def restore(self):
        self.image.damage = {}

    @contextmanager
    def before_each_read(self, action):
        read = self.image.read
        self.image.read = lambda address, size: (action(address), read(address, size))[1]
        yield
        self.image.read = read

    def is_sleeper(self, address):
        return address == self._sleeper


@pytest.fixture(params=["2.7.2", "3.4.8"])
def frozen_gvl(request, start, either_core):
    scene = 'asleep(named("sleeper") { sleep }); puts "ready"; spin'
    with captured(start, find_ruby(request.param), scene) as process:
        gvl = FrozenGvl(process)
        with closing(Ticker(process, ())) as ticker:
            yield gvl, ticker


def test_a_wait_for_the_gvl_that_falls_between_two_reads_does_not_last(frozen_gvl):
    """The queue's head reads as empty before and after, but the walk in between finds the thread in it."""
    gvl, ticker = frozen_gvl
    with gvl.before_each_read(lambda address: address == gvl.queue and gvl.enqueue_sleeper()):
        assert ticker.tick()["sleeper"].state is State.GVL_WAIT
    gvl.restore()
    assert ticker.tick()["sleeper"].state is State.BLOCKED


def test_a_thread_that_blocks_as_soon_as_it_has_the_gvl_no_longer_waits_for_it(frozen_gvl):
    """It owns the GVL when the tick begins, and has given it up by the time that it is copied."""
    gvl, ticker = frozen_gvl
    gvl.enqueue_sleeper()
    assert ticker.tick()["sleeper"].state is State.GVL_WAIT
    gvl.restore()
    gvl.hand_to_sleeper()
    with gvl.before_each_read(lambda address: gvl.is_sleeper(address) and gvl.restore()):
        assert ticker.tick()["sleeper"].state is State.BLOCKED
    assert ticker.tick()["sleeper"].state is State.BLOCKED


def test_a_wait_outside_the_queue_does_not_last(frozen_gvl):
    """It is woken, and has run and gone back to sleep in the same place by the next tick."""
    gvl, ticker = frozen_gvl
    gvl.wake_sleeper()
    assert ticker.tick()["sleeper"].state is State.GVL_WAIT
    gvl.restore()
    assert ticker.tick()["sleeper"].state is State.BLOCKED


def test_a_thread_that_is_in_the_queue_before_it_is_listed_waits_for_the_gvl(frozen_gvl):
    gvl, ticker = frozen_gvl
    gvl.enqueue_sleeper()
    gvl.unlist_sleeper()
    assert "sleeper" not in ticker.tick()
    gvl.restore()
    gvl.enqueue_sleeper()
    assert ticker.tick()["sleeper"].state is State.GVL_WAIT


@on_rubies(*since(3, 1), "debian")
def test_the_threads_of_every_ractor(start, every_ruby):
    program = script(
        start,
        every_ruby,
        """
        def inner(name)
          Thread.current.name = name
          asleep(named(name + " helper") { sleep })
          spin
        end
        puts "ready"; gets
        Ractor.new { inner("first") }; Ractor.new { inner("second") }
        gets
        10.times { r = Ractor.new { 1 }; r.respond_to?(:value) ? r.value : r.take }
        ready
        """,
    )
    names = {"main", "first", "first helper", "second", "second helper"}

    def shows_all(seen):
        return seen.keys() == names and all(
            seen[name].state is State.RUNNING
            and seen[name].names[-1] == "Object#spin"
            and seen[f"{name} helper"].names[-1] == "Kernel#sleep"
            and seen[f"{name} helper"].state is State.BLOCKED
            for name in ("first", "second")
        )

    with ticking(program.pid) as ticker:
        ticker.tick()
        program.tell()
        seen = ticker.until(shows_all)
        assert [seen[name].ractor for name in sorted(names)] == [2, 2, 1, 3, 3]
        assert len({seen[name].tid for name in ("main", "first", "second")} - {0}) == 3
        program.tell()
        ticker.ticks(50)
        program.line()
        ticker.until(shows_all)


@on_rubies(*since(3, 3))
def test_m_n_threads(start, every_ruby):
    program = script(
        start,
        every_ruby,
        """
        asleep(*Array.new(20) { |n| named("idle #{n}") { n.even? ? sleep : sleep(1000) } })
        %w[one two].map { |name| named(name) { sleep; spin } }.each { |t| asleep(t) }.each(&:wakeup)
        ready
        """,
        env={**os.environ, "RUBY_MN_THREADS": "1"},
    )
    tasks = set(map(int, os.listdir(f"/proc/{program.pid}/task")))
    assert len(tasks) < 20
    with ticking(program.pid) as ticker:
        for runner, waiter in (("one", "two"), ("two", "one")):
            seen = ticker.until(
                lambda seen, a=runner, b=waiter: (
                    (seen[a].state, seen[b].state) == (State.RUNNING, State.GVL_WAIT)
                    and seen[a].names[-1] == "Object#spin"
                )
            )
            assert seen[runner].tid in set(map(int, os.listdir(f"/proc/{program.pid}/task")))
    idle = [(it.state, it.names[-1]) for name, it in seen.items() if name.startswith("idle")]
    assert idle == [(State.BLOCKED, "Kernel#sleep")] * 20


def test_threads_come_and_go_and_are_renamed(start, every_ruby):
    program = script(
        start,
        every_ruby,
        """
        threads = {}
        puts "ready"
        while line = gets
          verb, name, other = line.split
          case verb
          when "add" then eval "def #{name}() sleep end"; asleep(threads[name] = named(name) { send(name) })
          when "end" then threads.delete(name).kill.join; GC.start
          when "rename" then threads[name].name = other
          end
          puts "done"
        end
        """,
    )

    def order(*lines):
        for line in lines:
            program.tell(line)
            program.line()

    with ticking(program.pid) as ticker:
        order("add a", "add b", "add c")
        assert ticker.tick().keys() == {"main", "a", "b", "c"}
        order("end b")  # which leaves the head of the VM's list as it was
        assert ticker.tick().keys() == {"main", "a", "c"}
        keys, old = set(), "c"
        for new in "defgh":  # each may get the memory of the one before
            order(f"end {old}", f"add {new}")
            seen, old = ticker.tick(), new
            assert seen.keys() == {"main", "a", new}
            assert f"Object#{new}" in seen[new].names
            keys.add(seen[new].key)
        assert len(keys) == 5
        order("rename a z")
        assert ticker.until(lambda now: "z" in now)["z"].key == seen["a"].key


@on_rubies(*ERAS)
def test_short_lived_threads_are_read(start, every_ruby):
    program = script(
        start,
        every_ruby,
        """
        def brief() i = 0; i += 1 while i < 30_000 end
        puts "ready"
        loop { Array.new(4) { Thread.new { brief } }.each(&:join) }
        """,
    )
    profile = sample_until(program.pid, lambda it: len(it.threads) > 30 and it.counters[TICKS] > 200)
    times = stack_times(profile, lambda run: True)
    assert share(times, lambda stack: UNREADABLE.name in stack) < 4
    assert share(times, lambda stack: "Object#brief" in stack) > 1
