"""A stopped Ruby's memory, which a test can damage."""

import os
import random
import signal

from rbsample.target.memory import MAX_READ, WORD, BadMemory, Memory
from rbsample.target.process import LiveProcess
from tests.support.scripts import script

PAGE = 4096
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
        self.pages = {}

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
        if start not in self.pages:
            self.pages[start] = self._memory.read(start, PAGE)
        return self.damage.get(start) or self.pages[start]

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
