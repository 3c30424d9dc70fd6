"""Damaged memory gives a bad sample or a clean refusal, in bounded time and memory."""

import os
from contextlib import closing, suppress

from rbsample.errors import AttachError
from rbsample.formats.snapshot import snapshot_text
from rbsample.operations.details import Details
from rbsample.operations.finder import Recognisers
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import UNLISTED
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.vm import Vm
from rbsample.sampling.snapshots.process import snapshot_vm
from rbsample.target.memory import WORD
from tests.support.bounds import within_bounds
from tests.support.frozen import TAGS, captured
from tests.support.scripts import on_rubies
from tests.support.ticking import Latest, Ticker

ROUNDS = int(os.environ.get("RBSAMPLE_FUZZ_ROUNDS", "40"))  # more for a longer hunt
INT32 = range(-(1 << 31), 1 << 31)


def each_damage(image, words, rounds):
    for seed in range(rounds):
        image.corrupt(words, seed)
        with within_bounds(seed):
            yield seed


class Rereader:
    """A reader with its caches, which reads every thread again at each tick."""

    def __init__(self, process, findings):
        self._vm = Vm(process, findings)
        self._reader = Latest(self._vm, tags=TAGS, recognisers=Recognisers())

    def tick(self):
        source = self._reader.source
        source.refresh()
        stacks = self._reader.tick()
        if source.ended:
            source.remove_process(source.ended.pop())
            source.add_process(1, self._vm)
            self._reader.samples.clear()
        # One number that is too large would make the whole recording unreadable.
        assert all(frame.line in INT32 and frame.first_line in INT32 for stack in stacks for frame in stack)
        assert all(thread.description.ractor in INT32 for thread in source.threads.values())
        return stacks

    def close(self):
        self._reader.close()


@on_rubies("2.3.3", "2.5.7", "2.7.2", "3.1.2", "3.2.2", "3.3.6", "4.0.6")
def test_damage_after_attaching(start, every_ruby, either_core):
    with captured(start, every_ruby) as process:
        image, findings = process.memory, attach(process).findings

        def first_tick():
            with closing(Rereader(process, findings)) as reader:
                return reader.tick()

        with closing(Rereader(process, findings)) as veteran:
            sound = veteran.tick()
            words = image.words_read_by(lambda: snapshot_vm(Vm(process, findings), TAGS))
            bad_samples = 0
            for _ in each_damage(image, words, ROUNDS):
                bad_samples += any(UNREADABLE in stack for stack in first_tick() + veteran.tick())
                with suppress(AttachError):
                    snapshot_vm(Vm(process, findings), TAGS)
        assert bad_samples > ROUNDS // 10
        image.damage = {}
        assert first_tick() == sound


@on_rubies("2.3.3", "4.0.6")
def test_damage_among_parked_fibers(start, every_ruby):
    scene = "$fibers = Array.new(8) { Fiber.new { Fiber.yield }.tap(&:resume) }; ready"
    with captured(start, every_ruby, scene) as process:
        image, findings = process.memory, attach(process).findings

        def parked_fibers():
            with suppress(AttachError):
                threads = snapshot_vm(Vm(process, findings), fibers=True).threads
                return sum(len(it.parked_fibers) for it in threads)

        assert parked_fibers() == 8
        words = image.words_read_by(parked_fibers)
        counts = {parked_fibers() for _ in each_damage(image, words, ROUNDS)} - {None}
        assert min(counts) < 8


VALUES = """
class App
  def initialize() @point = Struct.new(:x, :y).new(1.5e300, 2**70); @when = Time.now end
  def call(env, list = [1..2, Rational(1, 3), Complex(1, 2), /a/, :a, self, "x" * 50]) [1].each { ready } end
end
App.new.call((1..12).map { |n| ["key#{n}", n] }.to_h.merge("REQUEST_METHOD" => "GET", "PATH_INFO" => "/a"))
"""


@on_rubies("2.3.3", "3.1.2", "3.4.8", "4.0.6")
def test_damage_among_values(start, every_ruby):
    with captured(start, every_ruby, VALUES) as process:
        image, findings = process.memory, attach(process).findings

        def report(details):
            with suppress(AttachError):
                return snapshot_text(snapshot_vm(Vm(process, findings), details=details))

        assert "> request GET /a\n" in report(Details(locals=True))
        for_stacks = set(image.words_read_by(lambda: report(Details(operations=False))))
        words = image.words_read_by(lambda: report(Details(locals=True)))
        words = [word for word in words if word not in for_stacks]
        texts = [report(Details(locals=True)) or "" for _ in each_damage(image, words, ROUNDS)]
        assert any("(unreadable)" in text for text in texts)


def test_a_damaged_list_of_threads_is_counted_and_the_known_ones_are_kept(start, ruby, either_core):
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
                snapshot_vm(attach(process, may_be_booting=True), TAGS)
            except AttachError:
                refusals += 1
        assert refusals > 0
