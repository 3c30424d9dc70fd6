"""Damaged memory gives a bad sample or a clean refusal, in bounded time and memory."""

import os
import random
import resource
import signal
import time
from contextlib import closing, suppress

from rbsample.errors import AttachError
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import UNLISTED
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.steady import SteadyStack
from rbsample.ruby.thread_list import VmGone
from rbsample.ruby.vm import Vm
from rbsample.sampling.reader import ProcessReader
from rbsample.sampling.snapshot import take_snapshot
from rbsample.target.memory import MAX_READ, WORD, BadMemory, Memory
from rbsample.target.process import LiveProcess
from tests.support.scripts import on_rubies, script
from tests.support.ticking import Ticker

ROUNDS = int(os.environ.get("RBSAMPLE_FUZZ_ROUNDS", "40"))  # more for a longer hunt
PAGE = 4096
INT32 = range(-(1 << 31), 1 << 31)
TAGS = ("job", "id")
SCENE = """
module Shop
  class Cart
    def self.open(&block) [1].each { new.fill { eval "block.call" } } end
    def fill() raise "x" rescue yield end
    define_method("caf\\xE9".force_encoding("ISO-8859-1")) { sleep }
  end
end
def long() eval "x = 0\\n" + "x += 1\\n" * 300 + "sleep" end
lock = Mutex.new
asleep(named("deep") { Thread.current[:job] = "job"; lock.synchronize { Shop::Cart.open { long } } })
asleep(named("waiter") { Thread.current[:id] = 2**70; lock.lock })
asleep(named("fiber") do
  Fiber[:job] = :stored if Fiber.respond_to?(:[])
  Fiber.new { Shop::Cart.new.send(Shop::Cart.instance_methods(false).min) }.resume
end)
ready
"""


class Image(Memory):
    """Pages of a stopped process, captured as they are first read, and the words that were asked for."""

    def __init__(self, memory):
        self.words = None
        self.damage = {}
        self._memory = memory
        self._pages = {}

    def read(self, address, size):
        if not 0 <= size <= MAX_READ:
            raise BadMemory("a read too large")
        start = address // PAGE * PAGE
        pages = [self._page(at) for at in range(start, address + size, PAGE)]
        if self.words is not None and size <= PAGE:
            self.words.update(range(address // WORD * WORD, address + size, WORD)[:60])
        return b"".join(pages)[address - start :][:size]

    def write(self, address, data):
        start = address // PAGE * PAGE
        page = self.damage.setdefault(start, bytearray(self._page(start)))
        page[address - start : address - start + len(data)] = data

    def _page(self, start):
        if start not in self._pages:
            self._pages[start] = self._memory.read(start, PAGE)
        return self.damage.get(start) or self._pages[start]

    def words_read_by(self, action):
        self.words = set()
        action()
        words, self.words = sorted(self.words), None
        return words

    def corrupt(self, words, seed):
        """Flipped bits, huge lengths, and pointers that go astray or in a circle."""
        self.damage = {}
        chance = random.Random(seed)
        for address in chance.sample(words, chance.choice([1, 4, 16, 64])):
            old = self.word(address)
            new = chance.choice(
                [
                    old ^ 1 << chance.randrange(64),
                    old ^ 1 << chance.randrange(24),
                    old ^ chance.randrange(256) << 8 * chance.randrange(8),
                    chance.choice([0, 1, 1 << 20, (1 << 31) - 1, 1 << 63, (1 << 64) - 1]),
                    address - WORD * chance.randrange(4),
                    chance.choice(words),
                    self.word(chance.choice(words)),
                ]
            )
            self.write(address, new.to_bytes(WORD, "little"))


def captured(start, ruby, scene=SCENE):
    program = script(start, ruby, scene)
    process = LiveProcess(program.pid)
    program.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, program.pid, os.WSTOPPED)
    process.memory = Image(process.memory)
    return process


def each_damage(image, words, rounds):
    peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for seed in range(rounds):
        image.corrupt(words, seed)
        started = time.process_time()
        yield seed
        assert time.process_time() - started < 5, seed
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kb < 300_000


def tick(reader):
    """As the sampler does it, for which only a VM that has gone is an end."""
    for sighting in reader.look():
        reader.interpret(sighting)
    reader.last_ran()
    stacks = [reader.frames_of(sighting) for sighting in reader.sightings.values()]
    # One number that is too large would make the whole recording unreadable.
    assert all(frame.line in INT32 and frame.first_line in INT32 for stack in stacks for frame in stack)
    assert all(sighting.thread.gvl.ractor in INT32 for sighting in reader.sightings.values())
    return stacks


@on_rubies("2.3.3", "2.5.7", "2.7.2", "3.1.2", "3.2.2", "3.3.6", "4.0.6")
def test_damage_after_attaching(start, every_ruby):
    with captured(start, every_ruby) as process:
        image, vm = process.memory, attach(process)

        def fresh():
            return ProcessReader(Vm(process, vm.findings), None, None, TAGS)

        veteran = fresh()
        sound = tick(veteran)
        words = image.words_read_by(lambda: take_snapshot(fresh()))
        bad_samples = 0
        for _ in each_damage(image, words, ROUNDS):
            for reader in (fresh(), veteran):
                reader.wake_all()
                with suppress(VmGone):
                    bad_samples += [UNREADABLE] in tick(reader)
            with suppress(AttachError):
                take_snapshot(fresh())
        assert bad_samples > ROUNDS // 10
        image.damage = {}
        assert tick(fresh()) == sound


@on_rubies("2.3.3", "4.0.6")
def test_damage_among_parked_fibers(start, every_ruby):
    scene = "$fibers = Array.new(8) { Fiber.new { Fiber.yield }.tap(&:resume) }; ready"
    with captured(start, every_ruby, scene) as process:
        image, findings = process.memory, attach(process).findings

        def parked_fibers():
            with suppress(AttachError):
                reader = ProcessReader(Vm(process, findings), None, None)
                return sum(len(it.parked_fibers) for it in take_snapshot(reader, fibers=True).threads)

        assert parked_fibers() == 8
        words = image.words_read_by(parked_fibers)
        counts = {parked_fibers() for _ in each_damage(image, words, ROUNDS)} - {None}
        assert min(counts) < 8


@on_rubies("2.3.3", "4.0.6")
def test_damage_under_a_steady_stack(start, every_ruby):
    with captured(start, every_ruby, '[1].each { puts "ready"; spin }') as process:
        image, vm = process.memory, attach(process)
        reader = ProcessReader(vm, None, None)
        tick(reader)
        (main,) = reader.sightings.values()
        steady = SteadyStack(vm, main.thread, main.copy, reader.threads.evidence)

        def holds():
            main.thread.running.copier.prefetched = b""  # which a miss leaves for the next copy
            return steady.holds()

        words = image.words_read_by(holds)
        assert {holds() for _ in each_damage(image, words, 10 * ROUNDS)} == {True, False}
        image.damage = {}
        assert holds()


def test_a_damaged_list_of_threads_is_counted_and_the_known_ones_are_kept(start, ruby):
    with captured(start, ruby) as process, closing(Ticker(process, ())) as ticker:
        known, vm = ticker.tick().keys(), attach(process)
        process.memory.write(vm.word("vm.main_ractor") + vm.layout.offset("ractor.threads"), bytes(WORD))
        assert [seen.keys() for seen in ticker.ticks(4)] == [known] * 4
        process.memory.damage = {}
        ticker.ticks(4)
        assert ticker.profile.counters[UNLISTED] == 3


@on_rubies("2.3.3", "3.2.2", "4.0.6", "debian")
def test_damage_before_attaching(start, every_ruby):
    with captured(start, every_ruby) as process:
        image, rounds, refusals = process.memory, ROUNDS // 3, 0
        # Finding the binaries reads far more than Ruby's structs, and has tests of its own.
        binaries = process.binaries()
        process.binaries = lambda: binaries
        attach(process)
        words = image.words_read_by(lambda: attach(process))
        for _ in each_damage(image, words, rounds):
            try:
                take_snapshot(ProcessReader(attach(process, may_be_booting=True), None, None, TAGS))
            except AttachError:
                refusals += 1
        assert refusals > 0
